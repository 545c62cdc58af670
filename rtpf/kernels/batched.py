"""A small matrix for each particle, in arrays of shape (rows, columns, particles).

A last axis of length one holds a matrix that all particles share.
"""

import math

import numpy as np

from rtpf.arrays import Floats
from rtpf.kernels.compiler import inline, kernel
from rtpf.kernels.elementary import log


@inline
def _add_times(a: Floats, b: Floats, sign: float, out: Floats) -> None:
    if a.size < b.size:
        a, b = b, a
    if b.size > 1:
        for i in range(out.size):
            out[i] += sign * a[i] * b[i]
    elif b[0] != 0.0:
        factor = sign * b[0]
        for i in range(out.size):
            out[i] += factor * a[i]


@kernel
def product(left: Floats, right: Floats) -> Floats:
    out = np.zeros((left.shape[0], right.shape[1], max(left.shape[2], right.shape[2])))
    for row in range(left.shape[0]):
        for column in range(right.shape[1]):
            for inner in range(left.shape[1]):
                _add_times(left[row, inner], right[inner, column], 1.0, out[row, column])
    return out


@kernel
def add_applied(matrix: Floats, vectors: Floats, out: Floats) -> None:
    """out += matrix @ vectors, over as many of the matrix's columns as `vectors` has rows."""
    for row in range(out.shape[0]):
        for column in range(vectors.shape[0]):
            _add_times(matrix[row, column], vectors[column], 1.0, out[row])


@kernel
def triangularise(spread: Floats) -> Floats:
    """Lower triangular L with L L' = spread spread', by modified Gram-Schmidt. Spoils `spread`.

    A row that depends on those above it gets a zero column.
    """
    rows, columns, n = spread.shape
    lower, whole = np.zeros((rows, rows, n)), np.zeros(n)
    for row in range(rows):
        length = lower[row, row]
        for column in range(columns):
            _add_times(spread[row, column], spread[row, column], 1.0, length)
        whole[:] = 0.0
        for above in range(row):
            _add_times(lower[row, above], lower[row, above], 1.0, whole)
        for i in range(n):
            length[i] = math.sqrt(length[i]) if length[i] > 1e-26 * whole[i] else 0.0
            whole[i] = 1 / length[i] if length[i] > 0.0 else 0.0
        for column in range(columns):
            unit = spread[row, column]
            for i in range(n):
                unit[i] *= whole[i]
        for below in range(row + 1, rows):
            for column in range(columns):
                _add_times(spread[below, column], spread[row, column], 1.0, lower[below, row])
            for column in range(columns):
                _add_times(lower[below, row], spread[row, column], -1.0, spread[below, column])
    return lower


@kernel
def whiten(lower: Floats, vectors: Floats, log_densities: Floats) -> None:
    """Solve with the top left of `lower` in place, and add log N(vectors; 0, lower lower')."""
    for row in range(vectors.shape[0]):
        values, pivots = vectors[row], lower[row, row]
        for column in range(row):
            _add_times(lower[row, column], vectors[column], -1.0, values)
        if pivots.size == 1:
            gain, constant = 1 / pivots[0], log(pivots[0] * math.sqrt(2 * math.pi))
            for i in range(values.size):
                values[i] *= gain
                log_densities[i] -= constant + 0.5 * values[i] * values[i]
        else:
            for i in range(values.size):
                values[i] /= pivots[i]
                log_densities[i] -= log(pivots[i] * math.sqrt(2 * math.pi)) + 0.5 * values[i] ** 2
