"""Weighted readings of a linear or nonlinear function, and the search for their best fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.differences import Differences
from rtpf.calibration.factor import Factor, least_squares
from rtpf.calibration.priors import Prior
from rtpf.calibration.weighting import Whitener


class Solution(NamedTuple):
    mean: Floats
    converged: bool
    factor: Factor  # of the readings and the prior together
    slopes: Floats  # (n, channels, parameters), not whitened
    error: Floats | float  # of the slopes, relative, by parameter


class Problem:
    """`readings` is (n, channels). Methods take a `scale` of that shape, by which each whitened
    residual is multiplied; zero leaves it out."""

    def __init__(
        self,
        function: Callable[[Floats], ArrayLike],
        jacobian: Callable[[Floats], ArrayLike] | None,
        readings: Floats,
        whiten: Whitener,
        prior: Prior,
        linear: bool,
    ) -> None:
        self._function, self._jacobian, self.linear = function, jacobian, linear
        self.readings, self.whiten, self.prior = readings, whiten, prior
        self._differences = Differences(lambda at: self.expect(at).ravel(), len(prior.mean))

    def expect(self, at: Floats) -> Floats:
        try:
            values = np.asarray(self._function(at.copy()), dtype=float)
        except (ArithmeticError, ValueError):  # as `math` raises outside a function's domain
            return np.full(self.readings.shape, np.nan)
        return values.reshape(self.readings.shape)

    def residuals(self, at: Floats) -> Floats:
        return self.whiten(self.readings - self.expect(at))

    def slopes(self, at: Floats, precise: bool = True) -> tuple[Floats, Floats | float]:
        shape = (*self.readings.shape, len(at))
        if self._jacobian:
            given = np.asarray(self._jacobian(at.copy()), dtype=float).reshape(shape)
            return given if self.linear else np.nan_to_num(given, posinf=0.0, neginf=0.0), 0.0
        if precise:
            slopes, error = self._differences.precise(at)
            return slopes.reshape(shape), error
        return self._differences.quick(at).reshape(shape), 0.0

    def stack(self, at: Floats, slopes: Floats, scale: Floats) -> Floats:
        """Whitened rows of [slopes, residual]."""
        both = np.concatenate([slopes, (self.readings - self.expect(at))[:, :, None]], axis=2)
        both = self.whiten(both)
        both *= scale[:, :, None]
        return both.reshape(-1, len(at) + 1)

    def solve(self, scale: Floats, start: Floats, restarts: bool = False) -> Solution:
        if self.linear:
            origin = np.where(self.prior.known, self.prior.mean, 0.0)
            step, solution = self._step(scale, origin)
            return solution._replace(mean=origin + step, converged=True)
        best = self._descend(scale, start, "jac")
        if restarts and not _sound(best):
            for point, units in _other_starts(start):
                if np.isfinite(self._cost(scale, point)):
                    other = self._descend(scale, point, units)
                    gain = self._cost(scale, best.mean) - self._cost(scale, other.mean)
                    if gain > self._slack(scale, other):
                        best = other
                    # The same fit from elsewhere, with no loss of rank: the gap is the model's.
                    settled = abs(gain) <= self._slack(scale, best) and best.converged
                    settled = settled and point is not start
                    if _sound(best) or (settled and self._as_open_as(best, scale, point)):
                        break
        if best.factor.open.any():  # the search wanders along what makes no difference
            back = best.mean - best.factor.unobserved_part(best.mean - start)
            if np.isfinite(self._cost(scale, back)):
                other = self._polish(scale, back)
                loss = self._cost(scale, other.mean) - self._cost(scale, best.mean)
                best = other if other.converged and loss <= self._slack(scale, best) else best
        return best

    def _as_open_as(self, solution: Solution, scale: Floats, start: Floats) -> bool:
        return self._step(scale, start)[1].factor.rank <= solution.factor.rank

    def _misfit(self, scale: Floats, at: Floats) -> Floats:
        misfit = np.append(self.residuals(at) * scale, self.prior.rows @ (self.prior.mean - at))
        return misfit if misfit @ misfit < 1e300 else np.full_like(misfit, np.inf)

    def _cost(self, scale: Floats, at: Floats) -> float:
        return float(np.linalg.norm(self._misfit(scale, at)))

    def _rounding(self, scale: Floats, solution: Solution) -> float:
        terms = np.linalg.norm(solution.factor.upper * solution.mean)
        return 1e-14 * float(terms + np.linalg.norm(self.whiten(self.readings) * scale))

    def _slack(self, scale: Floats, solution: Solution) -> float:
        return 1e-9 * self._cost(scale, solution.mean) + self._rounding(scale, solution)

    def _step(self, scale: Floats, at: Floats) -> tuple[Floats, Solution]:
        slopes, error = self.slopes(at)
        stack = self.stack(at, slopes, scale)
        # A prior's rows are exact, and settle whatever the slopes' errors leave open.
        doubt = 0.0 if self.prior.known.all() else error
        step, factor = least_squares(stack, self.prior.stack(at), error=doubt)
        return step, Solution(at, False, factor, slopes, error)

    def _descend(self, scale: Floats, start: Floats, units: Floats | str) -> Solution:
        from scipy import optimize

        def jacobian(at: Floats) -> Floats:
            slopes = self.whiten(self.slopes(at, precise=False)[0]) * scale[:, :, None]
            return -np.vstack([slopes.reshape(-1, len(at)), self.prior.rows])

        if not np.any(self._misfit(scale, start) @ jacobian(start)):  # SciPy would go on trying
            return self._polish(scale, start)
        found = optimize.least_squares(
            lambda at: self._misfit(scale, at),
            start,
            jacobian,
            x_scale=units,
            ftol=1e-12,
            xtol=1e-14,
            gtol=None,
            max_nfev=int(np.clip(3e7 / scale.size / len(start), 60, 2000)),
        )
        return self._polish(scale, found.x)

    def _polish(self, scale: Floats, at: Floats) -> Solution:
        """Gauss-Newton steps, which go on gaining digits after the cost has stopped falling."""
        step, solution = self._step(scale, at)
        left = float(np.linalg.norm(solution.factor.upper @ step))
        for _ in range(20):
            cost, moved = self._cost(scale, solution.mean), solution.mean + step
            if (np.abs(step) <= 1e-10 * np.abs(moved)).all() and left < 1e-6 * cost:
                break
            if not self._cost(scale, moved) <= cost + self._slack(scale, solution):
                break
            next_step, other = self._step(scale, moved)
            next_left = float(np.linalg.norm(other.factor.upper @ next_step))
            if not next_left < left:
                break
            step, solution, left = next_step, other, next_left
            if left < 1e-9 * cost:
                break
        deviation = self._cost(scale, solution.mean) / np.sqrt(np.count_nonzero(scale) or 1)
        converged = left <= 0.01 * deviation + self._rounding(scale, solution)
        return solution._replace(converged=bool(converged))


def _sound(solution: Solution) -> bool:
    return solution.converged and not solution.factor.open.any()


def _other_starts(start: Floats) -> Iterator[tuple[Floats, Floats | str]]:
    """The same start with the trust region in other units, and then starts around it."""
    sizes, rng = np.where(start != 0, np.abs(start), 1.0), np.random.default_rng(0)
    yield start, sizes
    for spread in (0.1, 0.3, 0.5, 1.0, 1.0, 2.0):
        normals = spread * rng.standard_normal(len(start))
        yield np.where(start != 0, start * np.exp(normals), normals), sizes
