"""Small covariance matrices, which may be singular. NumPy's calls cost far more than the work."""

import math

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import kernel, wrap


@kernel
def product(left: Floats, right: Floats) -> Floats:
    """With as many columns of `left` as `right` has rows. Numba's own would import SciPy."""
    out = np.zeros((len(left), right.shape[1]))
    for i in range(len(left)):
        for k in range(len(right)):
            for j in range(right.shape[1]):
                out[i, j] += left[i, k] * right[k, j]
    return out


@kernel
def transposed(matrix: Floats) -> Floats:
    out = np.empty((matrix.shape[1], len(matrix)))
    for i in range(len(out)):
        for j in range(len(matrix)):
            out[i, j] = matrix[j, i]
    return out


@kernel
def scatter(values: Floats, angles: Flags) -> Floats:
    """The covariance of a few columns that lie close together."""
    size, count = values.shape
    gaps, cov = np.empty((size, count)), np.empty((size, size))
    for row in range(size):
        total = 0.0
        for i in range(count):
            gap = values[row, i] - values[row, 0]
            gaps[row, i] = wrap(gap) if angles[row] else gap
            total += gaps[row, i]
        for i in range(count):
            gaps[row, i] -= total / count
        for other in range(row + 1):
            total = 0.0
            for i in range(count):
                total += gaps[row, i] * gaps[other, i]
            cov[row, other] = cov[other, row] = total / count
    return cov


@kernel
def capped(cov: Floats, widest: Floats) -> Floats:
    """The covariance left if each coordinate were measured with deviation `widest`."""
    out, size = cov.copy(), cov.shape[0]
    for axis in range(size):
        shared, total = out[axis].copy(), out[axis, axis] + widest[axis] ** 2
        for row in range(size if total > 0.0 else 0):
            for column in range(size):
                known = widest[axis] == 0.0 and axis in (row, column)
                out[row, column] -= (
                    out[row, column] if known else shared[row] * shared[column] / total
                )
    return out


@kernel
def root(cov: Floats) -> Floats:
    """The lower Cholesky factor, with a zero column for each coordinate that adds no variance."""
    size = cov.shape[0]
    lower = np.zeros((size, size))
    for column in range(size):
        for row in range(column, size):
            rest = cov[row, column]
            for earlier in range(column):
                rest -= lower[row, earlier] * lower[column, earlier]
            if row > column:
                lower[row, column] = rest / lower[column, column]
            elif rest > 1e-12 * abs(cov[row, row]):
                lower[row, row] = math.sqrt(rest)
            else:
                break
    return lower


@kernel
def whitener(cov: Floats) -> Floats:
    """The inverse of `root`, with a zero row for each of its zero columns."""
    lower, size = root(cov), cov.shape[0]
    inverse = np.zeros((size, size))
    for row in range(size):
        if lower[row, row] > 0.0:
            for column in range(row + 1):
                rest = 1.0 if row == column else 0.0
                for earlier in range(column, row):
                    rest -= lower[row, earlier] * inverse[earlier, column]
                inverse[row, column] = rest / lower[row, row]
    return inverse
