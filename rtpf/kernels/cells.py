"""Counting the grid cells that particles occupy, in an open-addressing set of cell hashes."""

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.kernels.compiler import inline, kernel, wrap
from rtpf.kernels.random import scramble

_BATCH, _SMALLEST = 256, 2048


def room(particles: int) -> int:
    return max(8 * particles, _SMALLEST) + 1


@inline
def _add(mark: int, slots: Indices, mask: int) -> bool:
    """Whether it is new."""
    slot = np.uint64((mark >> 1) & mask)
    while slots[slot] != mark:
        if slots[slot] == 0:
            slots[slot] = mark
            return True
        slot = np.uint64((np.int64(slot) + 1) & mask)
    return False


@kernel
def occupy(
    particles: Floats,
    start: int,
    stop: int,
    grid: Floats,
    slots: Indices,
    marks: Indices,
    count: int,
) -> int:
    """Add particles `start` to `stop` to the `count` cells found so far; return the new count.

    `grid` has a row (state, cells per unit, is an angle) for each binned state. `marks` lists the
    cells, and `slots` is their set, with `room` for the most particles. Only as much of it is used
    as they need, so that it stays in cache; its last entry says how much.
    """
    if start == 0:
        count = slots[-1] = 0
    hashes = np.empty(_BATCH, np.uint64)
    for first in range(start, stop, _BATCH):
        n = min(_BATCH, stop - first)
        if slots[-1] < 2 * (count + n):
            slots[-1] = _SMALLEST
            while slots[-1] < 2 * (count + n):
                slots[-1] *= 4
            slots[: slots[-1]] = 0
            for i in range(count):
                _add(marks[i], slots, slots[-1] - 1)
        hashes[:], mask = 1, slots[-1] - 1
        for axis in range(grid.shape[0]):
            values = particles[int(grid[axis, 0]), first : first + n]
            density, angle = grid[axis, 1], grid[axis, 2] != 0.0
            for i in range(n):
                cell = np.floor((wrap(values[i]) if angle else values[i]) * density) + 0.5
                hashes[i] = scramble(hashes[i] + np.float64(cell).view(np.uint64))
        for i in range(n):
            mark = int(np.int64(hashes[i]) | 1)
            if slots[np.uint64((mark >> 1) & mask)] != mark and _add(mark, slots, mask):
                marks[count] = mark
                count += 1
    return count
