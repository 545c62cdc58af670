"""A stream of rows, thinned to a bounded number of points without losing its extremes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats, Indices

_LARGEST = 1e100


class Extent(NamedTuple):
    """At most `points`. Once they cover `span` (s), the oldest go, and none is merged further."""

    points: int
    span: float = math.inf


class Of(IntEnum):
    """What a point keeps of the values that it stands for."""

    LOW = 0
    HIGH = 1
    SUM = 2
    COUNT = 3
    LAST = 4


class Curves:
    """A row is a time (s) that never falls, and `size` numbers, with NaN for a missing one.

    `derive` turns a batch of rows, (size, rows) without their times, into the curves by name.
    """

    def __init__(
        self, size: int, derive: Callable[[Floats], Mapping[Hashable, Floats]], extent: Extent
    ) -> None:
        self._derive, self._extent, self._size = derive, extent, size
        self._pack, self._rows = Struct(f"{1 + size}d").pack, list[bytes]()
        self._columns = {name: i for i, name in enumerate(["t", *derive(np.zeros((size, 0)))])}
        self._points, self._width = np.zeros((len(Of), len(self._columns), 0)), 0.0
        self.rows, self._batch = 0, 4 * extent.points

    def add(self, row: Sequence[float]) -> None:
        """Raises `struct.error`."""
        self._rows.append(self._pack(*row))
        self.rows += 1
        if not self.rows % self._batch:
            self._flush()

    def __call__(self, name: Hashable, of: Of = Of.LAST) -> Floats:
        self._flush()
        return np.asarray(self._points[of, self._columns[name]])

    def means(self, name: Hashable) -> Floats:
        counts = self(name, Of.COUNT)
        return self(name, Of.SUM) / np.where(counts, counts, np.nan)

    def count(self, name: Hashable) -> int:
        return int(self(name, Of.COUNT).sum())

    def mean(self, name: Hashable) -> float:
        return float(self(name, Of.SUM).sum()) / (self.count(name) or math.nan)

    def _flush(self) -> None:
        if not self._rows:
            return
        rows, self._rows = np.frombuffer(b"".join(self._rows)).reshape(-1, 1 + self._size).T, []
        with np.errstate(all="ignore"):
            values = np.array([rows[0], *self._derive(rows[1:].copy()).values()])
        values[~(known := np.abs(values) < _LARGEST)] = np.nan
        new = self._merged([values, values, np.where(known, values, 0.0), 1.0 * known, values])
        points, (most, span) = np.concatenate([self._points, new], axis=2), self._extent
        if points.shape[2] > most:
            t = points[Of.LAST, 0]
            self._width = self._width or max((t[-1] - t[0]) / len(t) / 64, 1e-9)
            while len(self._starts(t)) > most and self._width < span / most:
                self._width = min(2 * self._width, span / most)
            points = self._merged(list(points))[..., -most:]
        self._points = points

    def _starts(self, t: Floats) -> Indices:
        return np.flatnonzero(np.diff(t // self._width, prepend=np.nan))

    def _merged(self, kept: list[Floats]) -> Floats:
        """One point for each stretch of time. `kept` is by `Of`, each (columns, points)."""
        if not self._width:
            return np.array(kept)
        starts = self._starts(kept[Of.LAST][0])
        ways = {Of.LOW: np.fmin, Of.HIGH: np.fmax, Of.SUM: np.add, Of.COUNT: np.add}
        merged = [way.reduceat(kept[of], starts, axis=1) for of, way in ways.items()]
        return np.array([*merged, kept[Of.LAST][:, np.append(starts[1:], 0) - 1]])
