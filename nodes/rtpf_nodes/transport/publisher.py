"""The socket that a node binds."""

import asyncio
import contextlib
import functools
import itertools
import os
from collections import Counter, deque
from collections.abc import Callable

import msgpack
import zmq

from rtpf.errors import Refused
from rtpf_nodes import endpoints, wire
from rtpf_nodes.access import LOCAL, Access
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import peers
from rtpf_nodes.transport.base import HANDSHAKE_FAILED, NOWAIT, Watched

LARGEST_REQUEST = 1 << 16  # bytes
ONLOOKER = "onlooker"
"""The mark of a subscriber that would rather lose its connection than hold a stream back."""

_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)
_QUEUE = 20_000  # messages held for a slow reader before new ones are dropped
_LARGE, _MOST_HELD = 1 << 13, 1 << 27  # bytes of a large message, and of all those in the queues
_MOST_REQUESTS = 100  # that wait; older ones go unacknowledged
_REQUEST_RATE, _NOTICE_RATE = 2000, 50_000  # frames a second from one client
_BATCH = 200  # frames from clients that are read at one go
_send = zmq.backend.Socket.send  # `zmq.Socket.send` wraps it in Python, for other kinds of socket


class Publisher(Watched):
    """Numbers each topic's messages and knows who subscribes to what.

    A `lossless` one makes `send` return False while a subscriber is behind; any other drops that
    subscriber's messages. `requests` has the frames of messages that XSUB peers have sent it, and
    `denied` the ids of the latest from peers that may not command.
    """

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        endpoint: str,
        *,
        access: Access = LOCAL,
        lossless: bool = False,
    ) -> None:
        self.endpoint, self._access, self._lossless = endpoints.checked(endpoint), access, lossless
        access.check_bind(self.endpoint)
        endpoints.check_free(self.endpoint)
        self._subscriptions, self._connections = peers.Subscriptions(), peers.Connections()
        self.prefixes, self.wanted = self._subscriptions.prefixes, self._subscriptions.wanted
        self.sent: Counter[str] = Counter()
        self.requests = deque[list[bytes]](maxlen=_MOST_REQUESTS)
        self.denied = deque[int | str](maxlen=8)
        self.changed = asyncio.Event()
        self._pack = msgpack.Packer().pack
        self._request: list[zmq.Frame] = []
        self._held, self._held_bytes = deque[tuple[zmq.MessageTracker, int]](), 0
        self._resumed: asyncio.Handle | None = None
        events = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | HANDSHAKE_FAILED
        super().__init__(context, zmq.XPUB, events)
        self._end_guard = access.guard(self.socket)
        self._bind()
        self.watch(self.refresh)

    def _bind(self) -> None:
        socket = self.socket
        socket.xpub_nodrop, socket.xpub_verbose = int(self._lossless), 1
        socket.sndhwm = 1000 if self._lossless else _QUEUE
        socket.maxmsgsize, socket.rcvhwm, socket.rcvbuf = LARGEST_REQUEST, 100, 1 << 16
        socket.ipv6 = "[" in self.endpoint
        usual = os.umask(0o177)  # an ipc socket is for its owner
        try:
            socket.bind(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            cause = zmq.strerror(error.errno or 0)
            raise UsageError(f"cannot publish on {self.endpoint}: {cause}") from None
        finally:
            os.umask(usual)

    def close(self, linger: float | None = 0.0) -> None:
        if self._resumed:
            self._resumed.cancel()
        self._drop_stalled_onlookers()
        super().close(linger)
        self._end_guard()

    def on_event(self, event: int, value: int, endpoint: str) -> None:
        if event == zmq.EVENT_ACCEPTED:
            self._connections.add(value)
        elif event == zmq.EVENT_DISCONNECTED:
            self._connections.open.discard(value)
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self.refuse("handshake", "a client's key is not among those allowed", self.endpoint)
        elif self._access.key:
            self.refuse("handshake", "a client has no key, or expects another's", self.endpoint)
        elif event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
            self.refuse("handshake", "a client expects a key, and there is none", self.endpoint)

    def refresh(self) -> None:
        """Take in what clients have sent, or a batch of it."""
        if not self.readable():
            return
        for _ in range(_BATCH):
            try:
                frame = self.socket.recv(NOWAIT, False)
            except zmq.Again:
                return
            # libzmq takes any frame that starts so for a subscription, even inside a message.
            if frame.bytes[:1] in (b"\x00", b"\x01"):
                self._take_notice(frame)
            else:
                self._take_request(frame)
        if self._resumed:
            self._resumed.cancel()
        self._resumed = self.loop.call_soon(self.refresh)

    def _take_notice(self, frame: zmq.Frame) -> None:
        self._request.clear()
        sender, prefix = peers.descriptor_of(frame), frame.bytes[1:]
        if frame.bytes[0] == 0:
            self._subscriptions.remove(prefix)
        elif not self._subscriptions.add(prefix):
            self._drop(sender, "subscriptions", "its subscriptions are too many or too long")
        elif prefix.startswith(f"~{ONLOOKER}/".encode()):
            self.read_events()
            self._connections.onlookers.add(sender)
        if self._connections.overspends(sender, 1 / _NOTICE_RATE):
            self._drop(sender, "flood", "it changes its subscriptions too often")
        self.changed.set()

    def _take_request(self, frame: zmq.Frame) -> None:
        if self._connections.overspends(sender := peers.descriptor_of(frame), 1 / _REQUEST_RATE):
            self._request.clear()
            self._drop(sender, "flood", "it sends too many requests")
            return
        if len(self._request) < 3:  # enough to be refused
            self._request.append(frame)
        if frame.more:
            return
        parts, self._request = self._request, []
        frames = [part.bytes for part in parts]
        senders = [functools.partial(peers.known_of, part) for part in parts]
        if all(self._access.may_command(self.endpoint, each) for each in senders):
            self.requests.append(frames)
            return
        self.refuse("forbidden", "a client that may only read sent a command", self.endpoint)
        with contextlib.suppress(Refused):
            given = wire.decode(frames)[1].get("id")
            if type(given) in (int, str) and len(str(given)) < 80 and given not in self.denied:
                self.denied.append(given)  # type: ignore[arg-type]

    def _drop(self, descriptor: int, reason: str, why: str) -> None:
        self.read_events()  # a descriptor that has been closed may now be something else's
        if self._connections.drop(descriptor):
            self.refuse(reason, f"a client was disconnected: {why}", self.endpoint)

    def _drop_stalled_onlookers(self) -> None:
        if self._connections.onlookers:
            self.read_events()
            for descriptor in self._connections.onlookers.intersection(self._connections.stalled()):
                self._connections.drop(descriptor)

    def marks(self, kind: str) -> set[str]:
        """The names in subscriptions of the form `~kind/name`."""
        return set(self.arrivals(kind))

    def arrivals(self, kind: str) -> dict[str, int]:
        """The `marks`, each with a number that rises whenever anyone subscribes to it anew."""
        start = f"~{kind}/".encode()
        return {
            mark[len(start) :].decode(errors="replace"): serial
            for mark, serial in self._subscriptions.marks.items()
            if mark.startswith(start)
        }

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for the subscriptions to meet a condition."""
        self.refresh()
        while not condition():
            self.changed.clear()
            await self.changed.wait()

    def send(self, topic: str, fields: wire.Fields) -> bool:
        """Adds `seq` to the fields, unless they have one."""
        sent = self.sent
        fields.setdefault("seq", count := sent.get(topic, 0))
        body = self._pack(fields)
        if (large := len(body) > _LARGE) and not self._make_room():
            return False
        try:
            _send(self.socket, topic.encode(), _MORE)
        except zmq.Again:
            self._drop_stalled_onlookers()
            return False
        if large:
            frame = zmq.Frame(body, track=True, copy=False)
            self._held.append((_send(self.socket, frame, NOWAIT, False, True), len(body)))
            self._held_bytes += len(body)
        else:
            _send(self.socket, body, NOWAIT)
        if count:
            sent.pop(topic)  # so that the topics are in the order of their last use
        elif len(sent) >= peers.MOST_TOPICS:
            for unused in list(itertools.islice(sent, 1000)):
                sent.pop(unused)
        sent[topic] = count + 1
        return True

    def _make_room(self) -> bool:
        """libzmq's queues count messages, so the bytes of large ones are counted here."""
        held = self._held
        while held and held[0][0].done:
            self._held_bytes -= held.popleft()[1]
        if self._held_bytes < _MOST_HELD:
            return True
        self._held = deque(each for each in held if not each[0].done)
        self._held_bytes = sum(size for _, size in self._held)
        if self._held_bytes < _MOST_HELD:
            return True
        if not self._lossless:
            self.read_events()
            for descriptor in self._connections.stalled():
                self._drop(descriptor, "stalled", f"it is {_MOST_HELD >> 20} MiB behind")
        self._drop_stalled_onlookers()
        return not self._lossless
