"""The filter as a consumer of messages. The node and `rtpf run` both go through it."""

from collections.abc import Generator

from rtpf import Estimate, ParticleFilter
from rtpf.fields import required
from rtpf_nodes import messages
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields


class Filtering:
    TOPICS = ("meas/", "input/", "calibration/")

    def __init__(self, pf: ParticleFilter, deadline: float | None, tally: Tally) -> None:
        self.pf, self.deadline, self.tally = pf, deadline, tally

    def take(
        self, topic: str, fields: Fields, arrived: float | None = None
    ) -> Generator[None, None, Estimate | None]:
        """Yields between chunks and returns the estimate. Raises `Refused` or `ModelError`."""
        kind, _, name = topic.partition("/")
        counts = self.tally.counts
        if kind == "calibration":
            newer = self.pf.calibrate(name, messages.to_calibration(fields))
            counts["calibrations" if newer else "old_calibrations"] += 1
            return None
        t = required(fields, "t")
        if kind == "input":
            estimate = self.pf.input(name, fields, t=t)
            counts["inputs"] += 1
            return estimate
        update = self.pf.begin(name, fields, t=t, deadline=self.deadline, arrived=arrived)
        while update.draw():
            yield
        estimate = update.finish()
        counts[estimate.rejected or "fused"] += 1
        return estimate

    def take_whole(self, topic: str, fields: Fields) -> Estimate | None:
        work = self.take(topic, fields)
        try:
            while True:
                next(work)
        except StopIteration as end:
            estimate: Estimate | None = end.value
            return estimate
