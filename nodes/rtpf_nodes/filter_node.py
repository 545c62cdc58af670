"""The filter on sockets."""

import time
from collections.abc import Iterable

from rtpf import Estimate
from rtpf.update import Update
from rtpf_nodes import messages
from rtpf_nodes.commands import action_of
from rtpf_nodes.consumer import Consumer, Feed
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.node import TURN
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields

_PUBLISHING = 8e-6  # s of a deadline that are kept back for turning an estimate into a message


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

    def summary(self) -> Fields:
        self.filtering.note_unfused()
        return super().summary()

    def report(self) -> bool:
        self.filtering.note_unfused()
        return super().report()

    def admits(self, topic: str, fields: Fields) -> bool:
        return topic.startswith(self.filtering.TOPICS)

    def obey(self, topic: str, fields: Fields) -> None:
        action_of(fields, ())

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        filtering, seq = self.filtering, fields.get("seq")
        try:
            work = filtering.begin(topic, fields, arrived - _PUBLISHING)
            if isinstance(work, Update):
                work.promise()
                while work.draw():
                    if time.perf_counter() > arrived + TURN:
                        await self.turns.take()
                work = work.finish()
            if work is None:
                return
            message, deadline = messages.from_estimate(work), filtering.deadline
            message["source"], message["source_seq"] = topic, seq if type(seq) is int else None
            message["elapsed"] = elapsed = time.perf_counter() - arrived
            message["overran"] = overran = deadline is not None and elapsed > deadline
            self.publisher.send("estimate", message)
        finally:
            self.tally.follow(topic, seq)
        self.tally.counts["overran"] += overran
        self._follow_up(topic, work)

    def _follow_up(self, topic: str, estimate: Estimate) -> None:
        """All that need not come between arrival and publishing."""
        filtering, self.t = self.filtering, estimate.t
        filtering.count(topic, estimate)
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
