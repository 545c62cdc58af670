"""Least squares, maximum likelihood and MAP, one reading at a time and in constant memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.factor import Factor, triangle
from rtpf.calibration.guard import Guard
from rtpf.calibration.held import Held, step_scale
from rtpf.calibration.information import Information
from rtpf.calibration.named import Named, names_for
from rtpf.calibration.report import intervals
from rtpf.calibration.saving import restored, saved
from rtpf.calibration.weighting import finite, prior_rows, whitener
from rtpf.calibration.window import Window
from rtpf.kernels import triangles


class RecursiveMAP(Named):
    """The most probable parameters, given a Gaussian prior and readings with Gaussian noise.

    An infinite variance, the default, means no prior. For linear readings this is the batch
    solution. Nonlinear ones are linearised for good when they are taken, so the first `joint` of
    them (default: five a parameter) are solved together while the estimate is still far off.
    Until it is near, a further reading can only take the place of one that tells less.

    `elapse` forgets with the time constant `memory`, in seconds, and lets the parameters `drift`
    by so much per root second; `forgetting` is a factor applied before each reading. None of them
    takes the covariance above the prior's. `robust` leaves wild readings out.
    """

    def __init__(
        self,
        mean: ArrayLike,
        cov: ArrayLike = math.inf,
        joint: int | None = None,
        *,
        memory: float | None = None,
        drift: ArrayLike | None = None,
        forgetting: float = 1.0,
        robust: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        start = finite(mean, "the prior's mean").flatten()
        size = len(start)
        self.names, self._memory = names_for(names, size), math.inf if memory is None else memory
        self._drift = finite(0.0 if drift is None else drift, "drift")
        if self._drift.shape not in ((), (size,)) or (self._drift < 0).any():
            raise ValueError(f"drift must be one deviation or {size}, and not negative")
        if not self._memory > 0:
            raise ValueError(f"memory must be a positive time, not {memory}")
        if not 0 < forgetting <= 1:
            raise ValueError(f"forgetting must be above 0 and at most 1, not {forgetting}")
        self._drift, self._forgetting = np.broadcast_to(self._drift, size), forgetting
        self._guard = Guard(size) if robust else None
        known = Information(start, prior_rows(cov, size))
        self._window = Window(known, 5 * size if joint is None else joint)

    @property
    def _known(self) -> Information:
        return self._window.known

    @property
    def mean(self) -> Floats:
        return self._window.known.mean()

    @property
    def cov(self) -> Floats:
        """The covariance of the estimate's error. An undetermined variance is infinite."""
        return self._known.cov()

    @property
    def root(self) -> Floats:
        """A matrix with root @ root.T = cov, once that is finite."""
        if self._known.excess is None and self.dof:
            return self._known.root().copy()
        values, vectors = np.linalg.eigh(np.nan_to_num(self.cov, posinf=0.0))
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0.0)))

    @property
    def dof(self) -> float:
        """The degrees of freedom of an estimated noise level."""
        return self._known.level()[1]

    @property
    def noise_std(self) -> float:
        """The deviation of a reading of unit weight, if no noise is given; else NaN."""
        level, dof = self._known.level()
        return math.nan if not self._known.estimated else level if dof else math.inf

    @property
    def fisher(self) -> Floats:
        """The information in the readings that are remembered."""
        return self._readings().T @ self._readings()

    @property
    def cramer_rao(self) -> Floats:
        """The least covariance of an unbiased estimate of fixed parameters."""
        return Factor(self._readings()).cov()

    @property
    def van_trees(self) -> Floats:
        """The bound for parameters drawn from the prior. Nonlinear readings count as linearised."""
        return Factor(triangle(self._readings(), self._known.prior)).cov()

    @property
    def unobserved(self) -> list[Floats]:
        """Unit changes of the parameters that the readings do not notice."""
        return list(Factor(self._known.readings[:-1, :-1], self._known.error).unobserved)

    @property
    def status(self) -> str:
        if self.unobserved:
            return "unobservable"
        return "converged" if self.dof else "too few readings"

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    def interval(self, probability: float = 0.95) -> dict[str, tuple[float, float]]:
        """By Student's t, so that it holds when the noise level comes from few readings."""
        return intervals(self, probability, self.dof)

    def update(
        self,
        reading: ArrayLike,
        regressors: ArrayLike,
        noise_cov: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
    ) -> bool:
        """Take reading = regressors @ parameters + noise. Returns False if it was left out.

        `noise_cov` and `weights` are a number, one for each channel, or a matrix. With no
        `noise_cov` the level is estimated; then no reading may have one.
        """
        known, observed = self._window.known, np.array(reading, float).ravel()
        rows, channels = np.array(regressors, float, order="C"), len(observed)
        if rows.size != channels * known.size or (channels > 1 < known.size != rows.shape[-1]):
            raise ValueError(f"regressors must be {channels} x {known.size}, not {rows.shape}")
        if weights is not None or self._guard or self._window.held:
            rows = finite(rows, "the regressors").reshape(channels, -1)
            held = self._hold(observed, rows.__matmul__, lambda at: rows, noise_cov, weights)
            return self._take(held, linear=True)
        cov = np.array(1.0 if noise_cov is None else noise_cov, float)
        stack, fault = np.empty((channels, known.size + 1)), triangles.BAD_NOISE
        if cov.size == 1 or cov.shape in ((channels,), (channels, channels)):
            fault = triangles.whiten(observed, rows.ravel(), cov.ravel(), known.origin, stack)
        if fault == triangles.BAD_NOISE:
            raise ValueError(
                f"noise_cov must be variances or a positive definite {channels} x {channels} matrix"
            )
        if fault:
            raise ValueError("the reading and the regressors must be finite")
        if known.estimated != (noise_cov is None):
            self._estimate_level(noise_cov is None)
        if self._forgetting < 1:
            known.forget(self._forgetting)
        known.absorb(stack, stack)
        return True

    def update_nonlinear(
        self,
        reading: ArrayLike,
        function: Callable[[Floats], ArrayLike],
        noise_cov: ArrayLike | None = None,
        jacobian: Callable[[Floats], ArrayLike] | None = None,
        *,
        weights: ArrayLike | None = None,
    ) -> bool:
        """Take reading = function(parameters) + noise. The default Jacobian is by differences.

        The function may be called again at later updates, and must then give the same.
        """
        return self._take(self._hold(reading, function, jacobian, noise_cov, weights), linear=False)

    def elapse(self, dt: float) -> None:
        """Let `dt` seconds pass."""
        if not 0 <= dt < math.inf:
            raise ValueError(f"dt must be finite and not negative, not {dt}")
        if dt and self._memory < math.inf:
            self._window.forget(math.exp(-dt / self._memory))
        if dt and np.count_nonzero(self._drift):
            self._window.drift(self._drift * math.sqrt(dt))

    def state(self) -> dict[str, Any]:
        """Plain data for `restore`. Readings still held are saved as they are now linearised."""
        return saved(self._known, self._window.room)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state`. Raises ValueError, and changes nothing, if it does not fit."""
        size = len(self.names)
        self._window = Window(*restored(state, size))
        self._guard = Guard(size) if self._guard else None

    def _readings(self) -> Floats:
        level, dof = self._known.level()
        return self._known.readings[:-1, :-1] * (1 / level if dof else 0.0)

    def _estimate_level(self, estimated: bool) -> None:
        if self._known.estimated != estimated and self._known.count:
            raise ValueError("give noise_cov with every reading or with none")
        self._known.estimated = estimated

    def _hold(
        self,
        reading: ArrayLike,
        function: Callable[[Floats], ArrayLike],
        jacobian: Callable[[Floats], ArrayLike] | None,
        noise_cov: ArrayLike | None,
        weights: ArrayLike | None,
    ) -> Held:
        observed = finite(reading, "the reading").flatten()
        shape, identity = (1, len(observed)), np.eye(len(observed))[None]
        noise = None if noise_cov is None else whitener(noise_cov, "noise_cov", shape)(identity)[0]
        weight = None if weights is None else whitener(weights, "weights", shape)(identity)[0]
        self._estimate_level(noise is None)
        if weight is None:
            return Held(observed, function, jacobian, identity[0] if noise is None else noise, None)
        return Held(observed, function, jacobian, weight, noise)

    @np.errstate(all="ignore")
    def _take(self, reading: Held, linear: bool) -> bool:
        at = self.mean
        scale = at if reading.jacobian and not self._window.held else step_scale(self._known, at)
        reading.linearise(at, scale)
        if self._forgetting < 1:
            self._window.forget(self._forgetting)
        admitted = self._guard is None or self._guard.admits(self._known, reading)
        if admitted and linear:
            self._window.add_linear(reading)
        elif admitted:
            admitted = self._window.add_nonlinear(reading, at, scale)
        if self._guard and (better := self._guard.overrule(self._known)):
            self._window.settle(better)
            return True
        return admitted
