"""Running a program over some of a cloud's particles: in one call, in pieces, or on threads."""

from __future__ import annotations

import math
import os
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rtpf.arrays import Floats, Table, read_only
from rtpf.kernels import blocks, sums
from rtpf.kernels.blocks import APART, FRESH, INHERIT, PICK, SUM
from rtpf.kernels.sums import BLOCK
from rtpf.routines import Gap, Program
from rtpf.sobol import sobol_numbers
from rtpf.vector.elementary import normal_quantile, tail_depth, weight
from rtpf.vector.emitter import PADDING, Loop
from rtpf.vector.machine import REGISTER, compiled
from rtpf.vector.values import INTEGER, cast, row, scratch, slot

if TYPE_CHECKING:
    from rtpf.cloud import Cloud

_WORTH_A_THREAD = 24 * BLOCK  # particles for each
_STARTS = FRESH | PICK | INHERIT


def aligned_rows(count: int, length: int) -> Floats:
    """Zeros, with padding. Each row starts a cache line, in another set than its neighbour's."""
    stride = (length + PADDING + 127) // 128 * 128 + 72
    memory = np.zeros(count * stride + 8)
    first = -memory.ctypes.data % 64 // 8
    return memory[first : first + count * stride].reshape(count, stride)


@cache
def _tool_addresses() -> tuple[int, int]:
    # Two short loops overlap their iterations in the processor better than one long one.
    depth = Loop(4 * REGISTER, [(scratch(0), tail_depth(row(0)))])
    normal = Loop(4 * REGISTER, [(row(0), normal_quantile(row(0), scratch(0)))])
    share = cast(slot(1) * weight(row(0) - slot(0)), INTEGER)
    shares = Loop(2 * REGISTER, [(scratch(0, INTEGER), share)])
    return compiled([depth, normal]).body, compiled([shares]).body


