"""One vehicle's estimates against the truth."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeAlias, TypeVar

from rtpf.orientation import Names
from rtpf_nodes.wire import Fields

State: TypeAlias = Mapping[str, float]
Key: TypeAlias = tuple[int, float]  # the run, which counts restarts of time, and the stamp
_Truth: TypeAlias = tuple[Key, State, tuple[Key, State] | None]  # with the one before, if near
Kept = TypeVar("Kept")

_WIDEST = 1.001  # s between two truths, for an estimate between them to be scored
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


class _Unmatched(dict[Key, Kept], Generic[Kept]):
    def __init__(self) -> None:
        self._order: list[Key] = []

    def first(self) -> Key:
        return self._order[0]

    def put(self, key: Key, kept: Kept, most: int) -> None:
        if key not in self:
            heapq.heappush(self._order, key)
        self[key] = kept
        while len(self) > most:
            del self[heapq.heappop(self._order)]

    def forget_before(self, key: Key) -> None:
        while self._order and self._order[0] < key:
            del self[heapq.heappop(self._order)]


class Score:
    """Scores each stamp once, by its last estimate, whichever of the two streams is ahead.

    Where the truth has stamps of its own, the first estimate after each is scored against the line
    to the next. `most` is how many of either may wait for the other. `angles` names states that
    wrap. An orientation is scored by its error angles, if the truth has it in either form.
    `tell` is given each estimate that is scored, and its error, in place of `squares`.
    """

    def __init__(
        self,
        angles: Collection[str],
        orientations: Collection[Names] = (),
        tell: Callable[[Fields, State], None] | None = None,
    ) -> None:
        self.error: dict[str, float] = {}
        self._angles, self._orientations, self._squares = angles, orientations, Squares()
        self._estimates, self._truths = _Unmatched[Fields](), _Unmatched[_Truth]()
        self._tell, self._untold = tell, Fields()
        self._last: tuple[Key, State] | None = None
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

    def flush(self) -> None:
        """Tell of the latest score, which otherwise waits for more estimates with its stamp."""
        if self._tell and self._untold:
            self._tell(self._untold, self.error)
            self._untold = {}

    def estimate(self, estimate: Fields, most: int) -> None:
        t, (run, before) = estimate["t"], self._key
        run = min(run + (t < before), self._run + 1)
        # Only one of the streams may have shown a restart. Then the runs must be lined up again.
        behind = t > self._ends.get(run, math.inf) and (run, t) not in self._truths
        self._astray = self._astray + 1 if behind or run > self._run else 0
        if self._astray > (_WITNESSES if behind else _PATIENCE):
            run, self._astray = run + (1 if behind else -1), 0
            self._estimates = _Unmatched()
        self._key = run, t
        self._truths.forget_before(self._key)
        self._estimates.put(self._key, estimate, most if self._last else max(most // 100, 20))
        if self._truths:
            self._match(self._truths[self._truths.first()])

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
            last, key = self._last, (self._run, stamp)
            near = last and last[0] < key and last[0] >= (self._run, stamp - _WIDEST)
            self._truths.put(key, truth := (key, each, last if near else None), most)
            self._last = key, each
            self._match(truth)
        self._fallen.clear()

    def _match(self, truth: _Truth) -> None:
        estimates, (key, state, before) = self._estimates, truth
        if key in estimates:
            self._score(key, self._error(estimates[key]["state"], state))
        elif before and estimates:
            estimates.forget_before(before[0])
            own = estimates.first() if estimates else key
            unused = not self._scored or self._scored < before[0] or self._scored == own
            if unused and before[0] < own < key:
                share = (own[1] - before[0][1]) / (key[1] - before[0][1])
                early, late = (self._error(estimates[own]["state"], s) for s in (before[1], state))
                self._score(
                    own, {n: x + share * (late[n] - x) for n, x in early.items() if n in late}
                )

    def _error(self, estimate: State, truth: State) -> dict[str, float]:
        error = {name: estimate[name] - truth[name] for name in truth}
        for name in self._angles:
            if name in truth:
                error[name] = math.remainder(error[name], math.tau)
        for each in self._orientations:
            error |= {name: float(x) for name, x in each.errors(estimate, truth).items()}
        return error

    def _score(self, key: Key, error: dict[str, float]) -> None:
        if not error:
            return
        if key != self._scored and self._tell:
            self.flush()
        elif key != self._scored:
            self._squares.add(self.error)
        self._scored, self.error, self._untold = key, error, self._estimates[key]
        self._estimates.forget_before(key)
