"""One vehicle's calibrators as a consumer of messages, which are each counted once."""

from collections.abc import Callable, Mapping
from functools import partial

from rtpf import Calibration, Model, ModelError, Refused
from rtpf.innovation import Innovation
from rtpf_nodes import messages
from rtpf_nodes.calibrator.fits import Fits
from rtpf_nodes.calibrator.job import Job, Plan, Timing
from rtpf_nodes.calibrator.ordering import Entry, Ordering
from rtpf_nodes.recent import Recent
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields

# These are not faults in the input.
_EXPECTED = ("gated", "held", "empty", "no_truth", "shared", "frozen", "references")


class Calibrating:
    """Feeds its `fits` in order of time. Methods that change calibrations return their sensors."""

    def __init__(
        self,
        model: Model | None,
        plans: Mapping[str, Plan],
        tally: Tally,
        timing: Timing = Timing(),  # noqa: B008
    ) -> None:
        self.tally, self.sensors, self.t = tally, list(plans), 0.0
        self.fits = Fits(model, plans, timing)
        self.topics, self._jobs = self.fits.topics, self.fits.jobs
        self._ordering = Ordering(timing.window, timing.delays, self._use, self._cut, self._drop)
        self._innovations = Recent(2 * timing.window)
        self._resets: object = None
        self._changed: dict[str, None] = {}

    @property
    def waiting(self) -> int:
        return len(self._ordering) + sum(job.waiting for job in self._jobs.values())

    def is_reading(self, topic: str) -> bool:
        """Whether no other message depends on one of this topic."""
        return all(topic not in job.topics or job.reads(topic) for job in self._jobs.values())

    def shed(self, topic: str) -> None:
        """A message of the topic has been left out."""
        self._ordering.shed(topic)

    def take(self, topic: str, fields: Fields) -> list[str]:
        """Raises `Refused`."""
        kind, _, name = topic.partition("/")
        if kind == "innovation" and self.fits.calibrator:
            innovation = messages.to_innovation(fields, self.fits.calibrator.model)
            if fields.get("resets") != self._resets:
                self._resets = fields.get("resets")
                self._innovations.times.clear()
                self.fits.calibrator.restart_time()
            return self.take_innovation(name, innovation)
        self._ordering.offer(topic, fields)
        return self._news()

    def take_innovation(self, sensor: str, innovation: Innovation) -> list[str]:
        """Their order does not matter, and the filter has judged their stamps."""
        fits = self.fits
        assert fits.calibrator is not None
        key = (sensor, innovation.t, innovation.residual.tobytes())
        if not self._innovations.add(key, innovation.t):
            raise Refused("duplicate", "the same innovation came before")
        changed = []
        if innovation.version > fits.top:
            for name in fits.modelled:
                changed += fits.overtake(name, innovation.version)
        fit = partial(fits.calibrator.against_filter, innovation)
        return fits.renew(fits.modelled) if self._attempt(sensor, innovation.t, fit) else changed

    def _use(self, entry: Entry) -> None:
        """Give a message to its jobs. Those that fit it count it, and otherwise we do."""
        topic, errors, fitters = entry.topic, [], 0
        for job in self._jobs.values():
            if topic not in job.topics:
                continue
            fitters += (fitted := topic == job.subject)
            try:
                if entry.broken:
                    job.miss(topic, entry.t)
                job.take(topic, entry.t, entry.fields)
            except Refused as error:  # another sensor may yet have a use for it
                if fitted:
                    self._drop(entry, error)
                errors.append(error)
        if fitters:
            self.tally.counts["received"] += fitters - 1
        elif errors:
            self._drop(entry, errors[0])
        else:
            self.tally.counts["references"] += 1
        self._fit(hurry=False)

    def _drop(self, entry: Entry, error: Refused) -> None:
        self.tally.refuse(error, f"{entry.topic} at t = {entry.t}")

    def _cut(self) -> None:
        """What has come so far is not to be paired with anything that follows."""
        self._fit(hurry=True)
        for job in self._jobs.values():
            self._restart(job)
        if self.fits.calibrator:
            self.fits.calibrator.restart_time()

    def _restart(self, job: Job) -> None:
        self.tally.counts["no_truth"] += job.waiting
        job.restart()

    def settle(self, final: bool = True) -> list[str]:
        """Use all the readings that can be used now. If `final`, no more will come."""
        self._ordering.flush(final)
        self._fit(hurry=True)
        for name, job in self.fits.instruments.items():
            if name not in self.fits.frozen and job.catch_up():
                self._changed |= dict.fromkeys(self.fits.renew([name]))
        return self._news()

    def _fit(self, hurry: bool) -> None:
        fits = self.fits
        for name, job in self._jobs.items():
            changed = [name] if name in fits.instruments else fits.modelled
            for t, fit in job.ready(hurry):
                if self._attempt(name, t, fit):
                    self._changed |= dict.fromkeys(fits.renew(changed))

    def _news(self) -> list[str]:
        changed, self._changed = self._changed, {}
        return list(changed)

    def _attempt(self, sensor: str, t: float, fit: Callable[[], object]) -> bool:
        fits, frozen = self.fits, self.fits.frozen
        try:
            idle = frozen and sensor not in fits.instruments and frozen.keys() >= {*fits.modelled}
            if sensor in frozen or idle:
                raise Refused("frozen", "the calibration is frozen")
            changed = fit() is not False
        except (Refused, ModelError) as error:
            if isinstance(error, Refused) and error.reason in _EXPECTED:
                self.tally.counts[error.reason] += 1
            else:
                self.tally.refuse(error, f"{sensor} at t = {t}")
            return False
        self.t = t
        self.tally.counts["used"] += 1
        return changed

    def obey(self, action: str, sensors: list[str], hurry: bool) -> list[str]:
        """Readings that came before a command are fitted before it, or in a `hurry` shed."""
        if hurry:
            self.tally.counts["shed"] += self._ordering.discard()
        changed = [] if hurry else self.settle(final=False)
        for name in sensors if action == "reset" or hurry else ():
            if job := self._jobs.get(name):
                self._restart(job)
        carry_out = {"freeze": self.fits.freeze, "thaw": self.fits.thaw, "reset": self.fits.reset}
        return list(dict.fromkeys(changed + carry_out[action](sensors)))

    def calibration(self, sensor: str) -> Calibration:
        return self.fits.calibration(sensor)

    def fields(self, sensor: str) -> Fields:
        return messages.from_calibration(self.calibration(sensor), self.t)

    def state(self) -> Fields:
        return {"t": self.t, "ordering": self._ordering.state()} | self.fits.state()

    def restore(self, state: Fields, leap: int) -> None:
        """Versions go on from `leap` above those saved."""
        self.t = state["t"]
        self.fits.restore(state, leap)
        self._ordering.restore(state["ordering"])
        self.tally.counts["received"] += self.waiting
