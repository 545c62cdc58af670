"""The stretches of a recording in which a sensor was held still."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtpf.arrays import Floats, Indices
from rtpf.instruments.rows import extent, runs
from rtpf.instruments.solution import assess, inliers

_UP = ("p", "up", "pos", "plus", "positive", "+")
_DOWN = ("a", "n", "m", "down", "neg", "minus", "negative", "-")
_TURN = ("rot", "turn", "rotation")


class Pose(NamedTuple):
    """The mean of some rows, the variance of its error on each axis, and the rows' noise."""

    mean: Floats
    variance: Floats
    noise: float
    used: int
    outliers: int


def average(rows: Floats) -> Pose:
    centred = rows - np.median(rows, axis=0)
    distance = np.linalg.norm(centred, axis=1)
    # One count of a coarse sensor is noise, though most rows are equal.
    good = inliers(distance, np.abs(rows).max()) | (distance <= 2 * _step(rows))
    mean, count = rows[good].mean(axis=0), int(good.sum())
    ones, residuals = np.ones((count, 1)), (rows[good] - mean).T
    errors = [assess(np.zeros(1), ones, each, unknown=0.0) for each in residuals]
    variance = np.array([each.cov[0, 0] for each in errors])
    return Pose(mean, variance, max(each.noise for each in errors), count, len(rows) - count)


def tally(poses: Sequence[Pose]) -> dict[str, Any]:
    """The fields of a `Solution` that describe the rows behind some poses."""
    return {
        "noise": float(np.median([pose.noise for pose in poses])),
        "used": sum(pose.used for pose in poses),
        "outliers": sum(pose.outliers for pose in poses),
    }


def face(label: str) -> Floats:
    """The axis that a label such as x_p, x_a, +x, -X or x_up points upwards; else zeros."""
    axis, words = _words(label)
    known = len(words) == 1 and words[0] in _UP + _DOWN
    return axis * (known and (1 if words[0] in _UP else -1))


def turn(label: str) -> Floats:
    """The axis of a turn labelled such as x_rot, or -x_rot for the other way; else zeros."""
    axis, words = _words(label)
    known = any(word in _TURN for word in words)
    return axis * (known and (-1 if any(word in _DOWN for word in words) else 1))


def labelled(labels: NDArray[Any], meaning: Callable[[str], Floats]) -> Floats:
    """The vector (n, 3) that `meaning` gives each row's label."""
    edges = runs(labels)
    names, which = np.unique(labels[edges[:-1]], return_inverse=True)
    return np.repeat(np.array([meaning(name) for name in names])[which], np.diff(edges), axis=0)


def _words(label: str) -> tuple[Floats, list[str]]:
    text = re.sub(r"(?<=[a-z])-(?=[a-z])", "_", label.lower())
    words = re.findall(r"[a-z]+|[+-]", re.sub(r"\b([xyz])(?=[a-z])", r"\1_", text))
    axis = np.array([name in words for name in "xyz"], float)
    return axis * (axis.sum() == 1), [word for word in words if word not in ("x", "y", "z")]


def still_stretches(points: Floats) -> list[Indices]:
    """The rows of each stretch in which `points` (n, 3) vary no more than their noise.

    Stillness is judged against the recording's quietest parts, so it needs no unit and no clock.
    """
    edges = runs(points)
    repeats = int(np.median(np.diff(edges))) if len(edges) > 200 else 1
    width = int(np.clip(len(points) // 60, 2, 20 * min(repeats, 20)))
    count, reach = len(points) // width, extent(points)[1]
    if count < 3:
        return []
    blocks = points[: count * width].reshape(count, width, 3)
    centres = np.median(blocks, axis=1)
    # The upper quartile, so that a spike does not break a stretch.
    scatter = np.quantile(np.linalg.norm(blocks - centres[:, None], axis=2), 0.75, axis=1)
    limit = max(2.5 * float(np.quantile(scatter, 0.1)), min(1.5 * _step(points), 0.05 * reach))
    limit += 1e-3 * reach
    stretches: list[list[int]] = []
    anchor = centres[0]
    for block in np.flatnonzero(scatter <= limit).tolist():
        same = stretches and np.sum((centres[block] - anchor) ** 2) <= limit**2
        if not same or block > stretches[-1][-1] + 3:
            stretches.append([])
            anchor = centres[block]
        stretches[-1].append(block)
        anchor = anchor + (centres[block] - anchor) / len(stretches[-1])
    # A slow turn falls into pieces that are much shorter than the poses.
    longest = sorted(map(len, stretches))[-6:]
    least = max(2.0, longest[0] / 5) if longest else 0.0
    # The motion before and after reaches into the first and last block.
    kept = [each[1:-1] if len(each) > 3 else each for each in stretches if len(each) >= least]
    return [(width * np.array(each)[:, None] + np.arange(width)).ravel() for each in kept]


def _step(points: Floats) -> float:
    """The sensor's resolution if its noise shows it, as a change that is often undone; else 0."""
    changes = np.abs(np.diff(points[:100_000], axis=0))
    smallest = changes[changes > 0].min(initial=np.inf)
    often = np.sum(np.abs(changes - smallest) < 0.01 * smallest) if changes.any() else 0
    return float(smallest) if often >= 6 else 0.0
