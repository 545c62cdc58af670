"""Ancestors such that every chunk of new particles is a fair sample of the old.

A systematic resample (Kitagawa 1996) is laid out as a table. A *span* of new particles takes
evenly spaced entries from one end of it to the other, so the old cloud is read in order.

Where weights are carried, it matters more that none is taken twice before all have been. Unless
one span takes them all, new particles then *walk* the old from a random place, with a stride near
the golden section of their number: any run spreads over all, and a lap visits each once.
"""

import math
from typing import Any

import numpy as np

from rtpf.arrays import Floats, Table
from rtpf.kernels.compiler import address, bare, part
from rtpf.kernels.native import LANES, call, running_maximum
from rtpf.kernels.random import stream_key, uniform
from rtpf.kernels.sums import BLOCK, PEAK, TOTAL

_TABLE_STREAM, _SPAN_STREAM = -1, -2
UNIT = 1 << 32  # a whole copy in fixed point, since integers add up quicker than floats
SLACK = LANES


@part
def gather(source: Any, places: Table, target: Any) -> None:
    for i in range(places.size):
        target[i] = source[places[i]]


@bare
def systematic(
    logs: Floats,
    order: Table,
    n: int,
    peak: float,
    total: float,
    offset: float,
    table: Table,
    tools: Floats,
) -> None:
    """Fill `n` entries of `table`, and spoil up to `SLACK` more. `offset` is in [0, 1).

    `total` is the sum of exp(logs - peak). `order` is that of the particles, or empty for their
    own. `tools` are those of `rtpf.workspace`.
    """
    last = n - 1
    while last > 0 and logs[order[last] if order.size else last] - peak < -708.0:
        last -= 1
    slots, shares = tools[1], tools[2].view(np.uint64)
    slots[0], slots[1] = peak, n / total * UNIT
    # Each particle marks where its copies start; one with no copies is overwritten by the next.
    table[:n], reached = 0, np.uint64(offset * UNIT)
    for first in range(0, last, BLOCK):
        count = min(BLOCK, last - first)
        if order.size:
            gather(logs, order[first : first + count], tools[2])
        places = (address(shares) if order.size else address(logs, first), 0, address(shares), 0)
        call(int(tools[0, 1]), (*places, count, 0, address(slots)))
        for i in range(count):
            reached += shares[np.uint64(i)]
            table[reached >> np.uint64(32)] = first + i + 1
    latest = np.uint32(0)
    for first in range(0, n, LANES):
        latest = running_maximum(address(table, first), latest)
    if order.size:
        gather(order, table[:n], table)


@bare
def tabulate(
    logs: Floats,
    order: Table,
    n: int,
    sums: Floats,
    table: Table,
    tools: Floats,
    seed: int,
    step: int,
) -> None:
    offset = uniform(stream_key(seed, step, _TABLE_STREAM), 0)
    systematic(logs, order, n, sums[0, PEAK], sums[0, TOTAL], offset, table, tools)


@part
def spacing(n: int, first: int, length: int, seed: int, step: int) -> tuple[int, int]:
    """In fixed point, the first place and the stride of a span over a table of `n`."""
    stride = (n << 32) // length
    return int(uniform(stream_key(seed, step, _SPAN_STREAM), first) * stride), stride


@part
def lap(n: int, seed: int, step: int) -> tuple[int, int]:
    """Where a walk begins, and its stride."""
    stride = int(n * 0.6180339887498949 + 0.5)
    while math.gcd(stride, n) != 1:
        stride += 1
    return int(uniform(stream_key(seed, step, _SPAN_STREAM), 0) * n), stride % n


@part
def walk(places: Table, n: int, place: int, stride: int) -> None:
    """From `place` on. In floats, so that it vectorises."""
    start, step, length, share = float(place % n), float(stride), float(n), 1 / n
    for i in range(places.size):
        reached = start + np.int32(i) * step
        places[i] = np.int32(reached - length * np.floor((reached + 0.5) * share))
