"""Recursive MAP estimation in square-root information form (Bierman 1977)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.derivatives import differentiate

# Parameters to a whitened residual and the whitened Jacobian of the prediction.
_Misfit: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


class _Information(NamedTuple):
    """`root` is upper triangular, and root.T @ root is the inverse of the covariance."""

    root: Floats
    mean: Floats

    def absorb(self, at: Floats, residual: Floats, jacobian: Floats) -> _Information:
        """Add whitened readings that were linearised `at` some parameters."""
        size = len(at)
        stack = np.empty((size + len(residual), size + 1))
        stack[:size, :size], stack[:size, size] = self.root, self.root @ (self.mean - at)
        stack[size:, :size], stack[size:, size] = jacobian, residual
        top = _triangle(stack)[:size]
        return _Information(top[:, :size], at + np.linalg.solve(top[:, :size], top[:, size]))

    def cost(self, parameters: Floats, residual: Floats) -> float:
        return float(np.sum((self.root @ (parameters - self.mean)) ** 2) + residual @ residual)


class RecursiveMAP:
    """The most probable parameters, given a Gaussian prior and readings with Gaussian noise.

    For linear readings this is the batch solution. Nonlinear ones are linearised for good when
    they are taken, so the first `joint` of them (default: five a parameter) are solved together
    while the estimate is still far off. Memory is constant after that.
    """

    def __init__(self, mean: ArrayLike, cov: ArrayLike, joint: int | None = None) -> None:
        start = np.atleast_1d(np.array(mean, dtype=float))
        root = _triangle(_whitener(cov, len(start), "the prior's cov"))
        self._settled = self._latest = _Information(root, start)
        self._joint = 5 * len(start) if joint is None else joint
        self._inverted: tuple[_Information | None, Floats] = None, root
        self._early: list[_Misfit] = []

    @property
    def mean(self) -> Floats:
        return self._latest.mean.copy()

    @property
    def root(self) -> Floats:
        """Upper triangular, with root @ root.T = cov."""
        if self._inverted[0] is not self._latest:
            self._inverted = self._latest, np.asarray(np.linalg.inv(self._latest.root), float)
        return self._inverted[1]

    @property
    def cov(self) -> Floats:
        """The covariance of the estimate's error."""
        return np.asarray(self.root @ self.root.T)

    def update(self, reading: ArrayLike, regressors: ArrayLike, noise_cov: ArrayLike) -> None:
        """Take reading = regressors @ parameters + noise. `noise_cov` may be variances."""
        observed = _finite(reading, "the reading").ravel()
        rows = _finite(regressors, "the regressors").reshape(len(observed), len(self._latest.mean))
        whitener = _whitener(noise_cov, len(observed), "noise_cov")

        def absorb(known: _Information) -> _Information:
            residual = observed - rows @ known.mean
            return known.absorb(known.mean, whitener @ residual, whitener @ rows)

        self._settled = absorb(self._settled)
        self._latest = absorb(self._latest) if self._early else self._settled

    def update_nonlinear(
        self,
        reading: ArrayLike,
        function: Callable[[Floats], ArrayLike],
        noise_cov: ArrayLike,
        jacobian: Callable[[Floats], ArrayLike] | None = None,
    ) -> None:
        """Take reading = function(parameters) + noise. The default Jacobian is by differences."""
        observed = _finite(reading, "the reading").ravel()
        whitener = _whitener(noise_cov, len(observed), "noise_cov")
        scale = 0.1 * np.sqrt(self.cov.diagonal())

        def columns(points: Floats) -> Floats:
            return np.array([np.ravel(function(point)) for point in points.T], dtype=float).T

        def misfit(parameters: Floats) -> tuple[Floats, Floats]:
            if jacobian is None:
                value, slope = differentiate(columns, parameters, scale, [])
            else:
                value = np.ravel(function(parameters))
                slope = np.reshape(jacobian(parameters), (len(observed), -1))
            return whitener @ (observed - value), whitener @ slope

        self._latest = _gauss_newton(self._settled, [*self._early, misfit], self._latest.mean)
        self._joint -= 1
        if self._joint > 0:
            self._early.append(misfit)
        else:
            self._settled, self._early = self._latest, []


def _gauss_newton(prior: _Information, misfits: list[_Misfit], at: Floats) -> _Information:
    def stacked(parameters: Floats) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            residuals, slopes = zip(*(misfit(parameters) for misfit in misfits), strict=True)
        return np.concatenate(residuals), np.concatenate(slopes)

    residual, slope = (_finite(part, "the function or its Jacobian") for part in stacked(at))
    for _ in range(20):
        solved = prior.absorb(at, residual, slope)
        step, cost = solved.mean - at, prior.cost(at, residual)
        if np.linalg.norm(solved.root @ step) < 1e-3:
            return solved
        for _ in range(30):
            residual, slope = stacked(at + step)
            if np.isfinite(slope).all() and prior.cost(at + step, residual) < cost:
                break
            step /= 2
        else:
            break
        at = at + step
    return _Information(solved.root, at)


def _triangle(stack: Floats) -> Floats:
    return np.asarray(np.linalg.qr(stack, mode="r"))


def _finite(values: ArrayLike, name: str) -> Floats:
    array = np.array(values, dtype=float)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def _whitener(cov: ArrayLike, size: int, name: str) -> Floats:
    """W such that W cov W.T = I."""
    matrix = _finite(cov, name)
    try:
        if matrix.ndim < 2:
            matrix = np.diag(np.broadcast_to(matrix, size))
        return np.asarray(np.linalg.inv(np.linalg.cholesky(matrix.reshape(size, size))), float)
    except ValueError:
        raise ValueError(f"{name} must be a positive definite {size} x {size} matrix") from None
