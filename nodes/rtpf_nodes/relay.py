"""The node that sends estimates on as UDP datagrams, to close a loop."""

import socket
from collections.abc import Iterable, Sequence

from rtpf.errors import Refused
from rtpf_nodes.consumer import Consumer, Feed
from rtpf_nodes.endpoints import is_loopback
from rtpf_nodes.outputs import Datagram
from rtpf_nodes.sources.links import udp_place
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields

_LONGEST_WAIT = 0.5  # s for which a flood of estimates may hold all of them back


def destination(address: str, insecure: bool) -> tuple[str, int]:
    """Host and port. Raises ValueError."""
    if not (place := udp_place(address)):
        raise ValueError(f"{address!r} is not an address like udp://127.0.0.1:5501")
    if not (insecure or is_loopback(place[0])):
        raise ValueError(
            f"anyone on the way to {address} could read or forge the estimates; send to "
            "127.0.0.1, or set insecure = true in the rig"
        )
    return place


class Output:
    """Messages of one `topic`, to one `place`. Raises OSError if the host is not known."""

    def __init__(self, topic: str, datagram: Datagram, place: tuple[str, int]) -> None:
        self.topic, self._datagram = topic, datagram
        found = socket.getaddrinfo(*place, type=socket.SOCK_DGRAM)
        first = min(found, key=lambda each: each[0] != socket.AF_INET)
        family, self._address = first[0], first[4]
        # Not connected, so that a receiver that starts late costs no datagram after its start.
        self.socket = socket.socket(family, socket.SOCK_DGRAM)
        self.socket.setblocking(False)

    def send(self, estimate: Fields) -> None:
        """Raises `Refused`."""
        try:
            self.socket.sendto(self._datagram.of(estimate), self._address)
        except OSError as error:
            raise Refused("not_sent", f"cannot send to {self._address}: {error}") from None


class Relay(Consumer):
    """It reads all that waits before it sends, and then sends only each topic's newest."""

    def __init__(self, publisher: Publisher, feed: Feed, outputs: Sequence[Output]) -> None:
        super().__init__("relay", publisher, Tally("relay"), feed)
        self._outputs, self._topics = outputs, {each.topic for each in outputs}
        self._newest: dict[str, Fields] = {}
        self._since, self._advised = 0.0, False

    def topics(self) -> Iterable[str]:
        return self._topics

    def admits(self, topic: str, fields: Fields) -> bool:
        return topic in self._topics

    def obey(self, topic: str, fields: Fields) -> None:
        raise Refused("unknown_command", "the relay takes no commands")

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        self.silence.hear(arrived)
        self.tally.follow(topic, fields.get("seq"))
        self.tally.counts["superseded"] += topic in self._newest
        self._since = self._since if self._newest else arrived
        self._newest[topic] = fields

    def idle(self) -> bool:
        newest, self._newest = self._newest, {}
        for output in self._outputs if newest else ():
            if estimate := newest.get(output.topic):
                try:
                    output.send(estimate)
                    self.tally.counts["sent"] += 1
                    self.t = estimate.get("t", self.t)
                except Refused as error:
                    self.tally.refuse(error, output.topic)
        return False

    def chores(self, now: float) -> None:
        if now > self._since + _LONGEST_WAIT:
            self.idle()

    def hear(self, node: str, status: Fields) -> None:
        super().hear(node, status)
        if status.get("vehicles") and not (self._advised or any("/" in t for t in self._topics)):
            self._advised = True
            self.tally.warn("the filter follows a fleet, and no [[output]] names a `vehicle`")

    async def work(self) -> None:
        try:
            await super().work()
        finally:
            for output in self._outputs:
                output.socket.close()
