"""Online calibration of one of a model's sensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.recursive import RecursiveMAP
from rtpf.calibration.result import Calibration
from rtpf.cloud import wrapped
from rtpf.errors import ModelError, Refused
from rtpf.fields import Fields, number, optional
from rtpf.functions import Step
from rtpf.innovation import Innovation, noise_reach
from rtpf.model import Model
from rtpf.sensors import Reading, Sensor

_CONVERGED = 0.1  # of each parameter's prior deviation


class Calibrator:
    """Fits the parameters of `sensor` that have priors, by recursive MAP.

    Each method returns the new calibration, or raises `Refused` if the reading was of no use.
    A reading beyond `gate` deviations of its prediction is left out.
    """

    def __init__(self, model: Model, sensor: str, gate: float = 5.0) -> None:
        source = model.sensor(sensor)
        if not isinstance(source, Sensor) or not source.prior.std.any():
            raise ModelError(f"the sensor {sensor!r} has no parameter with a prior to calibrate")
        self.model, self.sensor, self._gate = model, source, gate
        self._free = np.flatnonzero(source.prior.std)
        self._fit = RecursiveMAP(source.prior.mean[self._free], source.prior.std[self._free] ** 2)
        self.calibration = Calibration(0, source.nominal._asdict(), source.prior.cov, "prior")

    def against_reference(
        self,
        fields: Fields,
        state: Fields,
        *,
        t: float,
        inputs: Mapping[str, float] | None = None,
    ) -> Calibration:
        """Take a reading with the true state at its time. States it does not need may be absent."""
        model, sensor = self.model, self.sensor
        held = [(inputs or {}).get(name, 0.0) for name in model.input_type._fields]
        reading = sensor.read(fields, number(t, "t"), 0.0, model.input_type._make(held), None)
        if not reading.present:
            raise Refused("empty", "the reading has none of the sensor's channels")
        true = np.array([[optional(state, name)] for name in model.names], dtype=float)
        rows, step = reading.present, reading.step
        observed = (np.array(reading.values) - sensor.noise.mean)[rows]
        angles = [sensor.angles[row] for row in rows]

        def expect(free: Floats) -> Floats:
            values = sensor.parameter_type._make(self._all(free).tolist())
            expected = model.expect(sensor, true, Step(step.t, 0.0, step.u, values, step.c))
            return np.asarray(observed - wrapped(observed - expected[rows, 0], angles))

        self._check(reading, observed, expect)
        self._fit.update_nonlinear(observed, expect, sensor.noise_cov(reading))
        return self._publish(self.calibration.version)

    def _check(
        self, reading: Reading, observed: Floats, expect: Callable[[Floats], Floats]
    ) -> None:
        mean, cov = self._fit.mean, self._fit.cov
        # Out to the gate itself, not by a derivative, so that a curved sensor is not shut out.
        reaches = self._gate * np.linalg.cholesky(cov).T
        with np.errstate(all="ignore"):
            centre = expect(mean)
            swings = np.abs(
                [[expect(mean + r) - centre, expect(mean - r) - centre] for r in reaches]
            )
        if not np.isfinite(centre).all():
            raise Refused("no_reference", "the reference lacks a state that the sensor needs")
        unknown = (swings.max(axis=1) ** 2).sum(axis=0)
        for row, gap, spread in zip(reading.present, observed - centre, unknown, strict=True):
            reach = noise_reach(self.sensor.noise.parts[row], self._gate)[int(gap > 0)]
            if abs(gap) > math.sqrt(spread + (reach * reading.stretch[row]) ** 2):
                raise Refused("gated", f"the reading is {gap:.3g} from the reference")

    def against_filter(self, innovation: Innovation) -> Calibration:
        """Take a reading's innovation, from `ParticleFilter.innovation`."""
        if not innovation.fused:
            raise Refused("gated", "the filter did not fuse the reading")
        if innovation.sensitivity is None:
            raise Refused("held", "the filter's cloud has not narrowed to one mode")
        slope, used = innovation.sensitivity[:, self._free], innovation.parameters[self._free]
        # Heavy-tailed noise passes the filter's gate, yet must not drag a Gaussian fit along.
        gap = innovation.residual - slope @ (self._fit.mean - used)
        spread = innovation.cov + slope @ self._fit.cov @ slope.T
        if np.any(gap**2 > self._gate**2 * spread.diagonal()):
            raise Refused("gated", "the reading is too far from the filter's prediction")
        self._fit.update(innovation.residual + slope @ used, slope, innovation.cov)
        return self._publish(max(self.calibration.version, innovation.version))

    def _all(self, free: Floats) -> Floats:
        values: Floats = self.sensor.prior.mean.copy()
        values[self._free] = free
        return values

    def _publish(self, after: int) -> Calibration:
        prior = self.sensor.prior
        cov = np.zeros_like(prior.cov)
        cov[np.ix_(self._free, self._free)] = self._fit.cov
        narrow = np.all(cov.diagonal() <= (_CONVERGED * prior.std) ** 2)
        value = dict(zip(prior.names, self._all(self._fit.mean).tolist(), strict=True))
        self.calibration = Calibration(
            after + 1, value, cov, "converged" if narrow else "converging"
        )
        return self.calibration
