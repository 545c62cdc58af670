"""The calibrators on sockets."""

from collections.abc import Iterable

from rtpf_nodes.calibrating import Calibrating
from rtpf_nodes.node import Consumer, Feed
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields


class CalibratorNode(Consumer):
    def __init__(self, calibrating: Calibrating, publisher: Publisher, feed: Feed) -> None:
        super().__init__("calibrator", publisher, calibrating.tally, feed)
        self.calibrating = calibrating

    def topics(self) -> Iterable[str]:
        return self.calibrating.topics

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        if topic in self.calibrating.topics:  # a subscription to imu1 also brings imu10
            self.tally.follow(topic, fields.get("seq"))
            if self.calibrating.take(topic, fields):
                self._publish()
            self.t = self.calibrating.t

    def summary(self) -> Fields:
        fitted = {name: self.calibrating.fields(name) for name in self.calibrating.sensors}
        return super().summary() | {"calibration": fitted}

    def report(self) -> bool:
        self._publish()  # again, for whoever has joined since
        return super().report()

    def _publish(self) -> None:
        for sensor in self.calibrating.sensors:
            self.publisher.send(f"calibration/{sensor}", self.calibrating.fields(sensor))
