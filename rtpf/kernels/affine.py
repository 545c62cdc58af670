"""Small matrices applied to every particle."""

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import kernel
from rtpf.kernels.elementary import wrap


@kernel
def add_product(matrix: Floats, values: Floats, out: Floats) -> None:
    """out += matrix @ values, skipping the matrix's zeros."""
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            factor, source, target = matrix[row, column], values[column], out[row]
            if factor != 0.0:
                for i in range(target.size):
                    target[i] += factor * source[i]


@kernel
def mix(lower: Floats, offsets: Floats, values: Floats) -> None:
    """values = offsets + lower @ values, in place, for a lower triangular matrix."""
    for row in range(lower.shape[0] - 1, -1, -1):
        own, offset, target = lower[row, row], offsets[row], values[row]
        if own != 1.0 or offset != 0.0:
            for i in range(target.size):
                target[i] = offset + own * target[i]
        for column in range(row):
            factor, source = lower[row, column], values[column]
            if factor != 0.0:
                for i in range(target.size):
                    target[i] += factor * source[i]


@kernel
def deviations(values: Floats, centre: Floats, angles: Flags, out: Floats) -> None:
    for row in range(values.shape[0]):
        source, target, middle, angle = values[row], out[row], centre[row], angles[row]
        for i in range(target.size):
            gap = source[i] - middle
            target[i] = wrap(gap) if angle else gap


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
        for row in range(size):
            for column in range(size):
                out[row, column] -= shared[row] * shared[column] / total
    return out


@kernel
def exceeds(cov: Floats, other: Floats) -> bool:
    """Whether cov - other is positive definite, by elimination."""
    size = cov.shape[0]
    rest = np.empty((size, size))
    for row in range(size):
        for column in range(size):
            rest[row, column] = cov[row, column] - other[row, column]
    for pivot in range(size):
        if not rest[pivot, pivot] > 0.0:
            return False
        for row in range(pivot + 1, size):
            for column in range(pivot + 1, size):
                rest[row, column] -= rest[row, pivot] * rest[pivot, column] / rest[pivot, pivot]
    return True
