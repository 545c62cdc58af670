"""A stream of rows, thinned to a bounded number of points without losing its extremes."""

import math
from collections.abc import Callable, Hashable, Mapping
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtpf.arrays import Floats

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
        self._points, self._width = np.zeros((0, len(Of), len(self._columns))), 0.0
        self.rows = 0

    def add(self, *row: float) -> None:
        """Raises `struct.error`."""
        self._rows.append(self._pack(*row))
        self.rows += 1
        if len(self._rows) > 2 * self._extent.points:
            self._flush()

    def __call__(self, name: Hashable, of: Of = Of.LAST) -> Floats:
        self._flush()
        return self._points[:, of, self._columns[name]]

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
            values = np.stack([rows[0], *self._derive(rows[1:]).values()], axis=1)
        values[~(known := np.abs(values) < _LARGEST)] = np.nan
        new = np.stack([values, values, np.where(known, values, 0.0), known, values], axis=1)
        points = np.concatenate([self._points, new[known[:, 0]]])
        (most, span), t = self._extent, points[:, Of.LAST, 0]
        if len(points) > most:
            self._width = self._width or max((t[-1] - t[0]) / len(t) / 64, 1e-9)
            while len(starts := _starts(t, self._width)) > most and self._width < span / most:
                self._width = min(2 * self._width, span / most)
            points = _merged(points, starts)[-most:]
        self._points = points


def _starts(t: Floats, width: float) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(t // width, prepend=np.nan))


def _merged(points: Floats, starts: NDArray[np.intp]) -> Floats:
    ways = {Of.LOW: np.fmin, Of.HIGH: np.fmax, Of.SUM: np.add, Of.COUNT: np.add}
    merged = [way.reduceat(points[:, of], starts) for of, way in ways.items()]
    return np.stack([*merged, points[np.append(starts[1:], 0) - 1, Of.LAST]], axis=1)
