"""One vehicle's fits, and the calibrations that they come to."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from rtpf import Calibration, Calibrator, Model, ModelError
from rtpf.model import MOTION
from rtpf_nodes.calibrator.instrument_job import InstrumentJob
from rtpf_nodes.calibrator.job import Job, Plan, Timing
from rtpf_nodes.calibrator.model_jobs import MotionJob, SensorJob
from rtpf_nodes.messages import from_calibration, to_calibration
from rtpf_nodes.wire import Fields

_HIGHEST = 2**52  # of others' versions: ours must go on from there, and stay exact as floats


class Fits:
    """`plans` says how each sensor is calibrated. `topics` are the messages that it needs.

    The model's sensors are fitted together, by the `calibrator`. A version is 0 until there is
    something to tell.
    """

    def __init__(self, model: Model | None, plans: Mapping[str, Plan], timing: Timing) -> None:
        self._plans, drift = plans, dict(timing.drift)
        if strangers := set(drift) - set(plans):
            raise ValueError(f"{min(strangers)!r} has a drift, but is not calibrated")
        priors = model.priors if model else {}
        self.instruments = {
            name: InstrumentJob(name, plan, timing.memory, drift.pop(name, None), priors.get(name))
            for name, plan in plans.items()
            if plan.instrument
        }
        self.jobs: dict[str, Job] = dict(self.instruments)
        self.modelled = [name for name in plans if name not in self.instruments]
        self.calibrator: Calibrator | None = None
        self.topics: set[str] = set()
        if self.modelled:
            self._add_modelled(model, timing._replace(drift=drift))
        self.topics = self.topics.union(*(job.topics for job in self.jobs.values()))
        self.versions, self._floor = dict.fromkeys(plans, 0), 0
        self.frozen: dict[str, Calibration] = {}
        self._rivals: dict[str, int] = {}  # the versions of others' results that ours follow

    def _add_modelled(self, model: Model | None, timing: Timing) -> None:
        if model is None:
            raise ValueError(f"{self.modelled[0]!r} needs a `kind`, or the rig a model")
        for name in self.modelled:
            if name != MOTION:
                model.sensor(name)
            if name not in model.priors or not model.priors[name].std.any():
                raise ModelError(f"{name!r} has no parameter with a prior to calibrate")
        self.calibrator = calibrator = Calibrator(model, memory=timing.memory, drift=timing.drift)
        for name in self.modelled:
            if (plan := self._plans[name]).reference == "filter":
                # One sensor's error may show only in another's readings.
                self.topics |= {f"innovation/{each}" for each in model.sensors}
            elif name == MOTION:
                self.jobs[name] = MotionJob(calibrator, plan)
            else:
                self.jobs[name] = SensorJob(calibrator, name, plan)

    @property
    def top(self) -> int:
        return max(self._floor, *self.versions.values(), 0)

    def follow(self, floor: int) -> None:
        """The filter may hold an earlier result for this vehicle, of a version up to `floor`."""
        self._floor, self._rivals = floor, dict.fromkeys(self._plans if floor else (), floor)

    def renew(self, sensors: Collection[str]) -> list[str]:
        """Give new versions to those that are not frozen, and return them."""
        return self._raise([name for name in sensors if name not in self.frozen])

    def _raise(self, sensors: list[str]) -> list[str]:
        # Above every sensor's, since a filter may give its own values the highest that it holds.
        self.versions |= dict.fromkeys(sensors, self.top + 1)
        return sensors

    def calibration(self, sensor: str) -> Calibration:
        result = copy.copy(self.frozen.get(sensor) or self._fitted(sensor))
        result.version, result.details = self.versions[sensor], dict(result.details)
        if sensor in self.frozen:
            result.details["frozen"] = True
        if sensor in self._rivals:
            result.details["follows"] = self._rivals[sensor]
        return result

    def _fitted(self, sensor: str) -> Calibration:
        if sensor in self.instruments:
            return self.instruments[sensor].calibration
        assert self.calibrator is not None
        return self.calibrator.calibrations[sensor]

    def freeze(self, sensors: Collection[str]) -> list[str]:
        fresh = [name for name in sensors if name not in self.frozen]
        for name in fresh:
            self._hold(name)
        return self._raise(fresh)

    def _hold(self, sensor: str) -> None:
        self.frozen[sensor] = held = copy.copy(self._fitted(sensor))
        held.factors = None  # the other sensors' go on changing, and would no longer match

    def thaw(self, sensors: Collection[str]) -> list[str]:
        return self._raise([name for name in sensors if self.frozen.pop(name, None)])

    def reset(self, sensors: Collection[str]) -> list[str]:
        """A frozen sensor stays frozen, at its prior."""
        modelled = [name for name in sensors if name in self.modelled]
        if self.calibrator and modelled:
            self.calibrator.reset(None if modelled == self.modelled else modelled)
        for name in sensors:
            if name in self.instruments:
                self.instruments[name].reset()
            if name in self.frozen:
                self._hold(name)
            self._rivals.pop(name, None)
        others = [name for name in self.modelled if modelled and name not in modelled]
        return self._raise(list(sensors)) + self.renew(others)

    def overtake(self, sensor: str, held: int) -> list[str]:
        """The filter holds this version. If that is not ours, go on from above it."""
        if not self.versions[sensor] < held < _HIGHEST:
            return []
        self._rivals[sensor] = self.versions[sensor] = held
        return self._raise([sensor])

    def identity(self) -> Fields:
        """What a saved state belongs to. Ask before any message is taken."""
        begun: dict[str, Any] = dict(self.calibrator.model.priors) if self.calibrator else {}
        begun |= {name: job.calibration for name, job in self.instruments.items()}
        return {
            "sensors": {name: plan.identity for name, plan in self._plans.items()},
            "parameters": {name: list(each.names) for name, each in begun.items()},
            "priors": {
                name: [f"{x:.10g}" for x in (*each.mean, *each.cov.ravel())]
                for name, each in begun.items()
            },
        }

    def state(self) -> Fields:
        return {
            "model": self.calibrator and self.calibrator.state(),
            "jobs": {name: job.state() for name, job in self.jobs.items()},
            "versions": dict(self.versions),
            "floor": self._floor,
            "rivals": dict(self._rivals),
            "frozen": {name: from_calibration(each, 0.0) for name, each in self.frozen.items()},
        }

    def restore(self, state: Fields, leap: int) -> None:
        """Versions go on from `leap` above those saved."""
        for name, job in self.jobs.items():
            job.restore(state["jobs"][name])
        if self.calibrator:
            self.calibrator.restore(state["model"])
        self.versions = {name: int(state["versions"][name]) + leap for name in self._plans}
        self._floor, self._rivals = int(state["floor"]) + leap, dict(state["rivals"])
        for name, saved in state["frozen"].items():
            self.frozen[name] = held = to_calibration(saved)
            held.unobserved, held.advice = saved["unobserved"], saved["advice"]
