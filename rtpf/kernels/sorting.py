"""Particles in an order that keeps neighbours together, which quasi-random points need.

Sequential quasi-Monte Carlo (Gerber and Chopin 2015) sorts along a Hilbert curve. Morton's order
of about one cell a particle measures as well, and takes one counting sort. A large cloud is
sorted in segments, which gains a little less but stays in cache, and can be shared by threads.
"""

import numpy as np

from rtpf.arrays import Flags, Floats, Table
from rtpf.kernels.compiler import bare, part, wrap
from rtpf.kernels.random import stream_key
from rtpf.kernels.sums import BLOCK

_MOST_BITS = 14
SEGMENT = 1 << _MOST_BITS
SPARE = 3 * SEGMENT + BLOCK
_ORDER_STREAM = -3


@part
def _spreading(axes: int, step: int) -> tuple[np.uint32, np.uint32]:
    """The shift and mask that part a number's bits into groups of `step`, with room between."""
    mask = 0
    for place in range(0, 32, step * axes):
        mask |= (1 << step) - 1 << place
    return np.uint32(min(step * (axes - 1), 31)), np.uint32(mask)


@part
def _add_axis(
    values: Floats, centre: float, width: float, angle: bool, bits: int, cells: Table
) -> None:
    half = 0.5 * (1 << bits)
    for i in range(values.size):
        gap = wrap(values[i] - centre) if angle else values[i] - centre
        place = half + (half - 1e-6) * gap / (abs(gap) + width)
        cells[i] = np.int32(place if place > 0.0 else 0.0)


@bare
def arrange(
    rows: Floats,
    start: int,
    stop: int,
    summary: Floats,
    angles: Flags,
    order: Table,
    spare: Table,
    seed: int,
    step: int,
) -> None:
    """Fill `order` from `start`, which begins a segment, to `stop`. `summary` is the cloud's."""
    salt = np.uint32(stream_key(seed, step, _ORDER_STREAM))
    for low in range(start, stop, SEGMENT):
        _sort(rows, low, min(stop - low, SEGMENT), summary, angles, order[low:], spare, salt)


@part
def _sort(
    rows: Floats,
    low: int,
    n: int,
    summary: Floats,
    angles: Flags,
    order: Table,
    spare: Table,
    salt: np.uint32,
) -> None:
    bits = 2
    while 2 << bits <= n:
        bits += 1
    axes = min(angles.size, bits - 1)
    keys, ranks, cells = spare[:n], spare[n:], spare[2 * n :]
    counts = cells[BLOCK:][: 1 << bits]
    each = (bits + axes - 2) // axes
    (s8, m8), (s4, m4) = _spreading(axes, 8), _spreading(axes, 4)
    (s2, m2), (s1, m1) = _spreading(axes, 2), _spreading(axes, 1)
    surplus = np.uint32(each * axes - bits + 1)
    counts[:] = 0
    for first in range(0, n, BLOCK):
        some = keys[first : first + BLOCK]
        some[:] = 0
        for axis in range(axes):
            width, values = (
                np.sqrt(summary[2 + axis, axis]) + 1e-300,
                rows[axis, low + first :][: some.size],
            )
            _add_axis(values, summary[0, axis], width, angles[axis], each, cells)
            for i in range(some.size):
                x = cells[i]
                x = np.uint32((x | np.uint32(x << s8)) & m8)
                x = np.uint32((x | np.uint32(x << s4)) & m4)
                x = np.uint32((x | np.uint32(x << s2)) & m2)
                some[i] = np.uint32(some[i] << np.uint32(1)) | np.uint32(
                    (x | np.uint32(x << s1)) & m1
                )
        # A last bit by chance. Particles that kept their places would get related noise each step.
        for i in range(some.size):
            x = np.uint32(np.uint32(low + first + i + salt) * np.uint32(0x9E3779B1))
            x = np.uint32(np.uint32(x ^ (x >> np.uint32(15))) * np.uint32(0x85EBCA6B))
            some[i] = np.uint32(some[i] >> surplus << np.uint32(1)) | (x >> np.uint32(31))
        for i in range(some.size):
            key = some[i]
            ranks[np.uint64(first + i)] = rank = counts[key]
            counts[key] = rank + 1
    total = np.uint32(0)
    for cell in range(counts.size):
        counts[cell], total = total, np.uint32(total + counts[cell])
    for i in range(n):
        order[np.uint32(counts[keys[i]] + ranks[i])] = low + i
