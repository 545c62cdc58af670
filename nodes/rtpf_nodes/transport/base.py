"""What both kinds of socket share: the event loop's watch, and news of their connections."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

import zmq
from zmq.utils.monitor import recv_monitor_message

from rtpf.errors import Refused
from rtpf_nodes.tally import Tally

NOWAIT = int(zmq.NOBLOCK)
HANDSHAKE_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)


class Watched(ABC):
    """Faults of its connections are counted in `tally`, which a node replaces with its own."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], kind: int, events: int) -> None:
        self.tally, self.loop = Tally("transport"), asyncio.get_running_loop()
        self.socket = socket = context.socket(kind)
        socket.linger = 0
        # The peer's kernel answers these however slow the peer is. ZMTP's heartbeats queue behind
        # unread messages, and so would drop a subscriber that holds back a lossless stream.
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 2
        socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 5
        address = f"inproc://monitor-{socket.underlying}-{id(self)}"
        socket.monitor(address, events)
        self._monitor = context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # libzmq's own thread would wait for room
        self._monitor.connect(address)
        self.loop.add_reader(self._monitor.fileno(), self.read_events)
        self.read_events()

    @abstractmethod
    def on_event(self, event: int, value: int, endpoint: str) -> None: ...

    def read_events(self) -> None:
        while self._monitor.getsockopt(_EVENTS) & _READABLE:  # type: ignore[operator]
            news = recv_monitor_message(self._monitor)
            endpoint = news["endpoint"].decode(errors="replace")
            self.on_event(news["event"], int(news["value"]), endpoint)

    def refuse(self, reason: str, detail: str, place: str) -> None:
        self.tally.refuse(Refused(reason, detail), place)

    def watch(self, callback: Callable[[], object]) -> None:
        self.loop.add_reader(self.socket.fileno(), callback)

    def readable(self) -> bool:
        return bool(self.socket.getsockopt(_EVENTS) & _READABLE)  # type: ignore[operator]

    def close(self, linger: float | None = 0.0) -> None:
        """`linger` is how long (s) unsent messages may take; None is without limit."""
        self.loop.remove_reader(self.socket.fileno())
        self.loop.remove_reader(self._monitor.fileno())
        self.socket.disable_monitor()
        self._monitor.close(0)
        self.socket.close(-1 if linger is None else round(linger * 1000))
