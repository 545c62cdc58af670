"""Central differences: the points to try, a traced function's values there, and the slopes."""

import numpy as np

from rtpf.arrays import Flags, Floats, Indices
from rtpf.kernels.compiler import address, kernel, wrap
from rtpf.kernels.native import call


@kernel
def stencil(points: Floats, rows: Indices, scale: Floats) -> tuple[Floats, Floats]:
    """The n `points` with each of `rows` raised, then lowered, then as they are; and the steps."""
    (size, n), count = points.shape, len(rows)
    columns, steps = np.empty((size, (2 * count + 1) * n)), np.empty((count, n))
    for row in range(size):
        for copy in range(2 * count + 1):
            for i in range(n):
                columns[row, copy * n + i] = points[row, i]
    for index in range(count):
        row = rows[index]
        for i in range(n):
            at = points[row, i]
            step = max(1e-3 * scale[row], 1e-9 * abs(at))
            steps[index, i] = step = (at + (step if step else 1e-6)) - at
            columns[row, index * n + i] += step
            columns[row, (count + index) * n + i] -= step
    return columns, steps


@kernel
def quotients(values: Floats, steps: Floats, angles: Flags) -> Floats:
    """The slopes, (outputs, rows, n). Outputs past the end of `angles` do not wrap."""
    count, n = steps.shape
    slopes = np.empty((len(values), count, n))
    for output in range(len(values)):
        turns = output < len(angles) and angles[output]
        for index in range(count):
            for i in range(n):
                rise = values[output, index * n + i] - values[output, (count + index) * n + i]
                slopes[output, index, i] = (wrap(rise) if turns else rise) / (2 * steps[index, i])
    return slopes


@kernel
def evaluate(
    points: Floats, constants: Floats, prepare: int, body: int, size: int, count: int, padding: int
) -> Floats:
    """The `count` scratch rows that a `vector.machine.Kernel` makes of the rows of `points`."""
    given, n = points.shape
    # In one array, which outlives the calls: they know it only by its address.
    stride, tail = n + padding, (given + count) * (n + padding)
    room, out = np.zeros(tail + size + 1), np.empty((count, n))
    for row in range(given):
        target = room[row * stride :]
        for i in range(n):
            target[i] = points[row, i]
    derived, results = address(room, tail), address(room, given * stride)
    call(prepare, (address(constants), 0, derived))
    call(body, (address(room), stride, results, stride, n, derived, 0))
    for row in range(count):
        source = room[(given + row) * stride :]
        for i in range(n):
            out[row, i] = source[i]
    return out
