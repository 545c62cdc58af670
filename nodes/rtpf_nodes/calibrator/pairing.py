"""Matching a sensor's readings with a reference that has its own times."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf_nodes.wire import Fields

MOST_WAITING = 20_000  # of readings, and of the reference's samples
_SIDE = 3  # samples on each side of a reading that are interpolated
_BEHIND = 256  # samples that are kept from before the latest reading, for late ones
_NEAR = 8  # intervals on each side that show the reference's rate
_LEAP = 10.0  # times any other step nearby: the vehicle was put somewhere else


class _Sample(NamedTuple):
    t: float
    values: list[float]


class Waiting(NamedTuple):
    t: float
    fields: Fields


class Match(NamedTuple):
    """The reference at a reading's time.

    `coarse` is interpolated at a lower order than `values`. `scatter` is one draw of the size of
    the reference's noise and of what it does between samples, an error that about `sharers`
    readings have in common. One reading, at most, is `alone` in using a sample.
    """

    values: Floats
    coarse: Floats
    scatter: Floats | None
    sharers: float
    alone: bool


def is_gap(interval: float, others: Sequence[float]) -> bool:
    """Whether a stream with the `others` as its usual intervals has lost several samples."""
    return bool(others) and interval > 3.5 * sorted(others)[(2 * len(others) - 1) // 3]


class Pairing:
    """Readings wait here until the reference has passed their time; either may come first.

    `angles` says which values wrap. An `exact` reference has no noise at its own times.
    """

    def __init__(self, angles: Sequence[bool], exact: bool) -> None:
        self._angles, self._exact = list(angles), exact
        self._samples: deque[_Sample] = deque(maxlen=MOST_WAITING)
        self._waiting: deque[Waiting] = deque()
        self._times: deque[float] = deque(maxlen=17)  # of the latest readings matched
        self._claimed = -math.inf  # the time of the last sample that a reading had alone

    def __len__(self) -> int:
        return len(self._waiting)

    def add_sample(self, t: float, values: Sequence[float | None]) -> None:
        samples = self._samples
        sample = _Sample(t, [math.nan if each is None else each for each in values])
        if not samples or t > samples[-1].t:
            samples.append(sample)
        elif samples[index := self._index(t)].t == t:
            samples[index] = sample
        elif len(samples) < MOST_WAITING:
            samples.insert(index, sample)
        elif index:
            samples.popleft()
            samples.insert(index - 1, sample)

    def add_reading(self, t: float, fields: Fields) -> None:
        bisect.insort(self._waiting, Waiting(t, fields), key=lambda each: each.t)

    def ready(self, hurry: bool) -> Iterator[tuple[Waiting, Match | None]]:
        """Each reading that need wait no longer. In a `hurry`, one later sample will do."""
        samples, waiting = self._samples, self._waiting
        while waiting:
            t, full = waiting[0].t, len(waiting) > MOST_WAITING
            if not full and (not samples or t > samples[-1].t):
                return
            index = self._index(t)
            later = len(samples) - index
            if later and samples[index].t == t and self._is_own(index, hurry or full):
                values = np.array(samples[index].values)
                match: Match | None = Match(values, values, None, 1.0, self._claim(t, t))
            elif full or later >= _SIDE or (hurry and len(samples) > 2):
                match = self._interpolated(t, index) if later else None
            else:
                return
            self._times.append(t)
            for _ in range(index - _BEHIND):
                samples.popleft()
            yield waiting.popleft(), match

    def _index(self, t: float) -> int:
        return bisect.bisect_left(self._samples, t, key=lambda sample: sample.t)

    def _is_own(self, index: int, hurry: bool) -> bool:
        """Whether a sample with a reading's own stamp is exact, and serves no other readings."""
        samples = self._samples
        if not self._exact:
            return False
        if self._times:
            before = self._times[-1]
            return index == 0 or not samples[index - 1].t < before < samples[index].t
        if len(self._waiting) > 1 and index + 1 < len(samples):
            return not samples[index].t < self._waiting[1].t < samples[index + 1].t
        return hurry

    def _claim(self, first: float, last: float) -> bool:
        free = first > self._claimed
        self._claimed = last if free else self._claimed
        return free

    def _interpolated(self, t: float, index: int) -> Match | None:
        samples, start = self._samples, max(index - 1 - _NEAR, 0)
        near = [samples[k] for k in range(start, min(index + 1 + _NEAR, len(samples)))]
        right = index - start
        if leap := self._leap(near):
            if leap == right and near[right].t != t:
                return None
            near, right = (near[:leap], right) if leap > right else (near[leap:], right - leap)
        intervals = [b.t - a.t for a, b in itertools.pairwise(near)]
        if near[right].t == t and (right == 0 or is_gap(intervals[right - 1], intervals)):
            right += 1
        if not 0 < right < len(near):
            return None
        width = intervals.pop(right - 1)
        if is_gap(width, intervals):
            return None
        left, later = _spaced(near[right - 1 :: -1], width), _spaced(near[right:], width)
        # A lopsided polynomial swings widely.
        sides = itertools.zip_longest(left[: len(later) + 2], later[: len(left) + 2])
        stencil = [sample for pair in sides for sample in pair if sample]
        place = (t - left[0].t) / width
        nodes = (np.array([sample.t for sample in stencil]) - left[0].t) / width
        values, coarse, scatter = self._newton(nodes, np.array([s.values for s in stencil]), place)

        ahead = (each.t for each in itertools.islice(self._waiting, 16))
        times = [*self._times, *ahead]
        spacing = (max(times) - min(times)) / max(len(times) - 1, 1) or width
        inside = sum(left[0].t <= each < later[0].t for each in times)
        nearest = min(place, 1 - place) * width <= 0.55 * spacing
        used = [left[0].t] * (place < 0.8) + [later[0].t] * (place > 0.2)
        alone = nearest and self._claim(used[0], used[-1])
        return Match(values, coarse, scatter, max(1.0, width / spacing, inside), alone)

    def _leap(self, near: Sequence[_Sample]) -> int:
        """The index of the first sample after a repositioning, or 0."""
        if len(near) < _NEAR:
            return 0
        steps = wrapped(np.diff([each.values for each in near], axis=0).T.copy(), self._angles)
        rates = np.abs(steps) / np.diff([each.t for each in near])
        # Both, since a long interval makes a step large and a short one makes a rate high.
        both = np.nan_to_num([np.abs(steps), rates])
        leaps = (both > _LEAP * np.sort(both)[..., -2:-1]).all(axis=0).any(axis=0)
        return int(leaps.argmax()) + 1 if leaps.any() else 0

    def _newton(self, nodes: Floats, rows: Floats, place: float) -> tuple[Floats, Floats, Floats]:
        """The polynomial through all `rows`, one through fewer, and their highest difference."""
        changes = wrapped((rows - rows[0]).T.copy(), self._angles).T
        apart = nodes[:, None] - nodes + np.eye(len(nodes))
        # Column k holds the weights of the divided difference over the first k + 1 nodes.
        weights = np.triu(1 / np.cumprod(apart, axis=1))
        differences = np.array([weights[: k + 1, k] @ changes[: k + 1] for k in range(len(nodes))])
        terms = np.cumprod([1.0, *(place - nodes[:-1])])[:, None] * differences
        known = np.maximum(np.isfinite(differences).sum(axis=0), 2)  # a field may have holes
        sums, columns = rows[0] + np.cumsum(terms, axis=0), np.arange(rows.shape[1])
        scatter = differences[known - 1, columns] / np.linalg.norm(weights, axis=0)[known - 1]
        return sums[known - 1, columns], sums[np.maximum(known - 3, 1), columns], scatter

    def state(self) -> Fields:
        samples, waiting = self._samples, self._waiting
        since = waiting[0].t if waiting else self._times[-1] if self._times else math.inf
        start = max(self._index(since) - 2 * _NEAR, 0)
        return {
            "samples": list(itertools.islice(samples, start, None)),
            "waiting": list(waiting),
            "times": list(self._times),
            "claimed": self._claimed,
        }

    def restore(self, state: Fields) -> None:
        self._samples.extend(_Sample(*each) for each in state["samples"])
        self._waiting.extend(Waiting(*each) for each in state["waiting"])
        self._times.extend(state["times"])
        self._claimed = state["claimed"]


def _spaced(samples: Sequence[_Sample], width: float) -> list[_Sample]:
    """The first few that are about `width` apart: closer ones would amplify noise."""
    kept = [samples[0]]
    for sample in samples[1:]:
        if 0.5 * width <= abs(sample.t - kept[-1].t) <= 4 * width and len(kept) < _SIDE:
            kept.append(sample)
    return kept
