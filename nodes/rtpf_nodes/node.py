"""What every node shares: a publisher and a heartbeat."""

import asyncio
import gc
import secrets
import time
from abc import ABC, abstractmethod

from rtpf_nodes import wire
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher, Subscriber

HEARTBEAT = 0.5  # s
TURN = 0.005  # s that a busy node works before it lets heartbeats and signals in
_YOUNG = 1000  # new objects between collections, so that each is short
SOURCES = ("simulator", "player", "source")
FEEDER = "feeder"  # a source in a user's script


def acknowledge(subscriber: Subscriber, name: str, sender: str, status: wire.Fields) -> None:
    """Tell a source, which waits for this, that `name` has read its stream to the end."""
    if sender in SOURCES or sender == FEEDER:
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
        publisher.tally = tally
        self.state, self.t = "starting", 0.0
        self.ungreeted = False
        self.turns, self._started = Turns(), secrets.randbits(52)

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
            self.ungreeted = True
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

    def status(self) -> wire.Fields:
        own = {"t": self.t, "state": self.state, "started": self._started}
        if self.publisher.denied:
            own["denied"] = list(self.publisher.denied)
        return own | self.tally.fields() | {"subscribers": sorted(self.publisher.marks("node"))}

    def report(self) -> bool:
        sent = self.publisher.send(f"status/{self.name}", self.status())
        self.publisher.refresh()
        return sent
