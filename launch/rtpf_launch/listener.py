"""What the supervisor hears from the nodes."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Sequence

from rtpf.errors import Refused
from rtpf.fields import required
from rtpf_nodes import results, topics, wire
from rtpf_nodes.node import Turns
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Subscriber

NAME = "supervisor"
_MOST_TRUTHS = 10_000


class Bookmark:
    """Where a source has got to, for its successor.

    It has sent `position` messages, the last `since_truth` of them after its last truth. `truths`
    has each vehicle's latest.
    """

    def __init__(self) -> None:
        self.position = self.since_truth = 0
        self.truths = OrderedDict[str, wire.Fields]()


class Listener:
    """Passes results on to `kept`, and statuses to `hear`. `t` is the latest stamp of the stream.

    A fleet's topics have no common prefix, and a subscription to all makes the filter compute
    what it otherwise would not. So that one is dropped while the estimates show no fleet, unless
    `everything` is needed.
    """

    def __init__(
        self, kept: results.Results, hear: Callable[[str, wire.Fields], None], everything: bool
    ) -> None:
        self._results, self._hear, self._everything = kept, hear, everything
        self.tally, self.bookmark = Tally(NAME), Bookmark()
        self.t: float | None = None

    async def follow_source(self, subscriber: Subscriber, endpoints: Sequence[str]) -> None:
        subscriber.connect(endpoints, ["", f"~node/{NAME}"])
        turns, bookmark = Turns(), self.bookmark
        while True:
            topic, fields = self._take(await subscriber.receive())
            if topic.kind not in ("status", "origin"):
                bookmark.position += 1
                bookmark.since_truth += 1
            elif type(position := fields.get("position")) is int:
                bookmark.position = position
            if topic.local == "truth":
                bookmark.truths[topic.vehicle], bookmark.since_truth = fields, 0
                if len(bookmark.truths) > _MOST_TRUTHS:
                    bookmark.truths.popitem(last=False)
            await turns.take()

    async def follow(self, subscriber: Subscriber) -> None:
        turns = Turns()
        while True:
            self._take(await subscriber.receive())
            await turns.take()

    async def follow_nodes(self, subscriber: Subscriber, endpoints: Sequence[str]) -> None:
        subscriber.connect(endpoints, ["", "estimate", "calibration/", "status/", f"~node/{NAME}"])
        turns, wide = Turns(), True
        while True:
            self._take(await subscriber.receive())
            if wide != (self._everything or self._results.latest is None):
                wide = not wide
                (subscriber.socket.subscribe if wide else subscriber.socket.unsubscribe)("")
            await turns.take()

    def _take(self, frames: list[bytes]) -> tuple[topics.Topic, wire.Fields]:
        """The fields are empty unless they are of use here. The nodes count garbage."""
        name, fields = frames[0][: wire.LONGEST_TOPIC].decode(errors="replace"), wire.Fields()
        topic = topics.parse(name)
        self._everything |= bool(topic.vehicle)
        with contextlib.suppress(Refused):
            if topic.kind == "status" and not topic.vehicle:
                fields = wire.decode(frames)[1]
                self._everything |= bool(fields.get("vehicles"))
                self._hear(topic.name, fields)
            elif topic.kind in results.KINDS:
                fields = wire.decode(frames)[1]
                self.tally.follow(name, fields.get("seq"))
                self._results.take(name, fields)
                self.t = self.t if topic.kind == "calibration" else required(fields, "t")
        return topic, fields
