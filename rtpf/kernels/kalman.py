"""The matrix steps of following uncertain parameters. NumPy's calls would cost ten times the work.

`slope` is the derivative of the estimate in all parameters. The last columns of a `jacobian` are
for its function's own parameters, which are those from `first` on.
"""

import math

import numpy as np

from rtpf.arrays import Flags, Floats, Indices
from rtpf.kernels.compiler import kernel, wrap
from rtpf.kernels.matrices import product, root, transposed, whitener


@kernel
def carried(jacobian: Floats, cov: Floats, start: int, out: Floats) -> Floats:
    """`out`, with J cov J' added in place. J is the `jacobian` from column `start` on."""
    half = np.empty(len(cov))
    for i in range(len(out)):
        for k in range(len(cov)):
            half[k] = 0.0
            for m in range(len(cov)):
                half[k] += jacobian[i, start + m] * cov[m, k]
        for j in range(i + 1):
            for k in range(len(cov)):
                out[i, j] += half[k] * jacobian[j, start + k]
            out[j, i] = out[i, j]
    return out


@kernel
def _chained(jacobian: Floats, slope: Floats, start: int, first: int) -> Floats:
    total = product(jacobian, slope)
    for i in range(len(total)):
        for j in range(jacobian.shape[1] - start):
            total[i, first + j] += jacobian[i, start + j]
    return total


@kernel
def moved(
    jacobian: Floats, noise_cov: Floats, cov: Floats, slope: Floats, first: int
) -> tuple[Floats, Floats]:
    """The next covariance and slope, given the motion's Jacobian in states, noises, parameters."""
    size = len(cov)
    after = carried(jacobian, cov, 0, carried(jacobian, noise_cov, size, np.zeros((size, size))))
    return after, _chained(jacobian, slope, size + len(noise_cov), first)


@kernel
def observed(
    jacobian: Floats, rows: Indices, slope: Floats, first: int, parameter_cov: Floats
) -> tuple[Floats, Floats, Floats]:
    """For some channels: the Jacobian in the state, the total derivative in the parameters, and
    the covariance that those add. A channel that has no derivative tells nothing."""
    (size, count), total = slope.shape, _chained(jacobian, slope, len(slope), first)
    by_state, by_parameters = np.zeros((len(rows), size)), np.zeros((len(rows), count))
    for i in range(len(rows)):
        usable = True
        for j in range(count):
            usable &= math.isfinite(total[rows[i], j])
        for j in range(size if usable else 0):
            by_state[i, j] = jacobian[rows[i], j]
        for j in range(count if usable else 0):
            by_parameters[i, j] = total[rows[i], j]
    unknown = carried(by_parameters, parameter_cov, 0, np.zeros((len(rows), len(rows))))
    return by_state, by_parameters, unknown


@kernel
def fused(
    by_state: Floats, by_parameters: Floats, noise_cov: Floats, cov: Floats, slope: Floats
) -> tuple[Floats, Floats]:
    """The covariance, in Joseph's form, and the slope after a reading."""
    size, white = len(cov), whitener(carried(by_state, cov, 0, noise_cov.copy()))
    gain = product(transposed(product(white, product(by_state, cov))), white)
    kept, after = product(gain, by_state), product(gain, by_parameters)
    for i in range(size):
        for j in range(size):
            kept[i, j] = (i == j) - kept[i, j]
        for j in range(slope.shape[1]):
            after[i, j] = slope[i, j] - after[i, j]
    return carried(kept, cov, 0, carried(gain, noise_cov, 0, np.zeros((size, size)))), after


@kernel
def mean_residual(observed: Floats, expected: Floats, angles: Flags) -> Floats:
    """`observed` less the mean of the columns of `expected`."""
    out, count = np.empty(len(observed)), expected.shape[1]
    for row in range(len(out)):
        # Around one of their own, so that angles opposite the reading do not split across +-pi.
        first, total = expected[row, 0], 0.0
        for i in range(count):
            total += wrap(expected[row, i] - first) if angles[row] else expected[row, i] - first
        gap = observed[row] - first - total / count
        out[row] = wrap(gap) if angles[row] else gap
    return out


@kernel
def definite(cov: Floats, margin: float) -> bool:
    """Whether every eigenvalue is above `margin`."""
    less = cov.copy()
    for i in range(len(cov)):
        less[i, i] -= margin
    lower, above = root(less), True
    for i in range(len(cov)):
        above &= lower[i, i] > 0.0
    return above


@kernel
def is_covariance(cov: Floats) -> bool:
    """Whether its correlations are symmetric and have no negative eigenvalue, within 1e-6."""
    size = len(cov)
    correlation = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            scale = (math.sqrt(abs(cov[i, i])) + 1e-150) * (math.sqrt(abs(cov[j, j])) + 1e-150)
            correlation[i, j] = cov[i, j] / scale
            if not abs(cov[i, j] - cov[j, i]) < 1e-6 * scale:
                return False
    return definite(correlation, -1e-6)


@kernel
def scored(
    gap: Floats, slopes: Floats, cov: Floats, fit_root: Floats, prior_root: Floats
) -> tuple[bool, Floats, Floats, Floats]:
    """How a reading that is `gap` from a fit's prediction compares with that fit.

    Returns whether `cov` is positive definite, the gap in deviations, the variances that the fit
    leaves, and the reading's information in units of the prior's.
    """
    size = len(slopes)
    unknown, total = product(slopes, fit_root), cov.copy()
    variances, scores = product(unknown, transposed(unknown)), np.zeros(size)
    for i in range(size):
        for j in range(size):
            total[i, j] += variances[i, j]
    white, left = whitener(total), np.empty(size)
    for i in range(size):
        left[i] = variances[i, i]
        for j in range(size):
            scores[i] += white[i, j] * gap[j]
    rows = product(whitener(cov), product(slopes, prior_root))
    return definite(cov, 0.0), scores, left, product(transposed(rows), rows)


def load() -> None:
    """Have these kernels ready. A made-up reading may be gated before it reaches them."""
    one = np.ones((1, 1))
    moved(np.ones((1, 2)), one, one, one, 0)
    observed(one, np.zeros(1, np.int64), one, 0, one)
    fused(one, one, one, one, one)
    scored(one[0], one, one, one, one)
    definite(carried(one, one, 0, one.copy()), 0.0)
    is_covariance(one)
