"""Choosing rows of a recording."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtpf.arrays import Flags, Floats, Indices


def runs(values: NDArray[Any]) -> Indices:
    """The edges of the stretches of equal rows, from 0 to the number of rows."""
    changed = values[1:] != values[:-1]
    starts = np.flatnonzero(changed if changed.ndim == 1 else changed.any(axis=1)) + 1
    return np.concatenate([[0], starts, [len(values)]]).astype(np.int64)


def cells(points: Floats, size: Floats | float) -> Indices:
    """Number the cells of a grid that hold `points` (n, d), and give each point's number."""
    steps = np.floor((points - points[0]) / np.where(np.asarray(size) > 0, size, 1.0))
    keys = np.clip(steps, -500, 500) @ 1001.0 ** np.arange(points.shape[1])
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _capped(cell: Indices, cap: float) -> Indices:
    """The rows, in order, that leave at most `cap` in a cell, evenly spaced through its time."""
    counts, order = np.bincount(cell), np.argsort(cell, kind="stable")
    rank = np.arange(len(cell)) - np.repeat(np.cumsum(counts) - counts, counts)
    share = np.repeat(np.minimum(cap / counts, 1.0), counts)
    return np.sort(order[np.floor((rank + 1) * share + 1e-9) > np.floor(rank * share + 1e-9)])


def strided(count: int, room: int) -> Indices:
    return np.linspace(0, count - 1, min(count, room)).round().astype(np.int64)


def evenly(cell: Indices, room: int) -> Indices:
    """At most `room` rows, in order, taken from the most crowded cells."""
    counts = np.bincount(cell)
    filled = np.cumsum(np.cumsum(np.bincount(counts)[::-1])[::-1][1:])  # under each cap from 1
    rows = _capped(cell, int(np.searchsorted(filled, room)) + 1)
    return rows[strided(len(rows), room)]


def extent(points: Floats) -> tuple[Floats, float]:
    """Each point's distance from the median, and how far they reach but for lone spikes."""
    from scipy.ndimage import median_filter

    distance = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    lasting = median_filter(distance, min(21, len(points) // 2 | 1), mode="mirror")
    return distance, float(np.quantile(lasting, 0.995))


def representative(points: Floats, room: int) -> tuple[Floats, int]:
    """The points without repeats, wild rows and most of each long rest; and how many were wild."""
    points = points[runs(points)[:-1]]
    distance, reach = extent(points)
    near = ((distance <= 2.5 * reach) & ~_saturated(points)) | (len(points) < 30)
    near |= not near.any()
    points = points[near]
    # By the cell of the row before, so that a point's own noise has no say in whether it is used.
    cell = np.roll(cells(points, reach / 8), 1)
    points = points[_capped(cell, max(10.0, 2 * float(np.quantile(np.bincount(cell), 0.9))))]
    return points[strided(len(points), room)], int(np.sum(~near))


def _saturated(points: Floats) -> Flags:
    """The rows in which a column is at the end of its range, where far too many rows are."""
    flags = np.zeros(len(points), bool)
    for column in (*points.T, *-points.T):
        values, counts = np.unique(column, return_counts=True)
        if len(values) > 20 and counts[0] > 3 * counts[1:4].max():
            flags |= column == values[0]
    return flags


def deviation(residuals: Floats) -> float:
    """The standard deviation of Gaussian residuals about zero, whatever a minority is."""
    return 1.4826 * float(np.median(np.abs(residuals)))
