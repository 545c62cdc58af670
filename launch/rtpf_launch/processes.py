"""The life of a node's process: its core, its sockets and its exit."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable

import zmq

from rtpf_launch.stopping import cancelled_by_signals, end_with_supervisor
from rtpf_nodes.access import Access
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import Publisher, Requester, Subscriber


class Sockets:
    """Opens sockets under one `Access`, and closes them all when the process's work ends."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], access: Access) -> None:
        self._context, self._access = context, access
        self.opened: list[Publisher | Subscriber] = []
        self.linger: float | None = 0.2

    def publisher(self, endpoint: str, *, lossless: bool = False) -> Publisher:
        publisher = Publisher(self._context, endpoint, access=self._access, lossless=lossless)
        self.opened.append(publisher)
        return publisher

    def subscriber(self) -> Subscriber:
        self.opened.append(subscriber := Subscriber(self._context, self._access))
        return subscriber

    def requester(self) -> Requester:
        self.opened.append(requester := Requester(self._context, self._access))
        return requester


def serve(
    work: Callable[[Sockets], Awaitable[None]], supervised: bool = False, *, access: Access
) -> None:
    """Run `work` until it ends or a signal cancels it."""

    async def main() -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            with cancelled_by_signals(task), contextlib.suppress(asyncio.CancelledError):
                await work(sockets)
        finally:
            for socket in sockets.opened:
                socket.close(sockets.linger if isinstance(socket, Publisher) else 0.0)

    if supervised:
        end_with_supervisor()
    try:
        with zmq.Context[zmq.Socket[bytes]]() as context:
            sockets = Sockets(context, access)
            asyncio.run(main())
    finally:
        signal.alarm(0)  # it was not stuck


def pin(core: int | None) -> None:
    """Keep all of this process's threads on one core. Later ones inherit it."""
    if core is None:
        return
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError(f"cannot pin a node to core {core}: only Linux can")
    usable = sorted(os.sched_getaffinity(0))
    try:
        # The system decides: a core that is isolated from the scheduler is not among the usable.
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), {min(core, 1 << 16)})
    except OSError:
        raise UsageError(f"cannot pin a node to core {core}: this process has {usable}") from None
