"""The filter on sockets."""

import time
from collections.abc import Iterable

from rtpf import Estimate
from rtpf_nodes import messages
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.node import Consumer, Feed
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields


class FilterNode(Consumer):
    def __init__(
        self,
        filtering: Filtering,
        publisher: Publisher,
        feed: Feed,
        lag: int,
        horizon: float | None,
    ) -> None:
        super().__init__("filter", publisher, filtering.tally, feed)
        self.filtering, self._lag, self._horizon = filtering, lag, horizon
        filtering.pf.warm_up()

    def topics(self) -> Iterable[str]:
        return self.filtering.TOPICS

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        filtering, seq = self.filtering, fields.get("seq")
        self.tally.follow(topic, seq)
        work = filtering.take(topic, fields, arrived)
        try:
            while True:
                next(work)
                await self.turns.take()
        except StopIteration as end:
            estimate = end.value
        if estimate is None:
            return
        self.t, message = estimate.t, messages.from_estimate(estimate)
        message["source"], message["source_seq"] = topic, seq if type(seq) is int else None
        message["elapsed"] = elapsed = time.perf_counter() - arrived
        message["overran"] = filtering.deadline is not None and elapsed > filtering.deadline
        self.publisher.send("estimate", message)

        # Everything from here on is off the path between arrival and publishing.
        self.tally.counts["overran"] += message["overran"]
        kind, _, sensor = topic.partition("/")
        wanted = kind == "meas" and self.publisher.wanted(f"innovation/{sensor}")
        if wanted and (innovation := filtering.pf.innovation()):
            self.publisher.send(f"innovation/{sensor}", messages.from_innovation(innovation))
        if self._lag and estimate.stop != "predict" and self.publisher.wanted("smoothed"):
            self._send("smoothed", filtering.pf.smoothed())
        if self._horizon and self.publisher.wanted("forecast"):
            self._send("forecast", filtering.pf.forecast(estimate.t + self._horizon))
        filtering.pf.prepare()

    def _send(self, topic: str, estimate: Estimate | None) -> None:
        if estimate:
            self.publisher.send(topic, messages.from_estimate(estimate))
