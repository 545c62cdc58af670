"""The calibrators on sockets."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from rtpf.errors import Refused
from rtpf_nodes import topics
from rtpf_nodes.calibrator.fleet import Calibrators
from rtpf_nodes.calibrator.state_file import StateFile
from rtpf_nodes.consumer import Consumer, Feed
from rtpf_nodes.errors import UsageError
from rtpf_nodes.inbox import Waiting
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields

_SAVE_EVERY = 0.25  # s; two of these and two writes must fit in the second that a kill may cost
_SAVING = 0.1  # the share of the time that a large state may take
_REPEATS = 50  # calibrations that are sent again with each heartbeat, or each round of chores
_READINGS, _REFERENCES = 16, 256  # overdue messages that are kept


class CalibratorNode(Consumer):
    """`fleet` has the patterns of its vehicles, or is None if the rig names no fleet."""

    def __init__(
        self,
        calibrators: Calibrators,
        publisher: Publisher,
        feed: Feed,
        file: StateFile | None,
        max_age: float = math.inf,
        fleet: Sequence[str] | None = None,
    ) -> None:
        super().__init__("calibrator", publisher, calibrators.tally, feed, max_age)
        self.calibrators, self._file, self._fleet = calibrators, file, fleet
        self._began = time.perf_counter()
        self._filters: dict[str, object] = {}  # when each filter node started
        self._repeats = deque[str]()  # the calibrations that are next to be sent again
        self._owed = False  # whether a filter that has just started is waiting for those
        self._asking = True  # for an estimate, which tells the versions that the filter holds

    def topics(self) -> Iterable[str]:
        own = [*self.calibrators.topics, "estimate"]
        if self._fleet is None:
            return own
        starts = [pattern for pattern in self._fleet if pattern.endswith("*")]
        names = [name for name in self._fleet if name not in starts]
        wanted = [topics.of(name, each) for name in names for each in (*own, "command/calibrator")]
        return own + wanted + (topics.prefixes(starts) if starts or not names else [])

    async def work(self) -> None:
        if (file := self._file) is None:
            return await super().work()
        writer = ThreadPoolExecutor(1)
        saver = asyncio.create_task(self._keep_saved(file, writer))
        try:
            await super().work()
        except asyncio.CancelledError:
            writer.shutdown()  # an older state must not land on top of the last
            file.write(file.snapshot(stopped=True))
            raise
        finally:
            saver.cancel()

    async def _keep_saved(self, file: StateFile, writer: Executor) -> None:
        def write(snapshot: Fields) -> float:
            began = time.thread_time()
            file.write(snapshot)
            return time.thread_time() - began

        cost = 0.0
        while True:
            await asyncio.sleep(max(_SAVE_EVERY, cost / _SAVING))
            if self.calibrators.unsaved:
                self.calibrators.unsaved = False
                try:
                    began, snapshot = time.thread_time(), file.snapshot()
                    cost = time.thread_time() - began
                    cost += await asyncio.wrap_future(writer.submit(write, snapshot))
                    self.tally.counts["saved"] += 1
                except UsageError as error:
                    self.calibrators.unsaved = True
                    self.tally.refuse(Refused("not_saved", str(error)), "the state")

    def hear(self, node: str, status: Fields) -> None:
        super().hear(node, status)
        if type(count := status.get("vehicles")) is not int or node == self.name:
            return
        if count > 0 and self._fleet is None:
            self._fleet = []
            self.subscriber.socket.subscribe("")  # a vehicle's name comes first, and is unknown
        if self._filters.get(node) != status.get("started") and len(self._filters) < 1000:
            self._filters[node] = status.get("started")
            self._repeats, self._owed = deque(self.calibrators.all()), True
            if not self._asking:
                self._ask(True)

    def _ask(self, on: bool) -> None:
        socket, self._asking = self.subscriber.socket, on
        (socket.subscribe if on else socket.unsubscribe)("estimate")

    def admits(self, topic: str, fields: Fields) -> bool:
        if self.calibrators.wants(topic):  # a subscription to imu1 also brings imu10
            self.tally.follow(topic, fields.get("seq"), fields.get("t"))
            self.silence.hear(time.perf_counter())
            return True
        vehicle, kind, _, _ = topics.parse(topic)
        if kind == "estimate" and vehicle in self.calibrators.vehicles:
            if changed := self.calibrators.overtake(vehicle, fields.get("calibration")):
                if not self.tally.counts["overtaken"]:
                    self.tally.warn(f"the filter keeps its own {changed[0]} until ours is as good")
                self.tally.counts["overtaken"] += len(changed)
                self._publish(changed)
            if not vehicle and self._asking:
                self._ask(False)
        return False

    def thin(self, overdue: list[Waiting], is_newest: Callable[[Waiting], bool]) -> list[Waiting]:
        """Keeps the last few in a row, and many more of those that readings are paired with.

        What is shed depends on no value, and so biases no fit.
        """
        kept, room = [], {True: _READINGS, False: _REFERENCES}
        for each in reversed(overdue):
            if topics.parse(each.topic).kind != "command":
                room[reading := self.calibrators.is_reading(each.topic)] -= 1
                if room[reading] < 0 and not is_newest(each):
                    self.calibrators.shed(each.topic)
                    continue
            kept.append(each)
        return kept[::-1]

    def obey(self, topic: str, fields: Fields) -> None:
        self._publish(self.calibrators.obey(topic, fields, live=True))

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        self._publish(self.calibrators.take(topic, fields))

    def chores(self, now: float) -> None:
        self._publish(self.calibrators.age(now - self._began))
        if self._owed:
            self._repeat()

    def idle(self) -> bool:
        """At a stream's end, a large fleet is settled in parts, with heartbeats in between."""
        changed = self.calibrators.settle_some() if self._ending else []
        self._publish(changed)
        return bool(changed)

    def finish(self) -> None:
        self.calibrators.settle()
        self._publish(self.calibrators.all())

    def summary(self) -> Fields:
        every = self.calibrators.all()
        fitted = {t.replace("calibration/", "", 1): self.calibrators.fields(t) for t in every}
        return super().summary() | {"calibration": fitted}

    def status(self) -> Fields:
        status = super().status()
        status["counters"]["received"] = self.tally.counts["received"] + self.inbox.count
        status["waiting"] += self.calibrators.waiting
        return status | {"vehicles": len(self.calibrators.vehicles) - 1}

    def report(self) -> bool:
        self._repeats = self._repeats or deque(self.calibrators.all())
        self._repeat()  # for whoever has joined since
        return super().report()

    def _repeat(self) -> None:
        due = [self._repeats.popleft() for _ in range(min(_REPEATS, len(self._repeats)))]
        self._publish(t for t in due if topics.parse(t).vehicle in self.calibrators.vehicles)
        self._owed &= bool(self._repeats)

    def _publish(self, changed: Iterable[str]) -> None:
        for topic in changed:
            self.publisher.send(topic, fields := self.calibrators.fields(topic))
            self.t = fields["t"]
