"""The filter as a consumer of messages. The node and `rtpf run` both go through it."""

import math
from collections.abc import Collection, Generator

from rtpf import Calibration, Estimate, ParticleFilter, Refused
from rtpf.fields import required
from rtpf_nodes import messages
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields

_JUMP = 600.0  # s; a longer gap is suspect if it is also a thousand times the longest so far


class Filtering:
    """`passing` are topics for the calibrator alone. It fits the sensors in `ready_made` by their
    kind, so the model need not have them, nor give them the same parameters.
    """

    TOPICS = ("meas/", "input/", "calibration/")

    def __init__(
        self,
        pf: ParticleFilter,
        deadline: float | None,
        tally: Tally,
        passing: Collection[str] = (),
        ready_made: Collection[str] = (),
    ) -> None:
        self.pf, self.deadline, self.tally = pf, deadline, tally
        self._passing, self._ready_made = passing, ready_made
        self._latest = self._suspect = math.nan
        self._longest_gap = 0.0

    def take(
        self, topic: str, fields: Fields, arrived: float | None = None
    ) -> Generator[None, None, Estimate | None]:
        """Yields between chunks and returns the estimate. Raises `Refused` or `ModelError`."""
        kind, _, name = topic.partition("/")
        counts = self.tally.counts
        if topic in self._passing:
            return None
        if kind == "calibration":
            counts["calibrations"] += self.calibrate(name, messages.to_calibration(fields))
            return None
        t = required(fields, "t")
        self._check_jump(t)
        if kind == "input":
            estimate = self.pf.input(name, fields, t=t)
            counts["inputs"] += 1
            return self._taken(estimate)
        update = self.pf.begin(name, fields, t=t, deadline=self.deadline, arrived=arrived)
        while update.draw():
            yield
        estimate = update.finish()
        counts[estimate.rejected or "fused"] += 1
        if estimate.rejected == "empty" and counts["empty"] == 1:
            channels = list(self.pf.model.sensors[name].channels)
            self.tally.warn(f"{topic} at t = {t} has none of the channels {channels}")
        return self._taken(estimate)

    def calibrate(self, sensor: str, calibration: Calibration) -> bool:
        """Returns whether the filter has taken it. Raises `Refused`."""
        if sensor in self._ready_made:
            prior, std = self.pf.model.priors.get(sensor), calibration.std
            if prior is None or set(prior.names) != set(calibration.names):
                return False
            # The fit began without the model's prior, and must first know as much.
            wider = any(std[n] > known for n, known in zip(prior.names, prior.std, strict=True))
            if wider and calibration.status != "converged":
                return False
            if not prior.std.any():
                calibration = Calibration(calibration.version, calibration.value)
        return self.pf.calibrate(sensor, calibration)

    def _check_jump(self, t: float) -> None:
        """One wild stamp would make all that follow it late, so a jump needs a second witness."""
        suspect, self._suspect = self._suspect, math.nan
        if (
            t - self._latest > 1000 * self._longest_gap > 0
            and t - self._latest > _JUMP
            and not t >= suspect
        ):
            self._suspect = t
            raise Refused("gap", f"t = {t} jumps from {self._latest}; the next must confirm that")

    def _taken(self, estimate: Estimate) -> Estimate:
        self._longest_gap = max(self._longest_gap, estimate.t - self._latest)
        self._latest = estimate.t
        return estimate

    def take_whole(self, topic: str, fields: Fields) -> Estimate | None:
        work = self.take(topic, fields)
        try:
            while True:
                next(work)
        except StopIteration as end:
            estimate: Estimate | None = end.value
            return estimate
