"""The node that listens to an outside program or an autopilot."""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rtpf_nodes.source_node import Sender
from rtpf_nodes.sources.links import SerialLink, UdpLink
from rtpf_nodes.sources.mapping import Mapper
from rtpf_nodes.sources.records import Decoder
from rtpf_nodes.sources.values import named
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields, Message
from rtpf_sims.faults import Injector

_MOST_EARLY = 10_000  # messages that are held for nodes that are still starting
_QUIET = 5.0  # s without a message, after which the node says why
_LOOK = 0.1  # s


@dataclass(frozen=True)
class Listening:
    """It holds its messages until the nodes in `wait_for` have subscribed, and ends its stream
    after `duration` (s), or once the link has been silent for `silence` (s). `memory` is a file
    for its successor."""

    address: str
    wait_for: Sequence[str] = ()
    duration: float | None = None
    silence: float | None = None
    memory: Path | None = None


class LiveNode(Sender):
    def __init__(
        self,
        listening: Listening,
        publisher: Publisher,
        link: UdpLink | SerialLink,
        decoder: Decoder,
        mapper: Mapper,
        injector: Injector,
    ) -> None:
        super().__init__("source", publisher, mapper.tally, injector)
        self._listening, self._link, self._decoder, self._mapper = listening, link, decoder, mapper
        self._early = deque[Message](maxlen=_MOST_EARLY) if listening.wait_for else None
        self._began, self._heard = time.monotonic(), 0.0
        self._ends: float | None = None
        if listening.memory and listening.memory.exists():
            kept = json.loads(listening.memory.read_text())
            self._began, self._ends, origin = kept["began"], kept["ends"], kept["origin"]
            mapper.places.origin = origin and tuple(origin)
        self._remember()

    def _remember(self) -> None:
        """So that a restart moves neither the origin nor the clock of arrivals."""
        if file := self._listening.memory:
            kept = {"began": self._began, "ends": self._ends, "origin": self._mapper.places.origin}
            (draft := file.with_suffix(".new")).write_text(json.dumps(kept))
            draft.replace(file)

    async def work(self) -> None:
        pouring = asyncio.create_task(self._link.pour(self._take))
        watching = asyncio.create_task(self._watch())
        try:
            done, _ = await asyncio.wait([pouring, watching], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            pouring.cancel()
            watching.cancel()
        await self.finish()

    async def _watch(self) -> None:
        """Returns when the stream has ended."""
        self.state = "ready"
        self.report()
        awaited = set(self._listening.wait_for)
        await self.publisher.until(lambda: awaited <= self.publisher.marks("node"))
        early, self._early = self._early, None
        self.report()  # with the origin, which may have been pushed out
        for message in early or ():
            self._send(*message)
        now, silence = time.monotonic(), self._listening.silence or math.inf
        explain = now + _QUIET
        if self._ends is None:
            self._ends = now + (self._listening.duration or math.inf)
            self._remember()
        while now < self._ends and (now < self._heard + silence or not self._heard):
            await asyncio.sleep(_LOOK)
            if (now := time.monotonic()) >= explain:
                explain += 12 * _QUIET
                self._explain()

    def _explain(self) -> None:
        address = self._listening.address
        if not self._heard:
            self.tally.warn(f"nothing has come on {address} yet")
        elif not self.tally.counts["mapped"]:
            offers = named(self._mapper.kinds)
            self.tally.warn(f"the map makes no message of {address}; its records are {offers}")

    def _take(self, data: bytes) -> None:
        self._heard = time.monotonic()
        arrived, mapper, injector = self._heard - self._began, self._mapper, self.injector
        for record in self._decoder.feed(data):
            for topic, fields in mapper.take(record, arrived):
                if self.note_origin(topic, fields):
                    self._remember()
                    self.publisher.send(topic, fields)
                elif not injector.faults:
                    self._send(topic, fields)
                else:
                    for delay, struck in injector.strike(topic, fields):
                        if delay:
                            asyncio.get_running_loop().call_later(delay, self._send, topic, struck)
                        else:
                            self._send(topic, struck)

    def _send(self, topic: str, fields: Fields) -> None:
        if self._early is None:
            self.publisher.send(topic, fields)
            self.tally.counts["sent"] += 1
            self.t = fields["t"]
        else:
            self.tally.counts["before_start"] += len(self._early) == _MOST_EARLY
            self._early.append((topic, fields))
