"""The calibrators as a consumer of messages. The node and `rtpf run` both go through it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rtpf import Calibration, Calibrator, Model, ModelError, Refused
from rtpf.fields import required
from rtpf.innovation import Innovation
from rtpf_nodes import messages
from rtpf_nodes.calibrator.instrument_job import InstrumentJob
from rtpf_nodes.calibrator.job import Job, Plan
from rtpf_nodes.calibrator.model_jobs import MotionJob, SensorJob
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields

_EXPECTED = ("gated", "held", "empty", "no_truth", "shared")  # not faults in the input


class Calibrating:
    """`plans` says how each sensor is calibrated. `topics` are the messages that it needs.

    `memory` (s) and `drift` (by sensor and parameter, per root second) let calibrations change.
    """

    def __init__(
        self,
        model: Model | None,
        plans: Mapping[str, Plan],
        tally: Tally,
        memory: float | None = None,
        drift: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        self.tally, self.sensors, self.t = tally, list(plans), 0.0
        self._plans, drift = plans, dict(drift or {})
        if strangers := set(drift) - set(plans):
            raise ValueError(f"{min(strangers)!r} has a drift, but is not calibrated")
        self._instruments = {
            name: InstrumentJob(name, plan, memory, drift.pop(name, None))
            for name, plan in plans.items()
            if plan.instrument
        }
        self._jobs: dict[str, Job] = dict(self._instruments)
        self._modelled = [name for name in plans if name not in self._instruments]
        self._calibrator: Calibrator | None = None
        self.topics: set[str] = set()
        if self._modelled:
            self._add_modelled(model, memory, drift)
        self.topics = self.topics.union(*(job.topics for job in self._jobs.values()))

    def _add_modelled(
        self, model: Model | None, memory: float | None, drift: Mapping[str, Mapping[str, float]]
    ) -> None:
        if model is None:
            raise ValueError(f"{self._modelled[0]!r} needs a `kind`, or the rig a model")
        for name in self._modelled:
            if name != "motion":
                model.sensor(name)
            if name not in model.priors or not model.priors[name].std.any():
                raise ModelError(f"{name!r} has no parameter with a prior to calibrate")
        self._calibrator = calibrator = Calibrator(model, memory=memory, drift=drift)
        for name in self._modelled:
            if (plan := self._plans[name]).reference == "filter":
                # One sensor's error may show only in another's readings.
                self.topics |= {f"innovation/{each}" for each in model.sensors}
            elif name == "motion":
                self._jobs[name] = MotionJob(calibrator, plan)
            else:
                self._jobs[name] = SensorJob(calibrator, name, plan)

    def take(self, topic: str, fields: Fields) -> list[str]:
        """Returns the sensors whose calibrations have changed. Raises `Refused`."""
        kind, _, name = topic.partition("/")
        if kind == "innovation" and self._calibrator:
            innovation = messages.to_innovation(fields, self._calibrator.model)
            return self.take_innovation(name, innovation)
        t = required(fields, "t")
        for job in self._jobs.values():
            try:
                if topic in job.topics:
                    job.take(topic, t, fields)
            except Refused as error:  # another sensor may yet have a use for it
                self.tally.refuse(error, f"{topic} at t = {t}")
        return self.settle(hurry=False)

    def take_innovation(self, sensor: str, innovation: Innovation) -> list[str]:
        assert self._calibrator is not None
        fit = partial(self._calibrator.against_filter, innovation)
        return self._modelled if self._attempt(sensor, innovation.t, fit) else []

    def settle(self, hurry: bool = True) -> list[str]:
        """Use the readings that wait. In a `hurry`, as at a stream's end, all that can be."""
        changed: list[str] = []
        for name, job in self._jobs.items():
            if sum(self._attempt(name, t, fit) for t, fit in job.ready(hurry)):
                changed += [name] if name in self._instruments else self._modelled
        if hurry:
            changed += [name for name, job in self._instruments.items() if job.catch_up()]
        return list(dict.fromkeys(changed))

    def _attempt(self, sensor: str, t: float, fit: Callable[[], object]) -> bool:
        try:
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

    def calibration(self, sensor: str) -> Calibration:
        if sensor in self._instruments:
            return self._instruments[sensor].calibration
        assert self._calibrator is not None
        return self._calibrator.calibrations[sensor]

    def fields(self, sensor: str) -> Fields:
        return messages.from_calibration(self.calibration(sensor), self.t)

    def identity(self) -> Fields:
        """What a saved state belongs to. Ask before any message is taken."""
        begun: dict[str, Any] = dict(self._calibrator.model.priors) if self._calibrator else {}
        begun |= {name: job.calibration for name, job in self._instruments.items()}
        return {
            "sensors": {name: plan.identity for name, plan in self._plans.items()},
            "parameters": {name: list(each.names) for name, each in begun.items()},
            "priors": {
                name: [f"{x:.10g}" for x in (*each.mean, *each.cov.ravel())]
                for name, each in begun.items()
            },
        }

    def state(self) -> Fields:
        jobs = {name: job.state() for name, job in self._jobs.items()}
        return {"t": self.t, "model": self._calibrator and self._calibrator.state(), "jobs": jobs}

    def restore(self, state: Fields, leap: int) -> None:
        """Versions go on from `leap` above those saved."""
        self.t = state["t"]
        for name, job in self._jobs.items():
            job.restore(state["jobs"][name])
        for instrument in self._instruments.values():
            instrument.version += leap
        if calibrator := self._calibrator:
            calibrator.restore(state["model"])
            calibrator.version += leap
            for calibration in calibrator.calibrations.values():
                calibration.version += leap
