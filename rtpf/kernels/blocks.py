"""The loop that takes particles through a step, a block at a time so that they stay in cache.

A program is a run of records. Each has a head, whose fields are named below, then its constants.
"""

from typing import Any

import numpy as np

from rtpf.arrays import Floats, Table
from rtpf.kernels import sums as summing
from rtpf.kernels.compiler import address, bare, part
from rtpf.kernels.native import call
from rtpf.kernels.random import fill_random, fill_sobol, stream_key
from rtpf.kernels.resampling import gather, lap, spacing, walk
from rtpf.kernels.sums import BLOCK, FULL, LATEST, PEAK

_SIZE, _PREPARE, _BODY, _DERIVED, _NORMALS, _UNIFORMS, _LEG, _QUASI, _HEAD = range(9)
STREAMS = 1 << 16  # random streams set aside for each leg

# What a run does. Without `FRESH` or `PICK` it goes on with the particles that are there.
FRESH = 1  # start from nothing
PICK = 2  # start from evenly spaced ancestors
TABLE = 4  # or rather, from such entries of a table of them
INHERIT = 8  # they pass their weights on
QUASI = 16
SUM = 32
APART = 64  # each block's sums go to a row of their own
WALK = 128  # ancestors are walked, and spans mean nothing
LINEAGE = 256  # note each particle's ancestor


@part
def _copy(source: Any, target: Any) -> None:
    for i in range(target.size):
        target[i] = source[i]


@part
def _ancestors(out: Table, table: Table, n: int, how: int, place: int, stride: int) -> None:
    if how & WALK:
        walk(out, n, place, stride)
    elif how & TABLE and stride == 1 << 32:
        return _copy(table[place >> 32 :], out)
    else:
        for i in range(out.size):
            out[i] = (place + i * stride) >> 32
    if how & TABLE:
        gather(table, out, out)


@bare
def run(
    program: Floats,
    begin: int,
    end: int,
    how: int,
    start: int,
    stop: int,
    scratch: Floats,
    spread: int,
    tools: Floats,
    sums: Floats,
    source: Floats,
    logs: Floats,
    table: Table,
    n: int,
    carried: int,
    offset: float,
    rows: Floats,
    states: int,
    features: int,
    shared: Floats,
    parents: Table,
    prepare_sums: int,
    body_of_sums: int,
    first: int,
    length: int,
    shift: int,
    seed: int,
    key: int,
    legs: int,
    sobol: Any,
) -> tuple[float, float]:
    """Take columns `start` to `stop` of `rows` through the records from `begin` to `end`.

    The `n` ancestors are in `source`, of which `carried` rows past the weights are copied; their
    `logs`, less `offset`, are inherited. `shared` holds the root that they share, then the new
    one. A particle's number is its column plus `shift`, and its span has `length` numbers from
    `first`. So many `legs` lie before the program.
    If `spread` is one, each particle has a column of `scratch`; if zero, each block reuses it.
    """
    stride, width = rows.shape[1], scratch.shape[1]
    derived, size = address(tools[3]), shared.shape[1]
    root = tools[3:].reshape(-1)[:size]
    for i in range(size):
        root[i] = shared[0, i]
    at, used = begin, size
    while at < end:
        if program[at + _BODY]:
            arguments = (address(program, at + _HEAD), address(root), derived + 8 * used)
            call(int(program[at + _PREPARE]), arguments)
        used += int(program[at + _DERIVED])
        at += _HEAD + int(program[at + _SIZE])
    call(prepare_sums, (0, address(root), derived + 8 * used))
    for i in range(size):
        shared[1, i] = root[i]

    entry, step = lap(n, seed, key) if how & WALK else spacing(n, first, length, seed, key)
    whole = step == 1 << 32 and not how & TABLE
    summed = first_block = start - start % BLOCK
    if how & SUM and start == 0:
        sums[FULL, :] = 0.0
        sums[FULL, PEAK] = -1.7e308
    for low in range(start, stop, BLOCK):
        high, column = min(low + BLOCK, stop), spread * (low - start)
        count, weights = high - low, rows[states, low:high]
        if how & PICK:
            picked = parents[low:high] if how & LINEAGE else tools[2].view(np.uint32)[:count]
            place = entry + (low + shift - (0 if how & WALK else first)) * step
            _ancestors(picked, table, n, how, place, step)
            for row in range(states + 1 + carried):
                if row != states or how & INHERIT:
                    old = logs if row == states else source[row]
                    if whole:
                        _copy(old[place >> 32 :], rows[row, low:high])
                    else:
                        gather(old, picked, rows[row, low:high])
            if how & INHERIT:
                for i in range(count):
                    weights[i] -= offset
        if how & (FRESH | PICK) and not how & INHERIT:
            weights[:] = 0.0

        at, used, leg, dimension = 0, size, legs, 0
        while at < end:
            leg += int(program[at + _LEG])
            normals = int(program[at + _NORMALS])
            drawn = normals + int(program[at + _UNIFORMS])
            quasi = how & QUASI and program[at + _QUASI]
            for row in range(drawn if at >= begin else 0):
                stream, out = stream_key(seed, key, leg * STREAMS + row), scratch[row, column:]
                if quasi and dimension + row < len(sobol):
                    fill_sobol(out[:count], stream, low + shift, sobol[dimension + row])
                else:
                    fill_random(out[:count], stream, low + shift)
                if row < normals:
                    call(int(tools[0, 0]), (address(out), 0, address(tools[2]), 0, count, 0, 0))
            if at >= begin and program[at + _BODY]:
                places = (address(rows, low), stride, address(scratch, column), width)
                call(int(program[at + _BODY]), (*places, count, derived + 8 * used, 0))
            used += int(program[at + _DERIVED]) if at >= begin else 0
            dimension += drawn if quasi else 0
            at += _HEAD + int(program[at + _SIZE])

        while how & SUM and (summed + BLOCK <= high or summed < high == stop):
            count = min(BLOCK, high - summed)
            block = sums[(summed - first_block) // BLOCK if how & APART else LATEST]
            if not how & APART:
                summing.refer(rows, states, summed, summed + count, sums)
            places = (address(rows, summed), stride, address(scratch), width)
            call(body_of_sums, (*places, count, derived + 8 * used, address(block)))
            if not how & APART:
                summing.merge(sums, block, features, count == BLOCK)
            summed += BLOCK
    return summing.verdict(sums, stop) if how & SUM and not how & APART else (0.0, 0.0)
