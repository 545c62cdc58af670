"""Ancestors such that every prefix of the new particles is a fair sample of the old.

A systematic resample (Kitagawa 1996) is laid out as a table. New particles walk the table from
a random place with a stride near the golden section of its length, so any run of them spreads
over all of it, and a full lap visits each entry once.
"""

import math

import numpy as np

from rtpf.arrays import Floats, Table
from rtpf.kernels.compiler import inline, kernel
from rtpf.kernels.elementary import exp
from rtpf.kernels.random import stream_key, uniform
from rtpf.kernels.sums import PEAK, TOTAL

_OFFSET_STREAM, _ENTRY_STREAM = -1, -2
_BATCH = 512


@kernel
def systematic(log_weights: Floats, peak: float, total: float, offset: float, table: Table) -> None:
    """Fill all but the last entry of `table`, which is scratch. `offset` is in [0, 1).

    `total` is the sum of exp(log_weights - peak).
    """
    draws, last = table.size - 1, log_weights.size - 1
    while last > 0 and exp(log_weights[last] - peak) == 0.0:
        last -= 1
    # Each particle marks where its copies start; one with no copies is overwritten by the next.
    table[:] = 0
    # In fixed point, since a running sum of integers is quicker than one of floats.
    shares = np.empty(_BATCH, np.int64)
    scale, reached = draws / total * 2.0**32, int(offset * 2.0**32)
    for first in range(0, last, _BATCH):
        logs = log_weights[first : min(first + _BATCH, last)]
        for i in range(logs.size):
            shares[i] = int(scale * exp(logs[i] - peak))
        for i in range(logs.size):
            reached += shares[i]
            table[np.uint64(min(reached >> 32, draws))] = first + i + 1
    latest = table[0]
    for i in range(draws):
        table[i] = latest = max(latest, table[i])


@kernel
def tabulate(log_weights: Floats, n: int, sums: Floats, table: Table, seed: int, step: int) -> None:
    """Resample n particles into `table`."""
    offset = uniform(stream_key(seed, step, _OFFSET_STREAM), 0)
    systematic(log_weights[:n], sums[PEAK], sums[TOTAL], offset, table[: n + 1])


@inline
def _copy_columns(source: Floats, ancestors: Table, target: Floats) -> None:
    for i in range(ancestors.size):
        target[i] = source[ancestors[i]]


@kernel
def gather(
    particles: Floats,
    table: Table,
    n: int,
    keep: bool,
    seed: int,
    step: int,
    start: int,
    ancestors: Table,
    out: Floats,
    log_weights: Floats,
) -> None:
    """Pick the ancestors of new particles `start` onwards, copy them to `out`, and zero weights.

    With `keep`, walk the particles themselves instead of the table.
    """
    stride = int(n * 0.6180339887498949 + 0.5)
    while math.gcd(stride, n) != 1:
        stride += 1
    stride %= n
    place = (int(uniform(stream_key(seed, step, _ENTRY_STREAM), 0) * n) + start * stride) % n
    source, target = particles[0], out[0]
    for i in range(ancestors.size):
        ancestors[i] = ancestor = np.uint32(place) if keep else table[np.uint64(place)]
        target[i] = source[ancestor]
        place += stride
        place -= n if place >= n else 0
    for row in range(1, out.shape[0]):
        _copy_columns(particles[row], ancestors, out[row])
    log_weights[:] = 0.0


@kernel
def inherit(logs: Floats, offset: float, ancestors: Table, log_weights: Floats) -> None:
    """Give each new particle its ancestor's entry of `logs`, less `offset`."""
    _copy_columns(logs, ancestors, log_weights)
    for i in range(log_weights.size):
        log_weights[i] -= offset
