"""Online calibration of a model's sensors."""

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
    """Fits every sensor parameter that has a prior, by recursive MAP.

    They are fitted together, since one sensor's error can look like another's. Each method returns
    the new calibrations by sensor, or raises `Refused` if the reading was of no use. A reading
    beyond `gate` deviations of its prediction is left out.
    """

    def __init__(self, model: Model, gate: float = 5.0) -> None:
        self.model, self._gate = model, gate
        priors = [model.sensors[name].prior for name in model.parameter_columns]
        if not any(prior.std.any() for prior in priors):
            raise ModelError("no sensor has a parameter with a prior to calibrate")
        self._nominal, self._prior_std = np.hstack([(p.mean, p.std) for p in priors])
        self._free = np.flatnonzero(self._prior_std)
        self._fit = RecursiveMAP(self._nominal[self._free], self._prior_std[self._free] ** 2)
        self.version = 0
        self.calibrations = self._results()

    def against_reference(
        self,
        name: str,
        fields: Fields,
        state: Fields,
        *,
        t: float,
        inputs: Mapping[str, float] | None = None,
    ) -> dict[str, Calibration]:
        """Take a reading with the true state at its time. States it does not need may be absent."""
        model, sensor = self.model, self.model.sensor(name)
        if not isinstance(sensor, Sensor) or name not in self.calibrations:
            raise Refused("unknown_parameter", f"the sensor {name!r} has no parameter with a prior")
        held = [(inputs or {}).get(channel, 0.0) for channel in model.input_type._fields]
        reading = sensor.read(fields, number(t, "t"), model.input_type._make(held), None)
        if not reading.present:
            raise Refused("empty", "the reading has none of the sensor's channels")
        true = np.array([[optional(state, each)] for each in model.names], dtype=float)
        rows, step = reading.present, reading.step
        observed = (np.array(reading.values) - sensor.noise.mean)[rows]
        angles = [sensor.angles[row] for row in rows]

        def expect(free: Floats) -> Floats:
            own = self._all(free)[model.parameter_columns[name]].tolist()
            varied = Step(step.t, step.dt, step.u, sensor.parameter_type._make(own), step.c)
            expected = model.expect(sensor, true, varied)[rows, 0]
            return np.asarray(observed - wrapped(observed - expected, angles))

        self._check(sensor, reading, observed, expect)
        self._fit.update_nonlinear(observed, expect, sensor.noise_cov(reading))
        return self._publish(self.version)

    def _check(
        self, sensor: Sensor, reading: Reading, observed: Floats, expect: Callable[[Floats], Floats]
    ) -> None:
        mean = self._fit.mean
        # Out to the gate itself, not by a derivative, so that a curved sensor is not shut out.
        reaches = self._gate * self._fit.root.T
        with np.errstate(all="ignore"):
            centre = expect(mean)
            swings = np.array([[expect(mean + r), expect(mean - r)] for r in reaches]) - centre
        if not np.isfinite(centre).all():
            raise Refused("no_reference", "the reference lacks a state that the sensor needs")
        unknown = (swings**2).max(axis=1).sum(axis=0)
        for row, gap, spread in zip(reading.present, observed - centre, unknown, strict=True):
            reach = noise_reach(sensor.noise.parts[row], self._gate)[int(gap > 0)]
            if abs(gap) > math.sqrt(spread + (reach * reading.stretch[row]) ** 2):
                raise Refused("gated", f"the reading is {gap:.3g} from the reference")

    def against_filter(self, innovation: Innovation) -> dict[str, Calibration]:
        """Take any sensor's innovation, from `ParticleFilter.innovation`."""
        if not innovation.fused:
            raise Refused("gated", "the filter did not fuse the reading")
        if innovation.sensitivity is None:
            raise Refused("held", "the filter's cloud has not narrowed to one mode")
        slope, used = innovation.sensitivity[:, self._free], innovation.parameters[self._free]
        # Heavy-tailed noise passes the filter's gate, yet must not drag a Gaussian fit along.
        gap = innovation.residual - slope @ (self._fit.mean - used)
        spread = innovation.cov.diagonal() + ((slope @ self._fit.root) ** 2).sum(axis=1)
        if np.any(gap**2 > self._gate**2 * spread):
            raise Refused("gated", "the reading is too far from the filter's prediction")
        try:
            self._fit.update(innovation.residual + slope @ used, slope, innovation.cov)
        except ValueError as error:
            raise Refused("out_of_range", str(error)) from None
        return self._publish(max(self.version, innovation.version))

    def _all(self, free: Floats) -> Floats:
        values: Floats = self._nominal.copy()
        values[self._free] = free
        return values

    def _publish(self, after: int) -> dict[str, Calibration]:
        self.version = after + 1
        self.calibrations = self._results()
        return self.calibrations

    def _results(self) -> dict[str, Calibration]:
        values, results = self._all(self._fit.mean), {}
        root = np.zeros((len(values), len(self._free)))
        root[self._free] = self._fit.root
        for name, part in self.model.parameter_columns.items():
            prior, cov = self.model.sensors[name].prior, root[part] @ root[part].T
            if prior.std.any():
                narrow = np.all(cov.diagonal() <= (_CONVERGED * prior.std) ** 2)
                status = "converged" if narrow else "converging" if self.version else "prior"
                value = dict(zip(prior.names, values[part].tolist(), strict=True))
                results[name] = Calibration(self.version, value, cov, status, root[part])
        return results
