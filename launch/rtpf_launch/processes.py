"""The life of a node's process: its sockets, its signals and its exit."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable

import zmq

from rtpf_nodes.transport import Publisher, Subscriber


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
