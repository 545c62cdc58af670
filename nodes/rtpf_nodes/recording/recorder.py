"""The node that writes what others publish to a recording."""

import math
import secrets
import time
from collections.abc import Sequence

from rtpf.errors import Refused
from rtpf_nodes import topics, wire
from rtpf_nodes.audience import RECORDER
from rtpf_nodes.consumer import Feed
from rtpf_nodes.node import Node, Turns, acknowledge
from rtpf_nodes.recording.writing import Writer
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher
from rtpf_sims.schedule import plain

_LOOK = 0.1  # s between looks at the clock when nothing comes
_DRAINING = 0.5  # s of a stop that may go to what has arrived
_REFILLING = 0.01  # s
_RENEWAL = 1.0  # s between requests for a filter's whole state, which is large
_MOST_NODES = 1000
# libzmq gives a message that comes alone a buffer of 8 KiB, and the allocator keeps what one stall
# has filled. A recorder sheds nothing, so its backlog may as well wait in the kernel.
_QUEUE = 64  # messages from each publisher


class Recorder:
    """Records the `chosen` topics, given whole or by their first levels, or else all.

    It has `finished` when the nodes that its feed follows have.
    """

    def __init__(self, feed: Feed, chosen: Sequence[str] = ()) -> None:
        self.tally, self.t, self.finished = Tally(RECORDER), 0.0, False
        self._subscriber, self._unfinished = feed.subscriber, set(feed.follows)
        self._levels = tuple(topic.rstrip("/") + "/" for topic in chosen) or ("",)
        self._epoch = time.time_ns() - time.monotonic_ns()  # the wall clock may be set meanwhile
        self._started: dict[str, object] = {}
        self._journals: dict[str, int] = {}
        self._journal, self._renewed, self._broken = secrets.token_hex(8), -math.inf, False
        self._journalled = not chosen or any(topics.parse(t).kind == "journal" for t in chosen)

        prefixes = [*(topic.rstrip("/") for topic in chosen), "status/"] if chosen else [""]
        # By these a waiting source tells our subscriptions from a filter's.
        marks = [f"~records/{prefix}" for prefix in prefixes]
        marks += [f"~alone/{RECORDER}"] * (len(set(feed.endpoints)) == 1)
        marks += [f"~journal/{self._journal}"] * self._journalled
        feed.subscriber.socket.rcvhwm = _QUEUE
        feed.subscriber.connect(feed.endpoints, [*prefixes, *marks, f"~node/{RECORDER}"])

    async def record(self, writer: Writer, duration: float | None = None) -> None:
        """Until it is cancelled, or for `duration` (s)."""
        subscriber, turns = self._subscriber, Turns()
        ends = time.monotonic() + (math.inf if duration is None else duration)
        try:
            while (now := time.monotonic()) < ends:
                if frames := await subscriber.within(min(ends - now, _LOOK)):
                    self._take(frames, writer)
                if self._broken and now > self._renewed + _RENEWAL:
                    self._renew_journal(now)
                await turns.take()
        finally:
            self._drain(writer)

    def _drain(self, writer: Writer) -> None:
        """The queue may be empty for a moment while a backlog in the kernel refills it."""
        subscriber, ends, taken = self._subscriber, time.monotonic() + _DRAINING, _QUEUE
        while not writer.closed:
            if not subscriber.readable():
                if taken < _QUEUE // 2:
                    return
                time.sleep(_REFILLING)
                taken = 0
            elif time.monotonic() < ends:
                self._take(subscriber.take(), writer)
                taken += 1
            else:
                self.tally.warn("stopped with messages still waiting, which are not recorded")
                return

    def _take(self, frames: list[bytes], writer: Writer) -> None:
        try:
            topic, fields = wire.decode(frames)
            _, kind, name, _ = topics.parse(topic)
            if kind == "status":
                self._hear(name, fields)
            elif kind == "journal":
                self._follow_journal(name, fields.get("seq"))
            elif (t := plain(fields.get("t"))) is not None:
                self.t = t
            if f"{topic}/".startswith(self._levels):
                self.tally.follow(topic, fields.get("seq"), fields.get("t"))
                writer.write(topic, fields, self._epoch + time.monotonic_ns())
                self.tally.counts["recorded"] += 1
        except Refused as error:
            self.tally.refuse(error, "a message")

    def _hear(self, node: str, status: wire.Fields) -> None:
        acknowledge(self._subscriber, RECORDER, node, status)
        if node in self._unfinished and status.get("state") == "finished":
            self._unfinished.remove(node)
            self.finished = not self._unfinished
        if node in self._started or len(self._started) < _MOST_NODES:
            started = status.get("started")
            if self._started.get(node, started) != started:
                self.tally.forget([f"status/{node}"])
                self._broken |= node in self._journals or "health" in status
            self._started[node] = started

    def _follow_journal(self, node: str, seq: object) -> None:
        if type(seq) is int and (node in self._journals or len(self._journals) < _MOST_NODES):
            self._broken |= self._journals.get(node, seq) != seq
            self._journals[node] = seq + 1

    def _renew_journal(self, now: float) -> None:
        """A journal with a hole cannot be replayed. A fresh mark makes the filter begin anew."""
        self._broken, self._renewed = False, now
        if self._journalled:
            old, self._journal = self._journal, secrets.token_hex(8)
            self._subscriber.mark("journal", self._journal)
            self._subscriber.mark("journal", old, False)


class RecorderNode(Node):
    """A recorder with a heartbeat."""

    def __init__(
        self, recorder: Recorder, writer: Writer, publisher: Publisher, duration: float | None
    ) -> None:
        super().__init__(RECORDER, publisher, recorder.tally)
        self._recorder, self._writer, self._duration = recorder, writer, duration

    async def work(self) -> None:
        await self._recorder.record(self._writer, self._duration)

    def status(self) -> wire.Fields:
        self.t, self.state = self._recorder.t, "finished" if self._recorder.finished else "ready"
        return super().status() | {"file": self._writer.path.name}
