"""Counting the cells of a grid that a cloud's particles occupy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels.cells import occupy, room


class Cells:
    """Over the states in `rows`, with so many `widths`, for up to `capacity` particles."""

    def __init__(self, rows: Sequence[int], widths: Floats, angles: Flags, capacity: int) -> None:
        self.grid = np.column_stack([rows, 1 / widths, angles[list(rows)]])
        self._slots, self._marks = np.zeros(room(capacity), np.int64), np.zeros(capacity, np.int64)
        self._count = 0

    def count(self, particles: Floats, start: int, stop: int) -> int:
        """Those of the first `stop` particles, of which `start` were counted by the last call."""
        self._count = occupy(
            particles, start, stop, self.grid, self._slots, self._marks, self._count
        )
        return self._count
