"""One vehicle's messages in the order of their times, each once."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from rtpf.errors import Refused
from rtpf.fields import required
from rtpf_nodes.calibrator.pairing import MOST_WAITING
from rtpf_nodes.jumps import Jumps, Ruling
from rtpf_nodes.recent import Recent
from rtpf_nodes.wire import Fields


class Entry(NamedTuple):
    """`t` is when it was measured. It is `broken` if its topic lacks messages just before it."""

    t: float
    order: int
    topic: str
    fields: Fields
    seq: int | None
    broken: bool


class _Stream:
    """A topic has its own clock, since a reference may lag by any time."""

    def __init__(self, window: float) -> None:
        self.jumps, self.seen = Jumps[Entry](window), Recent(window)
        self.seq: int | None = None
        self.shed = False


class Ordering:
    """Holds each message until one comes that is `window` (s) later, and then gives it to `use`.

    Stamps are `delays` (s, by sensor) later than the measuring. `restart` is called between the
    messages of two runs of time, and `refuse` for each message that is dropped.
    """

    def __init__(
        self,
        window: float,
        delays: Mapping[str, float],
        use: Callable[[Entry], None],
        restart: Callable[[], None],
        refuse: Callable[[Entry, Refused], None],
    ) -> None:
        self._window, self._delays = window + max(delays.values(), default=0.0), delays
        self._use, self._restart, self._refuse = use, restart, refuse
        self._streams: dict[str, _Stream] = {}
        self._heap: list[Entry] = []
        self._latest, self._count = -math.inf, 0
        self._heard: set[str] = set()  # the topics that have had a message since the last restart

    def __len__(self) -> int:
        return len(self._heap) + sum(len(each.jumps.held) for each in self._streams.values())

    def _stream(self, topic: str) -> _Stream:
        if topic not in self._streams:
            self._streams[topic] = _Stream(self._window)
        return self._streams[topic]

    def shed(self, topic: str) -> None:
        self._stream(topic).shed = True

    def offer(self, topic: str, fields: Fields) -> None:
        """Raises `Refused`."""
        t = required(fields, "t") - self._delays.get(topic.partition("/")[2], 0.0)
        stream, seq = self._stream(topic), fields.get("seq")
        # Other values are of no use, and could not be saved.
        plain: Fields = {
            name: value if isinstance(value, int | float | str | None) else []
            for name, value in fields.items()
            if isinstance(name, str) and name != "seq"
        }
        entry = Entry(t, self._count, topic, plain, seq if type(seq) is int else None, stream.shed)
        self._count, stream.shed = self._count + 1, False
        self._follow(topic, stream.jumps.rule(topic, t, entry))
        self._release(self._latest - self._window)

    def flush(self, final: bool) -> None:
        """Stop waiting for late messages. If `final`, also for the witnesses of a jump."""
        for topic, stream in self._streams.items():
            self._follow(topic, stream.jumps.settle(final))
        self._release(math.inf)

    def discard(self) -> int:
        """Drop the messages that wait for late ones, and say how many."""
        dropped, self._heap = self._heap, []
        for entry in dropped:
            self.shed(entry.topic)
        return len(dropped)

    def _follow(self, topic: str, ruling: Ruling[Entry]) -> None:
        stream = self._streams[topic]
        for entry, error in ruling.refused:
            self._refuse(entry, error)
        if ruling.restart:
            # The other topics will show the same restart, and must not undo what follows it.
            if topic in self._heard:
                self._release(math.inf)
                self._restart()
                self._latest, self._heard = -math.inf, set()
            stream.seen.times.clear()
            stream.seq = None
        for entry in ruling.taken:
            stream.jumps.note(topic, entry.t)
            if stream.seen.add(hash(repr(entry.fields)), entry.t):
                self._heard.add(topic)
                self._latest = max(self._latest, entry.t)
                heapq.heappush(self._heap, entry)
            else:
                stream.shed |= entry.broken
                self._refuse(entry, Refused("duplicate", "the same message came before"))

    def _release(self, until: float) -> None:
        heap = self._heap
        while heap and (heap[0].t <= until or len(heap) > MOST_WAITING):
            entry = heapq.heappop(heap)
            stream = self._streams[entry.topic]
            if entry.seq is not None and stream.seq is not None and entry.seq > stream.seq + 1:
                entry = entry._replace(broken=True)
            stream.seq = entry.seq
            self._use(entry)

    def state(self) -> Fields:
        clocks = {
            topic: each.jumps.state() | {"held": [entry for _, entry in each.jumps.held]}
            for topic, each in self._streams.items()
        }
        return {"heap": list(self._heap), "count": self._count, "clocks": clocks}

    def restore(self, state: Fields) -> None:
        self._heap, self._count = _entries(state["heap"]), state["count"]
        for topic, clock in state["clocks"].items():
            stream = self._stream(topic)
            stream.jumps.restore(clock)
            stream.jumps.held = [(entry.t, entry) for entry in _entries(clock["held"])]
            self._heard.add(topic)
        for entry in self._heap:
            self._stream(entry.topic).seen.add(hash(repr(entry.fields)), entry.t)
            self._latest = max(self._latest, entry.t)


def _entries(saved: Iterable[list[Any]]) -> list[Entry]:
    return [Entry(*each) for each in saved]
