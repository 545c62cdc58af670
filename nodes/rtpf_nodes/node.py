"""What every node shares: a publisher, a heartbeat, and a loop over incoming messages."""

import asyncio
import gc
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rtpf.errors import ModelError, Refused
from rtpf_nodes import wire
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher, Subscriber

HEARTBEAT = 0.5  # s
TURN = 0.005  # s that a busy node works before it lets heartbeats and signals in
_YOUNG = 1000  # new objects between collections, so that each is short
SOURCES = ("simulator", "player")


class Feed(NamedTuple):
    """Where a node's messages come from. It has finished when the nodes it `follows` have."""

    subscriber: Subscriber
    endpoints: Sequence[str]
    follows: Sequence[str]


def acknowledge(subscriber: Subscriber, name: str, sender: str, status: wire.Fields) -> None:
    """Tell a source, which waits for this, that `name` has read its stream to the end."""
    if sender in SOURCES:
        subscriber.mark("done", name, False)
        if status.get("state") == "finished":
            subscriber.mark("done", name)


class Turns:
    """Shares the event loop between a task that always has work and the others."""

    _ends = 0.0

    async def take(self) -> None:
        if time.perf_counter() > self._ends:
            await asyncio.sleep(0)
            self._ends = time.perf_counter() + TURN


class Node(ABC):
    """Its `state` goes from "starting" to "ready", and to "finished" when its stream has ended."""

    def __init__(self, name: str, publisher: Publisher, tally: Tally) -> None:
        self.name, self.publisher, self.tally = name, publisher, tally
        self.state, self.t = "starting", 0.0
        self.turns = Turns()

    async def run(self) -> None:
        # A full collection takes tens of milliseconds, nearly all of it on imported modules.
        gc.collect()
        gc.freeze()
        gc.set_threshold(_YOUNG)
        heart = asyncio.create_task(self._beat())
        try:
            await self.work()
        finally:
            heart.cancel()

    @abstractmethod
    async def work(self) -> None: ...

    async def _beat(self) -> None:
        while True:
            self.report()
            self.publisher.changed.clear()
            # A new subscriber is told at once.
            waiter = asyncio.ensure_future(self.publisher.changed.wait())
            try:
                await asyncio.wait([waiter], timeout=HEARTBEAT)
            finally:
                waiter.cancel()

    def summary(self) -> wire.Fields:
        return self.tally.fields()

    def report(self) -> bool:
        status = {"t": self.t, "state": self.state, **self.tally.fields()}
        status["subscribers"] = sorted(self.publisher.marks("node"))
        sent = self.publisher.send(f"status/{self.name}", status)
        self.publisher.refresh()
        return sent


class Consumer(Node):
    """A node that works on messages."""

    def __init__(self, name: str, publisher: Publisher, tally: Tally, feed: Feed) -> None:
        super().__init__(name, publisher, tally)
        self._subscriber, self._sources = feed.subscriber, feed.endpoints
        self._unfinished = set(feed.follows)

    @abstractmethod
    def topics(self) -> Iterable[str]:
        """The prefixes to subscribe to."""

    @abstractmethod
    async def take(self, topic: str, fields: wire.Fields, arrived: float) -> None:
        """Raises `Refused` or `ModelError`, which cost that message alone."""

    async def work(self) -> None:
        self._subscriber.connect(self._sources, [*self.topics(), "status/", f"~node/{self.name}"])
        self.state = "ready"
        self.report()
        while True:
            frames = self._subscriber.expect() or await self._subscriber.receive()
            arrived, topic = time.perf_counter(), "a message"
            try:
                topic, fields = wire.decode(frames)
                if topic.startswith("status/"):
                    self._take_status(topic.removeprefix("status/"), fields)
                else:
                    await self.take(topic, fields, arrived)
            except (Refused, ModelError) as error:
                self.tally.refuse(error, topic)
            self.publisher.refresh()
            await self.turns.take()

    def _take_status(self, node: str, fields: wire.Fields) -> None:
        acknowledge(self._subscriber, self.name, node, fields)
        if fields.get("state") == "finished" and node in self._unfinished:
            self._unfinished.remove(node)
            if not self._unfinished:
                self.state = "finished"
                self.report()
