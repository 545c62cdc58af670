"""Counting the grid cells that particles occupy, in an open-addressing set of cell hashes."""

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.kernels.compiler import kernel, wrap
from rtpf.kernels.random import scramble

_BATCH = 512


@kernel
def occupy(
    particles: Floats,
    start: int,
    stop: int,
    grid: Floats,
    slots: Indices,
    used: Indices,
    count: int,
) -> int:
    """Add particles `start` to `stop` to the `count` cells found so far; return the new count.

    `grid` has a row (state, cells per unit, is an angle) for each binned state. `slots` is the
    set: zeros at first, its size a power of two above the most particles. `used` lists its
    filled slots, which are emptied when `start` is zero.
    """
    if start == 0:
        for i in range(count):
            slots[used[i]] = 0
        count = 0
    mask = slots.size - 1
    hashes = np.empty(_BATCH, np.uint64)
    for first in range(start, stop, _BATCH):
        n = min(_BATCH, stop - first)
        hashes[:] = 1
        for axis in range(grid.shape[0]):
            values = particles[int(grid[axis, 0]), first : first + n]
            density, angle = grid[axis, 1], grid[axis, 2] != 0.0
            for i in range(n):
                cell = np.floor((wrap(values[i]) if angle else values[i]) * density) + 0.5
                hashes[i] = scramble(hashes[i] + np.float64(cell).view(np.uint64))
        for i in range(n):
            mark = np.int64(hashes[i]) | 1
            slot = (mark >> 1) & mask
            while slots[slot] != mark:
                if slots[slot] == 0:
                    slots[slot], used[count] = mark, slot
                    count += 1
                else:
                    slot = (slot + 1) & mask
    return count
