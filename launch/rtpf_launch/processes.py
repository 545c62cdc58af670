"""The life of a node's process: its sockets, its signals and its exit."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence

import zmq

from rtpf_launch.rig import Rig
from rtpf_nodes import endpoints
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import Publisher, Subscriber
from rtpf_nodes.wire import Fields


class Sockets:
    """Opens sockets, and closes them all when the process's work ends."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        self._context = context
        self.opened: list[Publisher | Subscriber] = []
        self.linger: float | None = 0.2

    def publisher(self, endpoint: str, insecure: bool, lossless: bool = False) -> Publisher:
        publisher = Publisher(self._context, endpoint, insecure=insecure, lossless=lossless)
        self.opened.append(publisher)
        return publisher

    def subscriber(self) -> Subscriber:
        self.opened.append(subscriber := Subscriber(self._context))
        return subscriber


def serve(work: Callable[[Sockets], Awaitable[None]], supervised: bool = False) -> None:
    """Run `work` until it ends or a signal cancels it."""

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await work(sockets)
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for socket in sockets.opened:
                socket.close(sockets.linger if isinstance(socket, Publisher) else 0.0)

    if supervised:
        threading.Thread(target=_end_with_supervisor, daemon=True).start()
    with zmq.Context[zmq.Socket[bytes]]() as context:
        sockets = Sockets(context)
        asyncio.run(main())


def _end_with_supervisor() -> None:
    """The supervisor holds our standard input open, so its end is the supervisor's."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def run_consumer(
    kind: str,
    rig: Rig,
    subscribe: Sequence[str],
    publish: str | None,
    follows: Sequence[str],
    supervised: bool,
) -> Fields:
    """Run the "filter" or the "calibrator", and return its counters when it is stopped.

    Endpoints that are not given come from the rig.
    """
    sources = [endpoints.checked(each) for each in subscribe or _rig_sources(rig, kind)]
    publish = publish or getattr(rig, kind).publish
    if not publish:
        raise UsageError(f"give --publish, or {kind}.publish in the rig")
    if not sources:
        raise UsageError("give --subscribe, or the other nodes' endpoints in the rig")
    if kind == "calibrator" and not rig.calibrator.sensors:
        raise rig.error("calibrator.sensors", "names no sensor to calibrate")

    async def work(sockets: Sockets) -> None:
        # Bound before the slow imports, so that subscribers are in place for the first estimate.
        publisher = sockets.publisher(publish, rig.insecure)

        from rtpf_launch import assembly
        from rtpf_nodes.calibrator_node import CalibratorNode
        from rtpf_nodes.filter_node import FilterNode
        from rtpf_nodes.node import Feed

        model, feed = assembly.build_model(rig), Feed(sockets.subscriber(), sources, follows)
        node: FilterNode | CalibratorNode
        if kind == "filter":
            filtering = assembly.build_filtering(rig, model, rig.filter.deadline)
            node = FilterNode(filtering, publisher, feed, rig.filter.lag, rig.filter.horizon)
        else:
            node = CalibratorNode(assembly.build_calibrating(rig, model), publisher, feed)
        try:
            await node.run()
        finally:
            summary.update(node.summary())

    summary: Fields = {}
    serve(work, supervised)
    return summary


def _rig_sources(rig: Rig, kind: str) -> list[str]:
    other = rig.calibrator if kind == "filter" else rig.filter
    tables = (rig.player or rig.simulator, other)
    return rig.filter.subscribe + [table.publish for table in tables if table and table.publish]
