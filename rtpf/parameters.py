"""The sensors' calibrations as the filter uses them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.cloud import Cloud
from rtpf.functions import Step
from rtpf.kernels import kalman
from rtpf.legs import Legs, Shift
from rtpf.model import MOTION, Model
from rtpf.sensitivity import Linearised, Sensitivity
from rtpf.sensors import Reading, Sensor


class Widened(Reading):
    """A reading whose noise covers unknown parameters too. `own` is the reading as it came."""

    def __init__(self, name: str, own: Reading, sensor: Sensor, linearised: Linearised) -> None:
        stretch, rows, noise = own.stretch.copy(), own.present, sensor.noise.cov
        for row, unknown in zip(rows, linearised.unknown.diagonal().tolist(), strict=True):
            stretch[row] = math.sqrt(stretch[row] ** 2 + abs(unknown) / noise.item(row, row))
        super().__init__(sensor, own.step, rows, own.values, stretch)
        self.name, self.own, self.linearised = name, own, linearised


class Parameters(NamedTuple):
    """The calibrations in force, by sensor. `sensitivity` is None if all values are exact."""

    calibrations: Mapping[str, Calibration]
    values: Mapping[str, Any]
    versions: Mapping[str, int]
    sensitivity: Sensitivity | None

    @classmethod
    def begin(cls, model: Model, fuse: bool = True) -> Parameters:
        priors = {
            name: Calibration(
                0, dict(zip(prior.names, prior.mean, strict=True)), prior.cov, "prior"
            )
            for name, prior in model.priors.items()
        }
        if priors:
            kalman.load()
        uncertain = any(prior.cov.any() for prior in priors.values())
        return cls.of(model, priors, Sensitivity.begin(model, priors, fuse) if uncertain else None)

    @classmethod
    def of(
        cls, model: Model, calibrations: Mapping[str, Calibration], sensitivity: Sensitivity | None
    ) -> Parameters:
        values = {name: sensor.nominal for name, sensor in model.sensors.items()}
        if MOTION in calibrations:
            values.setdefault(MOTION, model.motion.parameters)
        for name, calibration in calibrations.items():
            values[name] = values[name]._make(calibration.mean.tolist())
        versions = {name: calibration.version for name, calibration in calibrations.items()}
        return cls(calibrations, values, versions, sensitivity)

    def adopt(
        self, model: Model, calibrations: Mapping[str, Calibration]
    ) -> tuple[Parameters, Legs]:
        """Switch to new calibrations. Also returns the shift, if any, that the cloud must make."""
        if self.sensitivity is None:
            return self.of(model, calibrations, None), ()
        sensitivity, shift = self.sensitivity.recalibrated(calibrations)
        return self.of(model, calibrations, sensitivity), (Shift(shift),)

    def moved(self, steps: tuple[Step, ...]) -> tuple[Parameters, tuple[Step, ...]]:
        """Also returns the steps, with the values in force for the motion's parameters."""
        if self.sensitivity is None or not steps:
            return self, steps
        if self.sensitivity.functions.moves:
            steps = tuple(step.having(self.values[MOTION]) for step in steps)
        return Parameters(*self[:3], self.sensitivity.moved(steps)), steps

    def widen(self, name: str, reading: Reading) -> Reading:
        """The reading with its noise widened by what the parameters leave unknown."""
        sensor = reading.sensor
        if self.sensitivity is None or not isinstance(sensor, Sensor):
            return reading
        return Widened(name, reading, sensor, self.sensitivity.linearise(name, reading))

    def fused(self, reading: Reading, cloud: Cloud, summary: Floats) -> Parameters:
        """After `reading` has given `cloud`, which `summary` describes."""
        sensitivity = self.sensitivity
        if sensitivity is None:
            return self
        if isinstance(reading, Widened) and isinstance(reading.sensor, Sensor):
            before, noise = sensitivity, reading.sensor.noise_cov(reading).copy()
            sensitivity = before.fused(reading.linearised, noise)
            # A vague prediction does not say what a scale multiplies, and the next readings
            # would take the difference for news of the scale.
            if sensitivity.narrowed(before) and sensitivity.covers(summary):
                again = before.centred(summary[0]).linearise(reading.name, reading.own)
                sensitivity = before.fused(again, noise)
        # The mean of several modes is a state that explains no reading.
        centre = summary[0] if sensitivity.covers(summary) else cloud.heaviest()
        return Parameters(*self[:3], sensitivity.centred(centre))
