"""Telling a wild stamp from a real gap, and a stale message from a restart of time.

Each pair looks alike at first, so such a message is held until those after it decide.
"""

import math
from typing import Generic, NamedTuple, TypeVar

from rtpf.errors import Refused
from rtpf_nodes.wire import Fields

Item = TypeVar("Item")

_REACH, _GAPS = 1.0, 10  # a step forward is ordinary up to so many seconds, or recent gaps
_LONE_REACH, _LONE_GAPS = 600.0, 1000  # likewise, for one that nothing follows
_STUMBLE = 10.0  # s; time that goes back by less, and not to where it began, will soon catch up
_WITNESSES = 3
_MIDWAY_WITNESSES = 10  # for time that goes back, but not to where it began
_MOST_HELD = 200
_STRAGGLERS = 100  # in a row, after which it is we who are ahead


class Ruling(NamedTuple, Generic[Item]):
    """What to refuse, and what to take in this order: after a `restart`, if there is one."""

    refused: list[tuple[Item, Refused]]
    taken: list[Item]
    restart: bool = False


class Jumps(Generic[Item]):
    """A message may be `window` seconds late. Tell `note` of each one that was used."""

    def __init__(self, window: float) -> None:
        self._window = window * (1 + 1e-9)
        self.held: list[tuple[float, Item]] = []
        self._restart()

    def _restart(self) -> None:
        self._first = self.latest = math.nan
        self.gap, self._stragglers = 0.0, 0
        self._newest: dict[str, float] = {}

    def ordinary(self, t: float) -> bool:
        """A quick test: if it fails, ask `rule`."""
        return -self._window <= t - self.latest <= _REACH and not self.held

    def note(self, topic: str, t: float) -> None:
        if not t <= self._newest.get(topic, math.nan):
            self._newest[topic] = t
        if t > self.latest:
            # One long gap does not make a stream sparse.
            step = min(t - self.latest, max(_GAPS * self.gap, 1.0) if self.gap else math.inf)
            self.gap, self.latest = max(0.9 * self.gap, step), t
        elif self.latest != self.latest:
            self._first = self.latest = t
        self._stragglers = 0

    def rule(self, topic: str, t: float, item: Item) -> Ruling[Item]:
        """If `item` is in neither list, it is held."""
        step, reach = t - self.latest, max(_REACH, self._window, _GAPS * self.gap)
        if not (step < -self._window or step > reach):
            return Ruling(self._drop() if step > 0 else [], [item])
        if self._follows_held(t, reach):
            refused = []
        elif step < 0 and self._straggles(topic, t, reach):
            return Ruling([(item, self._refusal(t))], [])
        else:
            refused = self._drop()
        self.held.append((t, item))
        needed = _MIDWAY_WITNESSES if self._midway(self.held[0][0]) else _WITNESSES
        if len({stamp for stamp, _ in self.held}) < needed and len(self.held) < _MOST_HELD:
            return Ruling(refused, [])
        if step < 0:
            self._restart()
        return Ruling(refused, self._release(), step < 0)

    def settle(self, final: bool) -> Ruling[Item]:
        """No witness has come for a while, or none will if this is `final`."""
        step = self.held[-1][0] - self.latest if self.held else 0.0
        if 0 < step <= (max(_LONE_REACH, _LONE_GAPS * self.gap) if self.gap else math.inf):
            return Ruling([], self._release())
        return Ruling(self._drop() if final or step < 0 else [], [])

    def _midway(self, t: float) -> bool:
        return self._first + 0.1 * (self.latest - self._first) < t < self.latest

    def _follows_held(self, t: float, reach: float) -> bool:
        if not self.held:
            return False
        start, last = self.held[0][0], self.held[-1][0]
        if start > self.latest:  # the stream may just have become sparse
            reach = max(reach, _GAPS * (start - self.latest))
        return (t > self.latest) == (start > self.latest) and -self._window <= t - last <= max(
            reach, _STUMBLE
        )

    def _straggles(self, topic: str, t: float, reach: float) -> bool:
        """Whether it is just late: a little, or like a slow link's, which keep their own order."""
        if self.latest - t <= max(reach, _STUMBLE) and self._midway(t):
            return True
        self._stragglers += self.latest - t > reach
        in_order = t >= self._newest.get(topic, self._first) - self._window
        return in_order and self._stragglers < _STRAGGLERS

    def _release(self) -> list[Item]:
        held, self.held = self.held, []
        return [item for _, item in held]

    def _drop(self) -> list[tuple[Item, Refused]]:
        held, self.held = self.held, []
        return [(item, self._refusal(t)) for t, item in held]

    def _refusal(self, t: float) -> Refused:
        if t > self.latest:
            return Refused("gap", f"t = {t} jumps from {self.latest}, and nothing confirmed that")
        window = f"{self._window:.6g} s"
        return Refused("late", f"t = {t} is over {window} before the latest, at {self.latest}")

    def state(self) -> Fields:
        """Without what is held."""
        times = [self._first, self.latest, self.gap]
        return {"times": times, "stragglers": self._stragglers, "newest": dict(self._newest)}

    def restore(self, state: Fields) -> None:
        self._first, self.latest, self.gap = map(float, state["times"])
        self._stragglers = int(state["stragglers"])
        self._newest = {topic: float(t) for topic, t in state["newest"].items()}
