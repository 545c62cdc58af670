"""ZeroMQ sockets under asyncio.

They are plain sockets watched with `loop.add_reader`, which has half the latency of
`zmq.asyncio`. The descriptor is edge-triggered and any call on the socket may consume the edge,
so code here always asks the socket itself before it waits.

A subscriber tells a publisher things by subscribing to a *mark*, a topic that starts with "~".
Subscriptions arrive in order, and in byte order after a reconnection, so a mark also shows that
the subscriber's real subscriptions have arrived.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable

import msgpack
import zmq

from rtpf_nodes import endpoints, wire
from rtpf_nodes.errors import UsageError

_NOWAIT, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
PATIENCE = 0.02  # s for which `expect` may hold up the event loop
_QUEUE = 20_000  # messages held for a slow reader before new ones are dropped
_MOST_REQUESTS = 100  # that wait; older ones go unacknowledged
_send = zmq.backend.Socket.send  # `zmq.Socket.send` wraps it in Python, for other kinds of socket


class _Socket:
    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], kind: int) -> None:
        self.socket = context.socket(kind)
        self.socket.linger = 0

    def watch(self, callback: Callable[[], object]) -> None:
        asyncio.get_running_loop().add_reader(self.socket.fileno(), callback)

    def readable(self) -> bool:
        return bool(self.socket.getsockopt(_EVENTS) & _READABLE)  # type: ignore[operator]

    def close(self, linger: float | None = 0.0) -> None:
        """`linger` is how long (s) unsent messages may take; None is without limit."""
        asyncio.get_running_loop().remove_reader(self.socket.fileno())
        self.socket.close(-1 if linger is None else round(linger * 1000))


class Publisher(_Socket):
    """Numbers each topic's messages and knows who subscribes to what.

    A `lossless` one makes `send` return False while a subscriber is behind; any other drops that
    subscriber's messages. `requests` has the frames of messages that XSUB peers have sent it.
    """

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        endpoint: str,
        *,
        insecure: bool = False,
        lossless: bool = False,
    ) -> None:
        self.endpoint = endpoints.checked(endpoint)
        endpoints.check_bind(self.endpoint, insecure)
        super().__init__(context, zmq.XPUB)
        self.socket.xpub_nodrop = int(lossless)
        self.socket.sndhwm = 1000 if lossless else _QUEUE
        self.socket.ipv6 = "[" in endpoint
        try:
            self.socket.bind(self.endpoint)
        except zmq.ZMQError as error:
            self.socket.close()
            raise UsageError(
                f"cannot publish on {endpoint}: {zmq.strerror(error.errno or 0)}"
            ) from None
        self.sent: Counter[str] = Counter()
        self.prefixes: set[bytes] = set()
        self.requests = deque[list[bytes]](maxlen=_MOST_REQUESTS)
        self.changed = asyncio.Event()
        self._pack = msgpack.Packer().pack
        self.watch(self.refresh)

    def refresh(self) -> None:
        while self.readable():
            frames = self.socket.recv_multipart(_NOWAIT)
            if (notice := frames[0])[:1] == b"\x01":
                self.prefixes.add(notice[1:])
            elif notice[:1] == b"\x00":
                self.prefixes.discard(notice[1:])
            else:
                self.requests.append(frames)
            self.changed.set()

    def wanted(self, topic: str) -> bool:
        return topic.encode().startswith(tuple(self.prefixes))

    def marks(self, kind: str) -> set[str]:
        """The names in subscriptions of the form `~kind/name`."""
        start = f"~{kind}/".encode()
        found = [prefix[len(start) :] for prefix in self.prefixes if prefix.startswith(start)]
        return {name.decode(errors="replace") for name in found}

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for the subscriptions to meet a condition."""
        self.refresh()
        while not condition():
            self.changed.clear()
            await self.changed.wait()

    def send(self, topic: str, fields: wire.Fields) -> bool:
        """Adds `seq` to the fields, unless they have one."""
        fields.setdefault("seq", self.sent[topic])
        body = self._pack(fields)
        try:
            _send(self.socket, topic.encode(), _MORE)
        except zmq.Again:
            return False
        _send(self.socket, body, _NOWAIT)
        self.sent[topic] += 1
        return True


class Subscriber(_Socket):
    def __init__(self, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        super().__init__(context, zmq.SUB)
        self.socket.rcvhwm = _QUEUE
        self.socket.reconnect_ivl = 20
        self.socket.rcvtimeo = round(1000 * PATIENCE)
        self._woken: asyncio.Future[None] | None = None
        self.watch(self._wake)

    def connect(self, sources: Iterable[str], prefixes: Iterable[str]) -> None:
        for prefix in prefixes:
            self.socket.subscribe(prefix)
        for source in dict.fromkeys(map(endpoints.checked, sources)):
            self.socket.ipv6 = "[" in source
            try:
                self.socket.connect(source)
            except zmq.ZMQError as error:
                raise UsageError(f"cannot subscribe to {source}: {error}") from None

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
        return self._frames(_NOWAIT)

    def expect(self) -> list[bytes] | None:
        """The next message's frames if it comes soon. The whole thread sleeps until then.

        Waking in the socket is much quicker than waking in the event loop.
        """
        try:
            return self._frames(0)
        except zmq.Again:
            return None

    def _frames(self, flags: int) -> list[bytes]:
        frame = self.socket.recv(flags, False)
        frames = [frame.bytes]
        while frame.more:
            frame = self.socket.recv(flags, False)
            frames.append(frame.bytes)
        return frames
