"""Robust fits whose error bars allow for residuals that are few, correlated or uneven."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.calibration.batch import fit_linear
from rtpf.derivatives import differentiate
from rtpf.instruments.rows import strided
from rtpf.instruments.uneven import Uneven, find_uneven

SEARCHED = 20_000  # rows that a robust search looks at; the rest are judged by its result


class Solution(NamedTuple):
    """Parameters and their error covariance. The rows of `blind` are unobserved directions.

    `span` is the number of rows that are worth one independent reading.
    """

    mean: Floats
    cov: Floats
    blind: Floats
    noise: float
    used: int
    outliers: int = 0
    span: float = 1.0

    def linear(self, matrix: Floats, shift: Floats | float = 0.0) -> Solution:
        """The solution for matrix @ parameters + shift."""
        mean, cov = matrix @ self.mean + shift, matrix @ self.cov @ matrix.T
        return self._replace(mean=mean, cov=cov, blind=self.blind @ matrix.T)

    def mapped(self, function: Callable[[Floats], Floats], scale: Floats) -> Solution:
        """The solution for a function of the parameters, which is smooth over `scale`."""
        value, slope = linearised(function, self.mean, scale)
        return self.linear(slope)._replace(mean=value)

    def blinded(self, directions: Floats) -> Solution:
        """With unobserved `directions` (k, p), each as long as its standard deviation."""
        cov = self.cov + directions.T @ directions
        return self._replace(cov=cov, blind=np.vstack([self.blind, directions]))


def linearised(
    function: Callable[[Floats], Floats], at: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    return differentiate(lambda points: np.array([*map(function, points.T)]).T, at, scale, [])


def regress(regressors: Floats, readings: Floats, spread: float) -> Solution:
    """Fit readings = regressors @ parameters, for regressors (n, p) of like size.

    What the regressors leave open is zero with the standard deviation `spread`.
    """
    count, size = regressors.shape
    _, singular, axes = np.linalg.svd(np.linalg.qr(regressors, mode="r"))
    rank = int(np.sum(singular > 1e-11 * singular[0]))
    basis = np.eye(size) if rank == size else axes[:rank].T
    reduced = regressors @ basis
    good, robust, some = np.ones(count, bool), count > 3 * rank + 2, strided(count, SEARCHED)
    first = fit_linear(
        reduced[some], readings[some], noise_std=None if robust else 1.0, robust=robust
    )
    expected = reduced @ first.mean
    uneven = find_uneven(reduced, readings - expected, expected)
    if robust:
        good = plausible(readings, expected, uneven)
        if np.linalg.matrix_rank(reduced[good].T @ reduced[good]) < rank:
            good[:] = True
    reduced, readings = reduced[good], readings[good]
    mean = fit_linear(reduced, readings, noise_std=1.0).mean
    solution = assess(mean, reduced, readings - reduced @ mean, unknown=spread)
    solution = widened(solution, reduced, uneven, good)._replace(outliers=count - len(readings))
    return solution.linear(basis).blinded(spread * axes[rank:])


def plausible(readings: Floats, expected: Floats, uneven: Uneven | None) -> Flags:
    """The inliers, and readings that are off by no more than a count of a coarse sensor."""
    steps = np.diff(np.unique(readings))
    count = steps.min() if 2 < len(steps) < len(readings) / 5 else 0.0
    residuals = readings - expected
    good = inliers(residuals, np.abs(expected).max()) | (np.abs(residuals) <= 1.5 * count)
    return good if uneven is None else good | inliers(uneven.residuals / uneven.shape, 0.0)


def widened(solution: Solution, slopes: Floats, uneven: Uneven | None, good: Flags) -> Solution:
    """With errors no less than `uneven` noise gives a plain fit to the `good` rows.

    `slopes` are those rows'. The few large readings that carry such a fit show little of their
    noise in their own residuals, so the sandwich in `assess` misses it.
    """
    if uneven is None:
        return solution
    shape, size = uneven.shape[good], np.linalg.norm(slopes, axis=0) + 1e-300
    rows, slopes = slopes / shape[:, None], slopes / size
    even = assess(solution.mean, rows, uneven.residuals[good] / shape, unknown=0.0)
    level = even.noise**2 * even.span * widening(len(rows) - len(size)) ** 2
    influence = np.linalg.pinv(slopes) * shape / size[:, None]
    ratio = level * np.sum(influence**2, axis=1) / (solution.cov.diagonal() + 1e-300)
    if not (ratio > 1).any():
        return solution
    # The whole matrix, since the errors are correlated otherwise than under even noise.
    return solution._replace(cov=level * influence @ influence.T)


def inliers(residuals: Floats, magnitude: float) -> Flags:
    """Which residuals of a robust fit are within what their own level makes plausible.

    `magnitude` is the size of the readings, whose rounding is no outlier.
    """
    from scipy.special import stdtrit

    size = np.abs(residuals)
    # The upper quartile is not zero for a coarse sensor that mostly repeats one value.
    level = max(float(np.quantile(size, 0.75)) / 1.15, 1e-12 * magnitude)
    limit = float(stdtrit(max(len(size) / 4, 2), 1 - 1e-5))
    level = min(level, 3 * max(float(np.median(size)) / 0.6745, 1e-12 * magnitude))
    return np.asarray(size <= limit * level)


def assess(
    mean: Floats, slopes: Floats, residuals: Floats, *, unknown: float, floor: float = 0.0
) -> Solution:
    """The errors of a least-squares solution with Jacobian `slopes` (n, p).

    The noise level is at least `floor`, and is `unknown` if no residual is left to show it.
    Intervals of 1.96 standard deviations are those of Student's t at 95%.
    """
    count = len(residuals)
    left, singular, right = np.linalg.svd(slopes, full_matrices=False)
    seen = singular > 1e-14 * singular.max(initial=0.0)
    left, influence = left[:, seen], right[seen].T / singular[seen]
    freedom = count - left.shape[1]
    noise = float(np.sqrt(residuals @ residuals / freedom)) if freedom > 0 else unknown
    span, mixing = 1.0, np.eye(left.shape[1]) * widening(freedom) ** 2
    correlation = _correlation(residuals) if freedom > 0 and noise > 0 else np.ones(1)
    if len(correlation) > 1:
        span, mixing = _mixing(left, correlation)
    cov = influence @ mixing @ influence.T * max(noise, floor) ** 2
    if count >= 200 and noise > 0:  # White 1980: the noise may be largest where it matters most
        weights = (left @ influence.T) ** 2
        uneven = (residuals / noise) ** 2 @ weights / (weights.sum(axis=0) + 1e-300)
        stretch = np.sqrt(np.maximum(uneven, 1.0))
        cov = cov * stretch * stretch[:, None]
    return Solution(mean, cov, np.empty((0, len(mean))), max(noise, floor), count, 0, span)


def widening(freedom: float) -> float:
    """Student's 95% interval over the Gaussian one; 1 for a level that was not estimated."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975)) / 1.96 if freedom > 0 else 1.0


