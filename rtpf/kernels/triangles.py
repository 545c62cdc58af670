"""The square-root information update, by Givens rotations (Bierman 1977).

A triangle is [[S, d], [0, e]]: the solution has S @ x = d, and e is the norm of its residuals.
"""

import math

import numpy as np

from rtpf.arrays import Floats
from rtpf.kernels.compiler import kernel

BAD_READING, BAD_NOISE = 1, 2


@kernel
def whiten(reading: Floats, rows: Floats, cov: Floats, origin: Floats, out: Floats) -> int:
    """Fill `out` with [rows, reading - rows @ origin] in units of the noise. Returns a fault or 0.

    `rows` is flat, and so is `cov`: one variance, one for each channel, or a matrix.
    """
    channels, size = len(reading), len(origin)
    full = len(cov) > channels
    correlating = channels if full else 0
    lower = np.empty((correlating, correlating))
    for i in range(channels):
        out[i, size] = reading[i]
        for j in range(size):
            out[i, j] = rows[i * size + j]
            out[i, size] -= out[i, j] * origin[j]
        own = variance = cov[i * (channels + 1) if full else i % len(cov)]
        correlated = i if full else 0
        for k in range(correlated):
            shared = cov[i * channels + k]
            if not abs(shared - cov[k * channels + i]) <= 1e-6 * math.sqrt(own) * lower[k, k]:
                return BAD_NOISE
            for earlier in range(k):
                shared -= lower[i, earlier] * lower[k, earlier]
            lower[i, k] = shared / lower[k, k]
            variance -= lower[i, k] ** 2
            for j in range(size + 1):
                out[i, j] -= lower[i, k] * out[k, j]
        if not 0.0 < variance < math.inf:
            return BAD_NOISE
        deviation = math.sqrt(variance)
        if full:
            lower[i, i] = deviation
        for j in range(size + 1):
            out[i, j] /= deviation
            if not abs(out[i, j]) < 1e150:
                return BAD_READING
    return 0


@kernel
def absorb(triangle: Floats, stack: Floats) -> None:
    """Rotate each row of `stack` into `triangle`."""
    size = len(triangle)
    for i in range(len(stack)):
        row = stack[i].copy()
        for j in range(size):
            if row[j] != 0.0:
                length = math.hypot(triangle[j, j], row[j])
                cos, sin = triangle[j, j] / length, row[j] / length
                triangle[j, j] = length
                for k in range(j + 1, size):
                    above = triangle[j, k]
                    triangle[j, k] = cos * above + sin * row[k]
                    row[k] = cos * row[k] - sin * above


@kernel
def solve(triangle: Floats, origin: Floats, out: Floats) -> float:
    """Fill `out` with origin + x. Returns the least share of a column that is on the diagonal."""
    size, least = len(origin), 1.0
    for i in range(size - 1, -1, -1):
        rest, column = triangle[i, size], 0.0
        for j in range(i + 1, size):
            rest -= triangle[i, j] * out[j]
        for j in range(i + 1):
            column += abs(triangle[j, i])
        if triangle[i, i] == 0.0:
            return 0.0
        out[i], least = rest / triangle[i, i], min(least, abs(triangle[i, i]) / column)
    for i in range(size):
        out[i] += origin[i]
    return least


@kernel
def invert(triangle: Floats) -> Floats:
    """The inverse of S."""
    size = len(triangle) - 1
    inverse = np.zeros((size, size))
    for column in range(size):
        for i in range(column, -1, -1):
            rest = 1.0 if i == column else 0.0
            for j in range(i + 1, column + 1):
                rest -= triangle[i, j] * inverse[j, column]
            inverse[i, column] = rest / triangle[i, i]
    return inverse
