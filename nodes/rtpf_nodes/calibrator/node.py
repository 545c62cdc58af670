"""The calibrators on sockets."""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor

from rtpf.errors import Refused
from rtpf_nodes.calibrator.calibrating import Calibrating
from rtpf_nodes.calibrator.state_file import StateFile
from rtpf_nodes.commands import action_of
from rtpf_nodes.consumer import Consumer, Feed
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields

_SAVE_EVERY = 0.25  # s; two of these and two writes must fit in the second that a kill may cost
_QUIET = 0.4  # s without a message, after which readings stop waiting for more of the reference


class CalibratorNode(Consumer):
    def __init__(
        self, calibrating: Calibrating, publisher: Publisher, feed: Feed, file: StateFile | None
    ) -> None:
        super().__init__("calibrator", publisher, calibrating.tally, feed)
        self.calibrating, self._file = calibrating, file
        self._heard, self._unsaved = time.perf_counter(), False

    def topics(self) -> Iterable[str]:
        return self.calibrating.topics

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
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            if self._unsaved:
                self._unsaved = False
                try:
                    await asyncio.wrap_future(writer.submit(file.write, file.snapshot()))
                    self.tally.counts["saved"] += 1
                except UsageError as error:
                    self._unsaved = True
                    self.tally.refuse(Refused("not_saved", str(error)), "the state")

    def admits(self, topic: str, fields: Fields) -> bool:
        return topic in self.calibrating.topics

    def obey(self, topic: str, fields: Fields) -> None:
        action_of(fields, ())

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        if topic in self.calibrating.topics:  # a subscription to imu1 also brings imu10
            self.tally.follow(topic, fields.get("seq"))
            self._heard, self._unsaved = arrived, True
            self._publish(self.calibrating.take(topic, fields))

    def summary(self) -> Fields:
        fitted = {name: self.calibrating.fields(name) for name in self.calibrating.sensors}
        return super().summary() | {"calibration": fitted}

    def report(self) -> bool:
        if self.state == "finished" or time.perf_counter() > self._heard + _QUIET:
            self._unsaved |= bool(self.calibrating.settle())
        self._publish(self.calibrating.sensors)  # again, for whoever has joined since
        return super().report()

    def _publish(self, sensors: Iterable[str]) -> None:
        self.t = self.calibrating.t
        for sensor in sensors:
            self.publisher.send(f"calibration/{sensor}", self.calibrating.fields(sensor))
