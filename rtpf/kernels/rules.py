"""The loops of the rules that look at single particles."""

import math

import numpy as np

from rtpf.arrays import Floats, Indices
from rtpf.kernels.compiler import kernel, wrap
from rtpf.kernels.random import scramble


@kernel
def add_masses(
    particles: Floats,
    picked: Indices,
    weights: Floats,
    grid: Floats,
    slots: Indices,
    marks: Indices,
    masses: Floats,
    count: int,
) -> int:
    """Add the `weights` of `picked` particles to their cells' `masses`; return the cells' count.

    `grid` is as for `cells.occupy`. `slots`, of a power of two, has each cell's place counted from
    one. `marks` has rows for the cells' hashes and slots.
    """
    mask = slots.size - 1
    for i in range(len(picked)):
        key = np.uint64(1)
        for axis in range(len(grid)):
            value = particles[int(grid[axis, 0]), picked[i]]
            cell = np.floor((wrap(value) if grid[axis, 2] else value) * grid[axis, 1]) + 0.5
            key = scramble(key + np.float64(cell).view(np.uint64))
        mark = np.int64(key)
        slot = mark & mask
        while slots[slot] and marks[0, slots[slot] - 1] != mark:
            slot = (slot + 1) & mask
        if not slots[slot]:
            marks[0, count], marks[1, count], masses[count] = mark, slot, 0.0
            slots[slot] = count = count + 1
        masses[slots[slot] - 1] += weights[i]
    return count


@kernel
def kernel_exponents(points: Floats, variance: float) -> tuple[Floats, Floats, Floats]:
    """-distance² / (2 variance) from each column of `points` to the others, less its largest.

    Also returns those largest, and how many others there are: copies are left out.
    """
    size, count = points.shape
    exponents = np.zeros((count, count))
    largest, others = np.full(count, -math.inf), np.zeros(count)
    for i in range(count):
        own = exponents[i]
        for axis in range(size):
            for j in range(count):
                own[j] -= (points[axis, j] - points[axis, i]) ** 2 * (0.5 / variance)
        for j in range(count):
            others[j] += 1.0 if own[j] else 0.0
            own[j] = own[j] if own[j] else -math.inf
            largest[j] = own[j] if own[j] > largest[j] else largest[j]
    for i in range(count):
        own = exponents[i]
        for j in range(count):
            own[j] = max(own[j] - largest[j], -100.0)  # subnormal results are slow
    return exponents, largest, others


@kernel
def add_surprises(
    sums: Floats, fade: float, weights: Floats, surprises: Floats, reference: float, times: int
) -> None:
    """Fade the sums of u, ut, u², u²t and u²t², and add weights u with t = surprise - reference."""
    total = first = squares = cross = second = 0.0
    for i in range(len(weights)):
        weight = weights[i]
        weighted = weight * (surprises[i] - reference)
        total, first, squares = total + weight, first + weighted, squares + weight * weight
        cross, second = cross + weight * weighted, second + weighted * weighted
    for index, each in enumerate((total, first, squares, cross, second)):
        sums[index] = sums[index] * (fade if index < 2 else fade * fade) + times * each
