"""One vehicle's recent messages in time order, with snapshots from which to run them again."""

import bisect
import math
from dataclasses import dataclass
from operator import attrgetter

from rtpf.errors import Refused
from rtpf.snapshot import Snapshot
from rtpf_nodes.wire import Fields

MOST_ENTRIES = 20_000
_SPARSE, _DENSE = 2, 16  # anchors in a window; more while late messages come
_MEMORY = 10  # windows for which a late message is remembered
_time = attrgetter("t")


@dataclass(slots=True, eq=False)
class Entry:
    """A reading or an input, taken at time `t`. Its sensor may have been `off`.

    `anchor` is the filter's state just before it, for some.
    """

    topic: str
    fields: Fields
    t: float
    off: bool = False
    arrived: float = 0.0
    anchor: Snapshot | None = None


class History:
    """`entries` begin with an anchor; `anchor` is for the next. Nothing before `floor` can enter.

    `late` entries wait for a pass through the history. While there is one, `cursor` is the entry
    that it has come to, and `unanswered` are the late ones that it has taken in.
    """

    def __init__(self, window: float, anchor: Snapshot, floor: float = -math.inf) -> None:
        self.window, self.floor, self.latest = window, floor, floor
        self.anchor: Snapshot | None = anchor
        self.entries: list[Entry] = []
        self.late: list[Entry] = []
        self.unanswered: list[Entry] = []
        self.cursor: int | None = None
        self.anchored, self.since, self.last_late = floor, 0, -math.inf

    def check(self, entry: Entry) -> None:
        """Of a late entry. Raises `Refused`."""
        if entry.t < self.floor or len(self.late) + len(self.unanswered) >= MOST_ENTRIES:
            raise Refused("late", f"t = {entry.t} is before what can still be changed")

    def append(self, entry: Entry) -> bool:
        """Returns whether to call `moor` now."""
        if not self.window:
            self.entries.clear()
            self.floor = entry.t
        entry.anchor, self.anchor, self.latest = self.anchor, None, entry.t
        self.entries.append(entry)
        return bool(self.window) and self.cursor is None and not self.late and self.due(entry.t)

    def due(self, t: float) -> bool:
        """Whether an anchor should follow the entry at `t`. Ask once for each."""
        dense = self.latest - self.last_late < _MEMORY * self.window
        self.since += 1
        spacing = self.window / (_DENSE if dense else _SPARSE)
        if t - self.anchored < spacing and self.since < MOST_ENTRIES // _DENSE:
            return False
        self.anchored, self.since = t, 0
        return True

    def moor(self, anchor: Snapshot) -> None:
        """Take the state after the last entry, and forget what no late one can need."""
        self.anchor, entries = anchor, self.entries
        keep = bisect.bisect_left(entries, self.latest - self.window * (1 + 1e-6), key=_time)
        keep = max(keep, len(entries) - MOST_ENTRIES)
        if self.late:
            keep = min(keep, bisect.bisect(entries, self.late[0].t, key=_time))
        if first := self._anchor_before(keep):
            self.floor = entries[first - 1].t
            del entries[:first]

    def defer(self, entry: Entry) -> bool:
        """Take a late entry. Returns whether a pass is under way that has not yet gone by it."""
        self.last_late = self.latest
        place = bisect.bisect(self.entries, entry.t, key=_time)
        if self.cursor is not None and place > self.cursor:
            self.entries.insert(place, entry)
            self.unanswered.append(entry)
            return True
        bisect.insort(self.late, entry, key=_time)
        return False

    def rewind(self) -> Snapshot:
        """Begin a pass that takes in the late entries. Returns the state that it starts from."""
        entries = self.entries
        self.cursor = first = self._anchor_before(bisect.bisect(entries, self.late[0].t, key=_time))
        anchor, entries[first].anchor = entries[first].anchor, None
        entries[first:] = sorted(entries[first:] + self.late, key=_time)
        entries[first].anchor = anchor
        self.unanswered, self.late = self.late, []
        self.anchored, self.since = entries[first - 1].t if first else self.floor, 0
        assert anchor
        return anchor

    def _anchor_before(self, place: int) -> int:
        while not self.entries[place].anchor:
            place -= 1
        return place

    def keep_one_anchor(self) -> Snapshot | None:
        """Drop all but the first, which is returned."""
        if not self.entries:
            return self.anchor
        self.anchor = None
        for entry in self.entries[1:]:
            entry.anchor = None
        return self.entries[0].anchor

    def state(self) -> Fields:
        """Without its anchors, and between passes."""
        entries = [[each.topic, each.fields, each.t, each.off] for each in self.entries]
        times = [self.floor, self.latest, self.anchored, self.last_late]
        return {"entries": entries, "times": times, "since": self.since}

    def restore(self, state: Fields) -> None:
        self.floor, self.latest, self.anchored, self.last_late = map(float, state["times"])
        self.entries, self.since = [Entry(*each) for each in state["entries"]], int(state["since"])
        if self.entries:
            self.entries[0].anchor, self.anchor = self.anchor, None
