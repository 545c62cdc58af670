"""A node that sends a stream at its own pace: a simulator, or the log player."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rtpf.errors import Refused
from rtpf_nodes import topics
from rtpf_nodes.audience import await_audience
from rtpf_nodes.errors import UsageError
from rtpf_nodes.lockstep import Lockstep
from rtpf_nodes.node import Node
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher, Subscriber
from rtpf_nodes.wire import Fields
from rtpf_sims.faults import Injector
from rtpf_sims.schedule import Cue

_START = b"~node/start"


@dataclass(frozen=True)
class Playing:
    """How a source sends.

    It goes at `speed` times real time, or with 0 as fast as its messages are taken, from source
    time `start` (s). It begins once the nodes in `wait_for` have subscribed or, with none named,
    once anyone has. `lockstep` has the endpoints of the filters whose answers it waits for.
    The first `skip` messages were sent by a predecessor.
    """

    name: str
    speed: float = 1.0
    start: float | None = None
    wait_for: Sequence[str] = ()
    lockstep: Sequence[str] = ()
    skip: int = 0

    @property
    def lossless(self) -> bool:
        """Otherwise it stands in for a live source, and a consumer that is behind may shed."""
        return bool(self.lockstep) or not self.speed or (self.name == "player" and self.speed > 1)


class Sender(Node):
    """What every source does. It repeats its origins, for those who subscribe late."""

    def __init__(self, name: str, publisher: Publisher, tally: Tally, injector: Injector) -> None:
        super().__init__(name, publisher, tally)
        self.injector = injector
        self._origins: dict[str, Fields] = {}

    def note_origin(self, topic: str, fields: Fields) -> bool:
        """Returns whether the message is one."""
        if found := topics.parse(topic).kind == "origin":
            self._origins[topic] = {key: value for key, value in fields.items() if key != "seq"}
        return found

    def status(self) -> Fields:
        status = super().status()
        status["counters"] |= self.injector.counts
        return status

    def report(self) -> bool:
        told = all(self.publisher.send(topic, dict(each)) for topic, each in self._origins.items())
        return told and super().report()

    async def report_surely(self) -> None:
        while not self.report():
            await asyncio.sleep(0.002)

    async def finish(self) -> None:
        """Stay until our own nodes have read everything: over ipc, closing discards the rest."""
        self.state, publisher = "finished", self.publisher
        await self.report_surely()
        await publisher.until(lambda: publisher.marks("node") <= publisher.marks("done"))


class SourceNode(Sender):
    """`answers` is the socket for lock-step."""

    def __init__(
        self,
        playing: Playing,
        publisher: Publisher,
        answers: Subscriber,
        cues: Iterator[Cue],
        injector: Injector,
        tally: Tally | None = None,
    ) -> None:
        super().__init__(playing.name, publisher, tally or Tally(playing.name), injector)
        self._playing, self._cues = playing, injector.apply(cues)
        self._lockstep = Lockstep(self, answers, playing.lockstep) if playing.lockstep else None
        self.t = playing.start or 0.0

    def status(self) -> Fields:
        status: Fields = super().status() | {"lossless": self._playing.lossless}
        status["position"] = self._playing.skip + self.tally.counts["sent"]
        if self._lockstep and self._lockstep.awaited:
            status["awaits"] = self._lockstep.awaited
        return status

    async def work(self) -> None:
        first = await self._first()  # so that a wrong file is reported before anyone is waited for
        self.state = "ready"
        self.report()
        if self._lockstep:
            await self._lockstep.connect()
        if awaited := set(self._playing.wait_for):
            await self.publisher.until(lambda: awaited <= self.publisher.marks("node"))
        elif first and not self._lockstep:
            await await_audience(self.publisher, first.topic, self.tally.warn)
        await self.report_surely()
        try:
            if first:
                await self._send_all(first)
        except UsageError:
            await self.finish()
            raise
        await self.finish()

    async def _first(self) -> Cue | None:
        """What is skipped is still numbered and struck, so the rest is as it would have been."""
        start, counts = self._playing.start, self.injector.counts
        readings = (cue for cue in self._cues if not self.note_origin(cue.topic, cue.fields))
        for index, cue in enumerate(readings):
            if index >= self._playing.skip and (start is None or cue.now >= start):
                return cue
            counts.clear()
            await self.turns.take()
        if start is not None and not self._playing.wait_for:
            raise UsageError(f"--start {start} is after the end of the stream")
        return None

    async def _send_all(self, first: Cue) -> None:
        began, speed = time.perf_counter(), self._playing.speed
        # The supervisor withdraws its mark while it restarts a node.
        held, prefixes = (
            self._playing.lossless and "start" in self._playing.wait_for,
            self.publisher.prefixes,
        )
        for cue in itertools.chain([first], self._cues):
            if held and _START not in prefixes:
                paused = time.perf_counter()
                await self.publisher.until(lambda: _START in prefixes)
                began += time.perf_counter() - paused
            if speed and (wait := began + (cue.due - first.due) / speed - time.perf_counter()) > 0:
                await asyncio.sleep(wait)
            topic, kind, self.t = cue.topic, topics.parse(cue.topic).kind, cue.now
            if self.note_origin(topic, cue.fields):
                await self._send(cue)
                continue
            if self._lockstep and kind in topics.FEEDS:
                await self._lockstep.exchange(topic, cue.fields, partial(self._send, cue))
            else:
                await self._send(cue)
            self.tally.counts["sent"] += 1
            if kind != "truth" and self._playing.wait_for and not self.publisher.wanted(topic):
                self.tally.refuse(Refused("unknown_topic", "no node listens to it"), repr(topic))
            await self.turns.take()

    async def _send(self, cue: Cue) -> None:
        try:
            while not self.publisher.send(cue.topic, cue.fields):
                await asyncio.sleep(0.002)
        except (OverflowError, ValueError) as error:
            t = cue.fields.get("t")
            raise UsageError(f"cannot send {cue.topic!r} at t = {t}: {error}") from None
