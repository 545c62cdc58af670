"""Whether errors are as large as the filter says (Bar-Shalom, Li and Kirubarajan 2001, 5.4)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats

_FAIR = 0.5, 1.5  # ratios of variance that no user would mind
_SUSPECT = 0.01  # the chance of a ratio that is worth a word, though it proves nothing
_ROUNDING = 1e-9
_WILD = 1e6  # deviations


def normalised(errors: Floats, std: Floats) -> Floats:
    """In deviations. A state that is known exactly, and is right, counts as missing."""
    exact = (std == 0) & (np.abs(errors) < _ROUNDING)
    return np.where(exact, np.nan, np.clip(errors / std, -_WILD, _WILD))


def nees(scaled: Floats, cov: Floats, std: Floats) -> Floats:
    """The normalised estimation error squared over its number of states, so 1 is right.

    `scaled` and `std` are (states, rows), and `cov` is (rows, states, states).
    """
    known = np.isfinite(scaled).T
    correlation = cov / (std.T[:, :, None] * std.T[:, None, :])
    usable = known[:, :, None] & known[:, None, :] & np.isfinite(correlation)
    eye = np.eye(len(std), dtype=bool)
    # The ridge is for states that are functions of others, whose covariance is singular.
    matrix = np.where(eye, 1 + 1e-6, np.where(usable, np.clip(correlation, -1, 1), 0.0))
    errors = np.where(known, scaled.T, 0.0)
    solved = np.linalg.solve(matrix, errors[..., None])[..., 0]
    return np.asarray(np.abs((errors * solved).sum(axis=1)) / known.sum(axis=1))


class Check(NamedTuple):
    """A mean of squared normalised errors, and the range in which chance would leave it."""

    ratio: float
    low: float
    high: float
    suspect: float

    @property
    def finding(self) -> str:
        if self.ratio > max(_FAIR[1], self.suspect):
            return "overconfident" if self.ratio > self.high else "undecided"
        return "cautious" if self.ratio < min(self.low, _FAIR[0]) else "consistent"


def check(ratio: float, samples: Sequence[Floats], risk: float) -> Check:
    """`samples` has normalised errors over time, for each of the things that `ratio` averages.

    `risk` is the chance that a right filter's ratio lies above the range, and likewise below.
    """
    from scipy.special import chdtri

    counts = [_independent(each) for each in samples if np.isfinite(each).any()] or [1.0]
    freedom = len(counts) ** 2 / sum(1 / count for count in counts)
    return Check(ratio, *(float(chdtri(freedom, p)) / freedom for p in (1 - risk, risk, _SUSPECT)))


def _independent(errors: Floats) -> float:
    """How many independent squares a run's are worth. An error that never changes is one."""
    # Clipped, so that a spell of wild errors is not taken for one draw that was merely unlucky.
    errors = np.clip(errors[np.isfinite(errors)], -3, 3)
    if not (power := errors @ errors):
        return 1.0
    lags, size = np.arange(1, len(errors)), len(errors)
    correlation = np.correlate(errors, errors, "full")[size:] / power * size / (size - lags)
    return max(size / (1 + 2 * float((1 - lags / size) @ np.minimum(correlation**2, 1))), 1.0)
