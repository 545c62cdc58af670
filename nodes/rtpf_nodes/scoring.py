"""One vehicle's estimates against the truth that has their stamps."""

import heapq
import math
from collections import deque
from collections.abc import Collection, Mapping
from typing import TypeAlias

from rtpf.orientation import Names

State: TypeAlias = Mapping[str, float]
Key: TypeAlias = tuple[int, float]  # the run, which counts restarts of time, and the stamp

_WITNESSES = 3  # truths in a row that must lie in the past before time has restarted
_PATIENCE = 200  # estimates in a run that the truth has not begun, before it is taken to have none


class Squares:
    """Sums of squared errors, by state."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}

    def add(self, error: State) -> None:
        for name, value in error.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value**2, count + 1

    def merge(self, other: "Squares") -> None:
        for name, (more, added) in other._sums.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + more, count + added

    def rmse(self) -> dict[str, float]:
        return {name: (total / count) ** 0.5 for name, (total, count) in self._sums.items()}


class _Unmatched(dict[Key, State]):
    def __init__(self) -> None:
        self._order: list[Key] = []

    def put(self, key: Key, state: State, most: int) -> None:
        if key not in self:
            heapq.heappush(self._order, key)
        self[key] = state
        while len(self) > most:
            del self[heapq.heappop(self._order)]

    def forget_before(self, key: Key) -> None:
        while self._order and self._order[0] < key:
            del self[heapq.heappop(self._order)]


class Score:
    """Scores each stamp once, by its last estimate, whichever of the two streams is ahead.

    `most` is how many of either may wait for the other. `angles` names states that wrap.
    An orientation is scored by its error angles, if the truth has it in either form.
    """

    def __init__(self, angles: Collection[str], orientations: Collection[Names] = ()) -> None:
        self.error: dict[str, float] = {}
        self._angles, self._orientations, self._squares = angles, orientations, Squares()
        self._estimates, self._truths = _Unmatched(), _Unmatched()
        self._key: Key = (0, -math.inf)
        self._scored: Key | None = None
        self._run = self._astray = 0
        self._recent = deque([-math.inf] * 2, maxlen=2)  # two, so that one wild stamp is no level
        self._ends: dict[int, float] = {}
        self._fallen: list[tuple[float, State]] = []

    def squares(self) -> Squares:
        squares = Squares()
        squares.merge(self._squares)
        squares.add(self.error)
        return squares

    def estimate(self, t: float, state: State, most: int) -> None:
        run, before = self._key
        run = min(run + (t < before), self._run + 1)
        # Only one of the streams may have shown a restart. Then the runs must be lined up again.
        behind = t > self._ends.get(run, math.inf) and (run, t) not in self._truths
        self._astray = self._astray + 1 if behind or run > self._run else 0
        if self._astray > (_WITNESSES if behind else _PATIENCE):
            run, self._astray = run + (1 if behind else -1), 0
            self._estimates = _Unmatched()
        self._key = run, t
        self._truths.forget_before(self._key)
        self._estimates.put(self._key, state, most if self._scored else max(most // 100, 20))
        self._match(self._key)

    def truth(self, t: float, state: State, most: int) -> None:
        self._fallen.append((t, state))
        if t < (level := min(self._recent)):
            if len(self._fallen) < _WITNESSES:
                return
            self._ends[self._run] = level
            self._ends.pop(self._run - 1000, None)
            self._run += 1
            self._recent.append(t)
        self._recent.append(t)
        for stamp, each in self._fallen:
            self._truths.put((self._run, stamp), each, most)
            self._match((self._run, stamp))
        self._fallen.clear()

    def _match(self, key: Key) -> None:
        estimate, truth = self._estimates.get(key), self._truths.get(key)
        if estimate is None or not truth:
            return
        if key != self._scored:
            self._squares.add(self.error)
        self._scored, self.error = key, {name: estimate[name] - truth[name] for name in truth}
        for name in self._angles:
            if name in truth:
                self.error[name] = math.remainder(self.error[name], math.tau)
        for each in self._orientations:
            self.error |= {name: float(x) for name, x in each.errors(estimate, truth).items()}
        self._estimates.forget_before(key)
