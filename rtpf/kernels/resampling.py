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


@inline
def _stride(n: int) -> int:
    stride = int(n * 0.6180339887498949 + 0.5)
    while math.gcd(stride, n) != 1:
        stride += 1
    return stride % n


@inline
def _entry(n: int, stride: int, seed: int, step: int, start: int) -> int:
    return (int(uniform(stream_key(seed, step, _ENTRY_STREAM), 0) * n) + start * stride) % n


@kernel
def tabulate(log_weights: Floats, n: int, sums: Floats, table: Table, seed: int, step: int) -> int:
    """Resample n particles into `table` and return the stride with which to walk it."""
    offset = uniform(stream_key(seed, step, _OFFSET_STREAM), 0)
    systematic(log_weights[:n], sums[PEAK], sums[TOTAL], offset, table[: n + 1])
    return _stride(n)


@kernel
def gather(
    particles: Floats,
    table: Table,
    n: int,
    stride: int,
    seed: int,
    step: int,
    start: int,
    out: Floats,
    log_weights: Floats,
) -> None:
    """Copy the ancestors of new particles `start` onwards to the columns of `out`, unweighted."""
    place = _entry(n, stride, seed, step, start)
    ancestors = np.empty(log_weights.size, np.uint32)
    source, target = particles[0], out[0]
    for i in range(ancestors.size):
        ancestors[i] = ancestor = table[np.uint64(place)]
        target[i] = source[ancestor]
        place += stride
        place -= n if place >= n else 0
    for row in range(1, out.shape[0]):
        source, target = particles[row], out[row]
        for i in range(ancestors.size):
            target[i] = source[ancestors[i]]
    log_weights[:] = 0.0


@kernel
def carry(
    particles: Floats,
    weights: Floats,
    n: int,
    log_mean: float,
    seed: int,
    step: int,
    start: int,
    out: Floats,
    log_weights: Floats,
) -> None:
    """Like `gather`, but walk the particles themselves and keep their log-`weights`."""
    stride = _stride(n)
    first = _entry(n, stride, seed, step, start)
    for row in range(out.shape[0] + 1):
        source, target = (particles[row - 1], out[row - 1]) if row else (weights, log_weights)
        place = first
        for i in range(target.size):
            target[i] = source[np.uint64(place)]
            place += stride
            place -= n if place >= n else 0
    for i in range(log_weights.size):
        log_weights[i] -= log_mean
