"""Bilinear interpolation in a regular grid."""

import numpy as np

from rtpf.arrays import Floats
from rtpf.kernels.compiler import inline, kernel


@inline
def _locate(place: float, size: int) -> tuple[np.uint64, float]:
    """The cell and the fraction across it. Beyond the grid, its edge; a NaN stays one."""
    inside = place if place > 0.0 else 0.0
    inside = inside if inside < size - 1.0 else size - 1.0
    cell = min(int(inside), size - 2)
    return np.uint64(cell), inside - cell + 0.0 * place


@kernel
def bilinear(values: Floats, frame: Floats, first: Floats, second: Floats) -> Floats:
    """`frame` has a row (origin, cells per unit) for each of the two axes of `values`."""
    out, one = np.empty(first.size), np.uint64(1)
    first_origin, first_density = frame[0, 0], frame[0, 1]
    second_origin, second_density = frame[1, 0], frame[1, 1]
    for i in range(out.size):
        row, down = _locate((first[i] - first_origin) * first_density, values.shape[0])
        column, across = _locate((second[i] - second_origin) * second_density, values.shape[1])
        near = values[row, column] + across * (values[row, column + one] - values[row, column])
        far = values[row + one, column]
        far += across * (values[row + one, column + one] - far)
        out[i] = near + down * (far - near)
    return out
