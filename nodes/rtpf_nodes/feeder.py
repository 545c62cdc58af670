"""Feeding a rig from a script: `with Feeder(endpoint) as feeder: feeder.send(...)`."""

import asyncio
import contextlib
from collections.abc import Coroutine
from concurrent.futures import Future
from threading import Thread
from typing import Any, Self

import zmq

from rtpf.fields import number
from rtpf_nodes import topics
from rtpf_nodes.access import LOCAL, Access
from rtpf_nodes.audience import await_audience
from rtpf_nodes.node import FEEDER
from rtpf_nodes.source_node import Sender
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields
from rtpf_sims.faults import Injector

_QUIET = 2.0  # s of waiting for a rig, after which it says so


class Feeder:
    """Publishes on an `endpoint` that is among a rig's `filter.subscribe`.

    Entering the `with` block waits until the rig is ready, whichever was started first. Leaving it
    waits until the rig has read everything, and ends the stream; after an exception the rig stays
    up for another try. A slow rig holds `send` back, so nothing is lost. If the feeder is `live`,
    it is never held back, and a filter that falls behind sheds readings.
    """

    def __init__(self, endpoint: str, *, live: bool = False, access: Access = LOCAL) -> None:
        self._endpoint, self._live, self._access = endpoint, live, access
        self._node: _FeederNode | None = None

    def __enter__(self) -> Self:
        opened: Future[_FeederNode] = Future()
        # The heartbeat must go on while the script is busy, and a notebook has a loop of its own.
        self._thread = Thread(target=lambda: asyncio.run(self._serve(opened)), daemon=True)
        self._thread.start()
        self._node = node = opened.result()
        try:
            self._wait(node.meet())
        except BaseException:
            self._close(node)
            raise
        return self

    def send(self, topic: str, /, t: float, **fields: Any) -> None:
        """`t` is the time in seconds. The other fields are numbers, or None if missing."""
        if self._node is None:
            raise RuntimeError("send inside `with Feeder(endpoint) as feeder:`")
        if not topics.parse(topic).kind:
            raise ValueError(f"{topic!r} is not meas/<sensor>, input/<name> or truth")
        plain = {name: v.tolist() if hasattr(v, "tolist") else v for name, v in fields.items()}
        self._wait(self._node.send(topic, plain | {"t": number(t, "t")}))

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        assert self._node
        try:
            if failure is None:
                self._wait(self._node.finish())
        finally:
            self._close(self._node)

    def _wait(self, work: Coroutine[Any, Any, None]) -> None:
        assert self._node
        asyncio.run_coroutine_threadsafe(work, self._node.publisher.loop).result()

    def _close(self, node: "_FeederNode") -> None:
        self._node = None
        node.publisher.loop.call_soon_threadsafe(node.closing.set)
        self._thread.join()

    async def _serve(self, opened: "Future[_FeederNode]") -> None:
        with zmq.Context[zmq.Socket[bytes]]() as context:
            try:
                node = _FeederNode(context, self._endpoint, self._access, not self._live)
            except Exception as error:
                opened.set_exception(error)
                return
            opened.set_result(node)
            try:
                await node.work()
            finally:
                node.publisher.close(1.0)


class _FeederNode(Sender):
    def __init__(
        self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, access: Access, lossless: bool
    ) -> None:
        publisher = Publisher(context, endpoint, access=access, lossless=lossless)
        super().__init__(FEEDER, publisher, Tally(FEEDER), Injector([], 0))
        self.closing, self._lossless, self.state = asyncio.Event(), lossless, "ready"

    def status(self) -> Fields:
        return super().status() | {"lossless": self._lossless}

    async def work(self) -> None:
        """In place of `run`, which would change the script's garbage collection."""
        heart = asyncio.create_task(self._beat())
        await self.closing.wait()
        heart.cancel()

    async def meet(self) -> None:
        met = asyncio.create_task(await_audience(self.publisher, "meas/", self.tally.warn))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(met), _QUIET)
        if not (met.done() or self.publisher.prefixes):
            self.tally.warn(f"waiting for a rig that subscribes to {self.publisher.endpoint}")
        await met
        await self.report_surely()

    async def send(self, topic: str, fields: Fields) -> None:
        self.note_origin(topic, fields)
        while not self.publisher.send(topic, fields):
            await asyncio.sleep(0.002)
        self.t, counts = fields["t"], self.tally.counts
        counts["sent"] += 1
        if topics.parse(topic).kind in topics.FEEDS and not self.publisher.wanted(topic):
            counts["unheard"] += 1
            if counts["unheard"] == 1:
                self.tally.warn(f"nothing listens to {topic} at t = {self.t:g}, so it is lost")