def _correlation(residuals: Floats) -> Floats:
    """The autocorrelation from lag 0 for as long as it is positive (Geyer 1992), if it counts."""
    from scipy.fft import irfft, next_fast_len, rfft

    count = len(residuals)
    if count < 12:
        return np.ones(1)
    length = next_fast_len(count + count // 2, real=True)
    lagged = irfft(np.abs(rfft(residuals, length)) ** 2, length)[: count // 4 * 2]
    lagged = lagged / lagged[0]
    # Four lags at a time, so that a weak, slow drift under white noise is not cut short.
    sums = lagged[: len(lagged) // 4 * 4].reshape(-1, 4).sum(axis=1)
    end = 4 * int(np.argmax(np.append(sums, 0.0) <= 0))
    while end > 1 and lagged[end - 1] <= 0:
        end -= 1
    real = lagged[1] > 2 / np.sqrt(count) or lagged[1:end].sum() > 2.5 * np.sqrt(end / count)
    return np.asarray(lagged[:end]) if real else np.ones(1)


def _mixing(left: Floats, correlation: Floats) -> tuple[float, Floats]:
    """The correlation's span, and left.T @ R @ left for orthonormal columns and its Toeplitz R."""
    from scipy.fft import next_fast_len, rfft

    count, window = len(left), 2 * len(correlation) - 1
    length = next_fast_len(count + window, real=True)
    power = np.maximum(2 * rfft(correlation, length).real - 1, 0.0)
    span = max(float(power[0]), 1.0)
    power[1 : (length + 1) // 2] *= 2
    spectra = rfft(left.T, length)
    mixing = ((spectra * power) @ spectra.conj().T).real / length
    # The fit has taken up the slowest part of the noise, which its residuals therefore lack.
    absorbed = min(np.trace(mixing) / span * window / count, 0.8)
    return span, mixing * widening(max(count / window, 3.0)) ** 2 / (1 - absorbed)