def _new_tools(derived: int = 0) -> Floats:
    """Rows: two kernels' addresses, slots, a block's temporary numbers, then room for `derived`."""
    tools = aligned_rows(4 + derived // BLOCK, BLOCK)
    tools[0, :2] = _tool_addresses()
    return tools


# The arguments of `kernels.blocks.run` that say where particles come from.
Source: TypeAlias = tuple[Floats, Floats, Table, int, int, float]
NOWHERE: Source = np.zeros((1, 1)), np.zeros(1), np.zeros(1, np.uint32), 1, 0, 0.0
Verdict: TypeAlias = tuple[float, float]  # the effective size, and the log of the mean weight
_run: Callable[..., Verdict] = blocks.run


@lru_cache(maxsize=256)
def _packer(count: int) -> Any:
    return struct.Struct(f"{count}d").pack_into


class Workspace:
    """A filter's buffers. `most` particles at a time stay in cache on their way through NumPy."""

    def __init__(self, states: int, threads: int = 1) -> None:
        self.most = 12288 if states <= 2 else 6144 if states <= 6 else 4096
        self._states, self.threads, self._sobol = states, threads, sobol_numbers()
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._grow(256, 1024, 1 + 2 * states)

    def _grow(self, numbers: int, derived: int, rows: int) -> None:
        self._length, self._room, self._rows = numbers, derived, rows
        self._numbers, threads = np.zeros(numbers), range(self.threads)
        self._tools = [_new_tools(derived + 2 * self._states**2) for _ in threads]
        self._scratches = [aligned_rows(rows, BLOCK) for _ in threads]
        self.tools, self.scratch = self._tools[0], aligned_rows(0, 0)
        self._views: dict[Any, tuple[list[Floats], ...]] = {}

    @property
    def _pool(self) -> ThreadPoolExecutor:
        """By process, as threads do not survive a fork."""
        if (process := os.getpid()) not in self._pools:
            self._pools[process] = ThreadPoolExecutor(self.threads - 1, "rtpf")
        return self._pools[process]

    def warm_up(self, cloud: Cloud) -> None:
        """Start the threads. It spoils the cloud."""
        if self.threads > 1:
            list(self._pool.map(time.sleep, [0.001] * (self.threads - 1)))
            sums.merge_blocks(cloud.sums, cloud.sums[:0], cloud.features, 1)

    def run(
        self,
        program: Program,
        how: int,
        source: Source,
        cloud: Cloud,
        start: int,
        stop: int,
        span: tuple[int, int],
        seed: int,
        shift: int = 0,
        legs: int = 0,
    ) -> None:
        """Make columns `start` to `stop` of the cloud, as `kernels.blocks.run` describes."""
        numbers = program.numbers
        end = len(numbers)
        if end > self._length or program.derived > self._room or program.scratch_rows > self._rows:
            needs = 2 * end, 2 * program.derived, program.scratch_rows
            self._grow(*map(max, needs, (self._length, self._room, self._rows)))
        _packer(end)(self._numbers, 0, *numbers)
        if program.varied is not cloud.varied:
            cloud.vary(program.varied)
        # The arguments that stay the same however the work is split.
        fixed = (*source, *cloud.target, *span, shift, seed, cloud.key, legs, self._sobol)
        if program.gaps:
            verdict = self._in_pieces(program, how, cloud, start, stop, fixed)
        elif self.threads > 1 and stop - start >= 2 * _WORTH_A_THREAD and how & SUM:
            verdict = self._on_threads(end, how, cloud, start, stop, fixed)
        else:
            room, totals = self._scratches[0], cloud.sums
            verdict = _run(
                self._numbers, 0, end, how, start, stop, room, 0, self.tools, totals, *fixed
            )
        cloud.n, (cloud.ess, cloud.log_mean) = stop, verdict

    def scratch_of(self, program: Program) -> Floats:
        """Where a program that has just run on one block has left its outputs."""
        return self.scratch if program.gaps else self._scratches[0]

    def _in_pieces(
        self, program: Program, how: int, cloud: Cloud, start: int, stop: int, fixed: Any
    ) -> Verdict:
        if not len(self.scratch):
            self.scratch = aligned_rows(self._rows, self.most)
        given = cloud.shared[0].copy() if cloud.linear else None
        for low in range(start, stop, self.most):
            high, begin, now = min(low + self.most, stop), 0, how & ~SUM
            rest = (low, high, self.scratch, 1, self.tools, cloud.sums, *fixed)
            for end, gap, context in program.gaps:
                _run(self._numbers, begin, end, now, *rest)
                begin, now = end, now & ~_STARTS
                if cloud.linear:
                    cloud.shared[0] = cloud.shared[1]
                key = gap, cloud, low, high
                inputs, outputs = self._views.get(key) or self._slice(*key)
                gap.call(context, inputs, outputs)
            if cloud.readings and not cloud.linear:
                last = context[0] is None and context[2] is cloud.readings[-1]
                cloud.note(low, high, outputs if last else [])
            verdict = _run(self._numbers, begin, len(program.numbers), how & ~_STARTS, *rest)
            if cloud.linear:
                cloud.shared[0] = given
        return verdict

    def _slice(self, gap: Gap, cloud: Cloud, low: int, high: int) -> tuple[list[Floats], ...]:
        """A gap's inputs and outputs, which are kept, as slicing costs as much as a kernel."""
        if len(self._views) >= 64:
            self._views.clear()
        arrays = read_only(self.scratch[:, : high - low]), cloud.readable[:, low:high]
        inputs = [arrays[kept][index] for kept, index in gap.inputs]
        views = inputs, [self.scratch[index, : high - low] for index in gap.outputs]
        self._views[gap, cloud, low, high] = views
        return views

    def share(
        self, work: Callable[[int, int, int], None], start: int, stop: int, unit: int
    ) -> None:
        """Have `work(thread, low, high)` cover a range, in whole units from its start."""
        threads = min(self.threads, (stop - start) // _WORTH_A_THREAD)
        if threads < 2:
            return work(0, start, stop)
        cuts = [start + round((stop - start) * i / threads / unit) * unit for i in range(threads)]
        own, *others = enumerate(pairwise([*cuts, stop]))
        futures = [self._pool.submit(work, thread, *ends) for thread, ends in others]
        try:
            work(0, *own[1])
        finally:
            for future in futures:
                future.result()

    def _on_threads(
        self, end: int, how: int, cloud: Cloud, start: int, stop: int, fixed: Any
    ) -> Verdict:
        def run(thread: int, how: int, totals: Floats, low: int, high: int) -> Verdict:
            room, tools = self._scratches[thread], self._tools[thread]
            return _run(self._numbers, 0, end, how, low, high, room, 0, tools, totals, *fixed)

        # Alone until a block is full and the sums have their reference.
        while start % BLOCK or not start or not cloud.sums[sums.FULL, sums.TOTAL]:
            low, start = start, min(start // BLOCK * BLOCK + BLOCK, stop)
            verdict = run(0, how, cloud.sums, low, start)
            if start == stop:
                return verdict
        totals = np.tile(cloud.sums[sums.FULL], (math.ceil((stop - start) / BLOCK), 1))

        def apart(thread: int, low: int, high: int) -> None:
            run(thread, how | APART, totals[(low - start) // BLOCK :], low, high)

        self.share(apart, start, stop, BLOCK)
        return sums.merge_blocks(cloud.sums, totals, cloud.features, stop)
