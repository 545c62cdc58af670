"""A publisher's clients: what they subscribe to, and their connections."""

import contextlib
import itertools
import select
import socket
import time
from collections import Counter

import zmq

from rtpf_nodes import wire

MOST_SUBSCRIPTIONS, MOST_MARKS = 20_000, 1000
MOST_TOPICS = 1 << 16  # that are remembered


class Subscriptions:
    def __init__(self) -> None:
        self.prefixes: set[bytes] = set()
        self.marks: dict[bytes, int] = {}
        self._wanted: dict[str, bool] = {}
        self._serial = itertools.count(1)

    def add(self, prefix: bytes) -> bool:
        """Returns whether it is within the limits."""
        mark = prefix.startswith(b"~")
        if prefix not in self.prefixes:
            full = len(self.marks) >= MOST_MARKS if mark else False
            if full or len(self.prefixes) >= MOST_SUBSCRIPTIONS or len(prefix) > wire.LONGEST_TOPIC:
                return False
            self.prefixes.add(prefix)
            self._wanted.clear()
        if mark:
            self.marks[prefix] = next(self._serial)
        return True

    def remove(self, prefix: bytes) -> None:
        self.prefixes.discard(prefix)
        self.marks.pop(prefix, None)
        self._wanted.clear()

    def wanted(self, topic: str) -> bool:
        if (known := self._wanted.get(topic)) is None:
            if len(self._wanted) >= MOST_TOPICS:
                self._wanted.clear()
            name = topic.encode()
            known = any(name[:end] in self.prefixes for end in range(len(name) + 1))
            self._wanted[topic] = known
        return known


class Connections:
    """Each is known by its descriptor.

    libzmq keeps whatever a client sends until it is read, and has no call that drops a client.
    """

    def __init__(self) -> None:
        self.open: set[int] = set()
        self.onlookers: set[int] = set()
        self._spent, self._second = Counter[int](), 0

    def add(self, descriptor: int) -> None:
        self.open.add(descriptor)
        # The last connection with that number has gone.
        self._spent.pop(descriptor, None)
        self.onlookers.discard(descriptor)

    def overspends(self, descriptor: int, share: float) -> bool:
        """Charge a connection a share of what it may send in a second."""
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._spent.clear()
        self._spent[descriptor] += round(share * 1e6)
        return self._spent[descriptor] > 1e6

    def stalled(self) -> list[int]:
        """Those that take no more bytes."""
        poller = select.poll()
        for descriptor in self.open:
            poller.register(descriptor, select.POLLOUT)
        return list(self.open - {descriptor for descriptor, _ in poller.poll(0)})

    def drop(self, descriptor: int) -> bool:
        """libzmq then frees all that it holds for the client. Returns whether it was open."""
        if descriptor not in self.open:
            return False
        self.open.remove(descriptor)
        with (
            contextlib.suppress(OSError),
            socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as connection,
        ):
            connection.shutdown(socket.SHUT_RDWR)
        return True


def known_of(frame: zmq.Frame, name: str) -> str:
    """A property of the connection that a frame came by, or "" if it has none."""
    try:
        return str(frame.get(name))
    except (zmq.ZMQError, UnicodeError):
        return ""


def descriptor_of(frame: zmq.Frame) -> int:
    """-1 for the notices that libzmq makes up when a client has gone."""
    try:
        return int(frame.get(zmq.SRCFD))
    except zmq.ZMQError:
        return -1
