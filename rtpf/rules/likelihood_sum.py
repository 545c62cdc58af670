"""Stopping when the weights add up to enough."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rtpf.distributions import Distribution, Gamma, Mixture
from rtpf.rules.base import Rule
from rtpf.rules.checks import positive
from rtpf.rules.readings import NoiseLevels, log_stretch
from rtpf.sensors import BaseSensor, Reading, Sensor

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class LikelihoodSum(Rule):
    """As much weight as `target` particles that fit perfectly (Koller and Fratkina 1998).

    The effective size is then at least `target`. `log_peaks` gives the highest log-likelihood by
    sensor name; only a `Likelihood`, or a noise whose density has no peak, needs one.
    """

    _given: dict[BaseSensor, float]
    _levels: dict[BaseSensor, NoiseLevels]
    _reference: float

    def __init__(self, target: float = 100, log_peaks: Mapping[str, float] | None = None) -> None:
        self.target, self.log_peaks = positive("target", target), dict(log_peaks or {})
        self.least = math.ceil(min(target, 2**62))

    def bind(self, model: Model, n_max: int) -> Rule:
        bound = copy.copy(self)
        bound._given, bound._levels = {}, {}
        for name, peak in self.log_peaks.items():
            finite = isinstance(peak, int | float) and math.isfinite(peak)
            if name not in model.sensors or not finite:
                known = list(model.sensors)
                raise ValueError(f"log_peaks: {name!r} must be one of {known}, and finite")
        for name, sensor in model.sensors.items():
            if name in self.log_peaks:
                bound._given[sensor] = self.log_peaks[name]
            elif isinstance(sensor, Sensor) and all(map(_has_peak, sensor.noise.parts)):
                bound._levels[sensor] = NoiseLevels(sensor)
            else:
                raise ValueError(
                    f"LikelihoodSum needs log_peaks for the sensor {name!r}: it is a Likelihood, "
                    "or its noise's density has no upper bound"
                )
        return bound

    def needed(self, update: Drawing) -> float:
        cloud = update.cloud
        if not update.checked:
            self._reference = sum(map(self._peak, cloud.readings))
        # A carried weight can exceed the sensor's peak, and the promise needs a bound on them all.
        new = cloud.log_weights[update.checked : update.n]
        self._reference = float(new.max(initial=self._reference))
        shortfall = self._reference - cloud.log_mean - 1e-9  # so that perfect fits pass
        return self.target * math.exp(shortfall) if shortfall < 700 else math.inf

    def _peak(self, reading: Reading) -> float:
        if reading.sensor in self._given:
            return self._given[reading.sensor]
        return self._levels[reading.sensor].peak(reading.present) - log_stretch(reading)


def _has_peak(part: Distribution) -> bool:
    if isinstance(part, Mixture):
        return all(map(_has_peak, part.components))
    return not (isinstance(part, Gamma) and part.shape < 1)
