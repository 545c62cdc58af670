"""The kernel that adds up a block of particles, in the layout of `kernels.sums`."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from rtpf.kernels.sums import PEAK, SQUARES, TOTAL, packed, places
from rtpf.routines import Sketch
from rtpf.vector.algebra import dot
from rtpf.vector.elementary import weight
from rtpf.vector.emitter import Loop
from rtpf.vector.machine import REGISTER, Kernel, compiled
from rtpf.vector.values import FLAG, Value, cast, scratch, slot, where

_AT_ONCE = 3 * REGISTER - 2  # sums in one loop: about as many as there are registers for


@cache
def sums_kernel(angles: tuple[bool, ...], linear: tuple[int, ...], varied: bool) -> Kernel:
    """It uses a scratch row for the weights, and two for each angle."""
    sketch, count = Sketch(len(angles), len(linear), varied), len(angles) + sum(angles)
    reference, heavy_first, heavy_second, first, cross, carried, _ = places(count)
    inside, one, u = Value("inside", (), FLAG, uniform=False), cast(1.0), scratch(0)
    highest = Loop(4 * REGISTER, peaks=[(PEAK, where(inside, sketch.log_weight, -math.inf))])
    stores = [(u, where(inside, weight(sketch.log_weight - slot(PEAK)), 0.0))]

    # A particle without weight may have any state, even NaN.
    gaps = [where(u > 0.0, x - slot(reference + i), 0.0) for i, x in enumerate(sketch.states)]
    features: list[Any] = list(gaps)
    turns: list[tuple[Value, Value]] = []
    for index in np.flatnonzero(angles).tolist():
        features[index], versine = scratch(len(turns) + 1), scratch(len(turns) + 2)
        features.append(versine)
        half = np.sin(0.5 * gaps[index])
        turns += [(features[index], 2.0 * half * np.cos(0.5 * gaps[index]))]
        turns += [(versine, 2.0 * half * half)]

    sums = [(TOTAL, u, one), (SQUARES, u, u)]
    for a, feature in enumerate(features):
        share = u * feature
        sums += [(first + a, share, one), (heavy_first + a, share, u)]
        sums += [(heavy_second + a, share, share)]
        sums += [(cross + packed(a, b), share, features[b]) for b in range(a + 1)]
    for i, a in enumerate(linear):
        for j, b in enumerate(linear[: i + 1]):
            entry = cast(dot(sketch.root[i], sketch.root[j]))
            entry = entry if entry.uniform else where(u > 0.0, entry, 0.0)
            sums.append((carried + packed(a, b), u, entry))
    loops = [highest, Loop(2 * REGISTER, stores), Loop(REGISTER, turns)]
    size = math.ceil(len(sums) / math.ceil(len(sums) / _AT_ONCE))
    return compiled(
        loops + [Loop(REGISTER, sums=sums[i : i + size]) for i in range(0, len(sums), size)]
    )
