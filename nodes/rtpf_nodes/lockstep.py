"""A source's wait for the filter's answer to each reading and input."""

import time
from collections.abc import Awaitable, Callable, Sequence

from rtpf.errors import Refused
from rtpf_nodes import topics, wire
from rtpf_nodes.node import Node
from rtpf_nodes.transport import Subscriber

_LOOK = 0.05  # s between looks at who subscribes
_LONG = 5.0  # s after which a wait is explained, and again after twice as long


class Lockstep:
    """Listens, for the source `node`, to the filters that publish on `endpoints`."""

    def __init__(self, node: Node, subscriber: Subscriber, endpoints: Sequence[str]) -> None:
        self._node, self._subscriber = node, subscriber
        self._endpoints = list(dict.fromkeys(endpoints))
        self._filters: dict[str, object] = {}  # `started`, of those that can reach us
        self._began = self._explain_after = 0.0
        self.awaited = ""
        """What it has long been waiting for."""
        subscriber.connect(self._endpoints, ["", f"~node/{node.name}"])

    async def connect(self) -> None:
        """Wait until every filter hears us, and its answers would arrive."""
        self._begin()
        while self._subscriber.readable() or not self._connected():
            await self._hear(lambda: f"a filter on {', '.join(self._endpoints)} that subscribes")

    async def exchange(
        self, topic: str, fields: wire.Fields, send: Callable[[], Awaitable[None]]
    ) -> None:
        """Send a message until it is answered: again whenever a filter has been replaced."""
        seq = fields["seq"] if type(fields.get("seq")) is int else None
        await self.connect()
        while True:
            asked = dict(self._filters)
            await send()
            self._begin()
            while self._filters == asked or not self._connected():
                answer = await self._hear(lambda: f"the answer to {topic!r} with seq {seq}")
                if answer and (answer.get("source"), answer.get("source_seq")) == (topic, seq):
                    self.awaited = ""
                    return
            self._node.report()  # the new filter must know that we are lossless
            self._node.tally.counts["resent"] += 1

    def _begin(self) -> None:
        self._began, self._explain_after, self.awaited = time.monotonic(), _LONG, ""

    def _connected(self) -> bool:
        hearing = self._node.publisher.marks("node") & self._filters.keys()
        return len(hearing) >= len(self._endpoints)

    async def _hear(self, awaited: Callable[[], str]) -> wire.Fields | None:
        """The next message, if it comes soon and is an answer."""
        subscriber, node = self._subscriber, self._node
        await node.turns.take()
        if (waited := time.monotonic() - self._began) > self._explain_after:
            self._explain_after, self.awaited = 2 * waited, awaited()
            node.tally.warn(f"has waited {waited:.0f} s for {self.awaited}")
        frames = subscriber.expect() or await subscriber.within(_LOOK)
        try:
            topic, fields = wire.decode(frames) if frames else ("", {})
        except Refused as error:
            node.tally.refuse(error, "an answer")
            return None
        _, kind, name, _ = topics.parse(topic)
        listeners = fields.get("subscribers")
        if kind == "status" and isinstance(listeners, list) and node.name in listeners:
            self._filters[name] = fields.get("started")
        return fields if kind in ("estimate", "refusal") else None
