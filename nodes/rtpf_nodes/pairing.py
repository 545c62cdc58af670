"""Matching readings with the truth at their own time."""

import bisect
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rtpf import Model
from rtpf.cloud import wrapped
from rtpf.fields import optional, required
from rtpf_nodes.wire import Fields

MOST_WAITING = 10_000  # of readings, and of truths
LONGEST_GAP = 1.0  # s between two truths that may be interpolated


class Waiting(NamedTuple):
    t: float
    sensor: str
    fields: Fields
    inputs: dict[str, float]


class Pairing:
    """Readings wait here until a truth at or after their time has come; either may come first."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._truths: deque[tuple[float, Any]] = deque(maxlen=MOST_WAITING)
        self.waiting: deque[Waiting] = deque()

    def add_truth(self, fields: Fields) -> None:
        t = required(fields, "t")
        state = np.array([optional(fields, name) for name in self._model.names], dtype=float)
        # Later truths give way, so that one wild stamp does not block the rest.
        while self._truths and self._truths[-1][0] >= t:
            self._truths.pop()
        self._truths.append((t, state))

    def ready(self) -> Iterator[tuple[Waiting, Fields | None]]:
        """Each reading that need wait no longer, with the true state or None."""
        truths, waiting = self._truths, self.waiting
        while waiting:
            first = waiting[0]
            overtaken = len(waiting) > MOST_WAITING or first.t > waiting[-1].t + LONGEST_GAP
            if not (overtaken or (truths and first.t <= truths[-1][0])):
                return
            yield waiting.popleft(), self._state_at(first.t)

    def _state_at(self, t: float) -> Fields | None:
        truths = self._truths
        index = bisect.bisect_left(truths, t, key=lambda truth: truth[0])
        if index == len(truths):
            return None
        end, state = truths[index]
        if end > t:
            start, before = truths[index - 1]
            if index == 0 or end - start > LONGEST_GAP * (1 + 1e-6):
                return None
            change = wrapped(state - before, self._model.angles)
            state = before + change * (t - start) / (end - start)
        return {k: v for k, v in zip(self._model.names, state.tolist(), strict=True) if v == v}
