"""Noise that grows with the reading, as in a sensor whose error is a share of what it reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.instruments.rows import strided

_KNEES = np.logspace(-4, 0, 13)  # the noise at zero, as a share of that at the largest reading
_EVIDENCE = 2.0  # the log-likelihood by which uneven noise must beat even noise
_TAILS = 4.0  # Student's degrees of freedom, so that wild readings do not choose the shape


class Uneven(NamedTuple):
    """Each row's deviation up to a factor, and its residual in a fit that is weighted by that."""

    shape: Floats
    residuals: Floats


def find_uneven(slopes: Floats, residuals: Floats, expected: Floats) -> Uneven | None:
    """The likeliest noise of the form hypot(floor, share * size); None if it looks even.

    `slopes` (n, p) is the Jacobian of a fit that gives `expected`. The size is counted from zero,
    or from the lowest reading, as for a sensor with a large bias (Carroll and Ruppert 1988).
    """
    count, size = slopes.shape
    if count < size + 3 or np.median(np.abs(residuals)) <= 1e-12 * np.abs(expected).max():
        return None
    some = strided(count, 500)
    levels = [np.abs(expected), expected - expected.min()]
    levels = [x / x.max() for x in levels if _rises(np.abs(residuals[some]), x[some])]
    if not levels:
        return None
    best, found = _weighted(slopes[some], residuals[some], np.ones(len(some)))[0] + _EVIDENCE, None
    for level in levels:
        for knee in _KNEES:
            score, step = _weighted(slopes[some], residuals[some], np.hypot(knee, level[some]))
            if score > best:
                best, found = score, (knee, level, step)
    if found is None:
        return None
    knee, level, step = found
    return Uneven(np.hypot(knee, level), residuals - slopes @ step)


def _rises(misfit: Floats, level: Floats) -> bool:
    """A quick test by rank correlation, which spares most even noise the search."""
    if not np.ptp(level):
        return False
    ranks = [np.searchsorted(np.sort(each), each) for each in (misfit, level)]
    return bool(np.cov(ranks)[0, 1] * np.sqrt(len(level)) > np.prod(np.std(ranks, axis=1)))


def _weighted(slopes: Floats, residuals: Floats, shape: Floats) -> tuple[float, Floats]:
    """A robust fit's restricted log-likelihood (Patterson and Thompson 1971), and its step."""
    rows, left = slopes / shape[:, None], residuals / shape
    target, freedom = left, len(left) - slopes.shape[1]
    variance = np.quantile(left**2, 0.75)
    for _ in range(12):
        root = np.sqrt((_TAILS + 1) / (_TAILS + left**2 / variance))
        step, _, rank, singular = np.linalg.lstsq(rows * root[:, None], target * root)
        left = target - rows @ step
        variance = max(np.sum((root * left) ** 2) / freedom, 1e-12 * variance)
    misfit = (_TAILS + 1) * np.log1p(left**2 / variance / _TAILS).sum() + freedom * np.log(variance)
    score = -misfit / 2 - np.log(shape).sum() - np.log(singular[:rank]).sum()
    return float(score), np.asarray(step, float)
