"""A recursion's state as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.information import Information
from rtpf.calibration.weighting import finite


def saved(known: Information, joint: int) -> dict[str, Any]:
    known.level()
    return {
        "origin": known.origin.tolist(),
        "prior": known.prior.tolist(),
        "total": known.total.tolist(),
        "readings": known.readings.tolist(),
        "excess": None if known.excess is None else known.excess.tolist(),
        "count": known.count,
        "error": known.error,
        "estimated": known.estimated,
        "joint": joint,
    }


def restored(state: Mapping[str, Any], size: int) -> tuple[Information, int]:
    def entry(name: str, *shape: int) -> Floats:
        array = finite(state[name], f"the saved {name!r}").copy()
        if array.shape != shape or (np.abs(array) > 1e150).any():
            raise ValueError(f"the saved {name!r} does not fit {size} parameters")
        return array

    try:
        origin, rows = entry("origin", size), len(state["prior"])
        known = Information(origin, entry("prior", rows, size) if rows else np.empty((0, size)))
        known.total, known.readings = (entry(k, size + 1, size + 1) for k in ("total", "readings"))
        known.excess = None if state["excess"] is None else entry("excess", size, size)
        known.count, known.error, joint = (float(entry(k)) for k in ("count", "error", "joint"))
        known.estimated = state["estimated"]
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"the saved state is incomplete: {error}") from None
    sound = (
        isinstance(known.estimated, bool)
        and min(known.count, known.error, joint) >= 0
        and not np.tril([known.total, known.readings], -1).any()
        and rows <= size
        and (rows < size or known.total.diagonal()[:-1].all())
    )
    if not sound:
        raise ValueError("the saved state is damaged")
    return known, int(joint)
