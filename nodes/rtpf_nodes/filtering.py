"""The filter as a consumer of messages. The node and `rtpf run` both go through it."""

import math
from collections.abc import Collection

from rtpf import Calibration, Estimate, ParticleFilter, Refused
from rtpf.fields import required
from rtpf.update import Update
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

    def take_whole(self, topic: str, fields: Fields) -> Estimate | None:
        """Raises `Refused` or `ModelError`."""
        work = self.begin(topic, fields)
        estimate = work.complete() if isinstance(work, Update) else work
        if estimate:
            self.count(topic, estimate)
        return estimate

    def begin(
        self, topic: str, fields: Fields, arrived: float | None = None
    ) -> Update | Estimate | None:
        """A reading's update, or an input's estimate. Either estimate must then go to `count`."""
        kind, _, name = topic.partition("/")
        if topic in self._passing:
            return None
        if kind == "calibration":
            taken = self.calibrate(name, messages.to_calibration(fields))
            self.tally.counts["calibrations"] += taken
            return None
        t = fields.get("t")
        if type(t) is not float or not 0 <= t - self._latest <= _JUMP:
            self._check_jump(t := required(fields, "t"))
        self._suspect = math.nan
        if kind == "input":
            return self.pf.input(name, fields, t=t)
        return self.pf.begin(name, fields, t=t, deadline=self.deadline, arrived=arrived)

    def count(self, topic: str, estimate: Estimate) -> None:
        """The bookkeeping, which can wait until the estimate has been published."""
        counts, (kind, _, name) = self.tally.counts, topic.partition("/")
        counts["inputs" if kind == "input" else estimate.rejected or "fused"] += 1
        if estimate.rejected == "empty" and counts["empty"] == 1:
            channels = list(self.pf.model.sensors[name].channels)
            self.tally.warn(f"{topic} at t = {estimate.t} has none of the channels {channels}")
        self._longest_gap = max(self._longest_gap, estimate.t - self._latest)
        self._latest = estimate.t

    def note_unfused(self) -> None:
        """Not cheap enough for every message."""
        self.tally.note_unfused(self.pf.unfused)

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
        if (
            t - self._latest > 1000 * self._longest_gap > 0
            and t - self._latest > _JUMP
            and not t >= self._suspect
        ):
            self._suspect = t
            raise Refused("gap", f"t = {t} jumps from {self._latest}; the next must confirm that")
