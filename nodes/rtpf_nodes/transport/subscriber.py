"""The sockets that connect to publishers."""

import asyncio
from collections.abc import Iterable

import msgpack
import zmq

from rtpf_nodes import endpoints, wire
from rtpf_nodes.access import LOCAL, Access
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport.base import HANDSHAKE_FAILED, NOWAIT, Watched

PATIENCE = 0.02  # s for which `expect` may hold up the event loop
LARGEST_FRAME = 1 << 27  # bytes; a larger one costs the connection, and not just the message
_QUEUE = 500  # messages from each publisher, at 8 KiB each; more wait in the kernel and beyond
_RETRY, _REBUFFED = 0.05, 0.5  # s before connecting again, and the same after a failed handshake
_MOST_DELAYS = 100  # of a new connection, for messages of the old one that may be unread


class Subscriber(Watched):
    """libzmq gives up for good on a peer that breaks the protocol. This connects again."""

    _KIND = zmq.SUB

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], access: Access = LOCAL) -> None:
        self._access, self._sources = access, set[str]()
        self._broken: dict[str, asyncio.TimerHandle] = {}
        self._rebuffed: set[str] = set()
        events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | HANDSHAKE_FAILED
        super().__init__(context, self._KIND, events)
        self.socket.rcvhwm, self.socket.maxmsgsize = _QUEUE, LARGEST_FRAME
        self.socket.sndhwm = 0  # or subscriptions past the thousandth would be dropped
        self.socket.reconnect_ivl = 20
        self.socket.rcvtimeo = round(1000 * PATIENCE)
        self._woken: asyncio.Future[None] | None = None
        self.watch(self._wake)

    def connect(self, sources: Iterable[str], prefixes: Iterable[str]) -> None:
        for prefix in prefixes:
            self._subscribe(prefix.encode(errors="replace"))
        for source in map(endpoints.reached_at, map(endpoints.checked, sources)):
            if source not in self._sources:
                self._connect(source)
                self._sources.add(source)

    def _subscribe(self, prefix: bytes) -> None:
        self.socket.subscribe(prefix)

    def _connect(self, source: str) -> None:
        self.socket.ipv6 = "[" in source
        self._access.introduce(self.socket, source)
        try:
            self.socket.connect(source)
        except zmq.ZMQError as error:
            raise UsageError(f"cannot subscribe to {source}: {error}") from None

    def close(self, linger: float | None = 0.0) -> None:
        for timer in self._broken.values():
            timer.cancel()
        super().close(linger)

    def on_event(self, event: int, value: int, endpoint: str) -> None:
        source = endpoints.meant_by(endpoint, self._sources)
        if source is None or source in self._rebuffed:
            return
        if timer := self._broken.pop(source, None):
            timer.cancel()
        if event == zmq.EVENT_DISCONNECTED:  # if it was an ordinary end, a retry follows at once
            self._broken[source] = self.loop.call_later(_RETRY, self._rebuild, source)
        elif event & HANDSHAKE_FAILED:
            self.refuse("handshake", self._why_rebuffed(event), source)
            self._rebuffed.add(source)
            self._broken[source] = self.loop.call_later(_REBUFFED, self._rebuild, source)

    def _why_rebuffed(self, event: int) -> str:
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return "the publisher does not allow our key"
        if self._access.key:
            return "the publisher has no key, or not the one that we trust"
        return "the publisher wants a key, or is not a ZeroMQ publisher"

    def _rebuild(self, source: str, delays: int = 0) -> None:
        timer = self._broken[source]
        self.read_events()
        if self._broken.get(source) is not timer:
            return
        if delays < _MOST_DELAYS and self.readable():
            self._broken[source] = self.loop.call_later(_RETRY, self._rebuild, source, delays + 1)
        else:
            if source not in self._rebuffed:
                detail = f"a frame over {LARGEST_FRAME >> 20} MiB, or a damaged one, broke the link"
                self.refuse("broken_link", detail, source)
            del self._broken[source]
            self._rebuffed.discard(source)
            self.socket.disconnect(source)
            self._connect(source)
        self._wake()  # these calls may have consumed the edge

    def mark(self, kind: str, name: str, on: bool = True) -> None:
        (self.socket.subscribe if on else self.socket.unsubscribe)(f"~{kind}/{name}")
        self._wake()  # the call may have consumed the edge

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)
        elif not self._woken:
            self.readable()  # clears the descriptor, or the loop would spin on it

    async def receive(self) -> list[bytes]:
        """The next message's frames. It does not yield to the event loop if one is waiting."""
        while not self.readable():
            await self._sleep()
        return self.take()

    async def within(self, seconds: float) -> list[bytes] | None:
        """Like `receive`, but it gives up after at most so long."""
        if not self.readable():
            timer = asyncio.get_running_loop().call_later(seconds, self._wake)
            try:
                await self._sleep()
            finally:
                timer.cancel()
        return self.take() if self.readable() else None

    async def _sleep(self) -> None:
        self._woken = asyncio.get_running_loop().create_future()
        try:
            await self._woken
        finally:
            self._woken = None

    def take(self) -> list[bytes]:
        """The next message's frames, given that the socket is `readable`."""
        return self._frames(NOWAIT)

    def expect(self) -> list[bytes] | None:
        """The next message's frames if it comes soon. The whole thread sleeps until then.

        Waking in the socket is much quicker than waking in the event loop.
        """
        try:
            return self._frames(0)
        except zmq.Again:
            return None

    def _frames(self, flags: int) -> list[bytes]:
        """Of a message past the limits, only enough is kept for the decoder to refuse it."""
        frame = self.socket.recv(flags, False)
        frames = [frame.bytes]
        while frame.more:
            frame = self.socket.recv(flags, False)
            if len(frames) < 3:
                fits = len(frame) <= wire.LARGEST_MESSAGE
                frames.append(frame.bytes if fits else bytes(wire.LARGEST_MESSAGE + 1))
        return frames


class Requester(Subscriber):
    """A subscriber that can also send a message upstream, to its publisher's `requests`."""

    _KIND = zmq.XSUB

    def _subscribe(self, prefix: bytes) -> None:
        self.socket.send(b"\x01" + prefix)

    def request(self, topic: str, fields: wire.Fields) -> None:
        self.socket.send_multipart([topic.encode(), msgpack.packb(fields)])
