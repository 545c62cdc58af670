"""The gate against wild readings, and the health that follows from its verdicts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.belief import Belief
from rtpf.cloud import Cloud
from rtpf.estimate import Health
from rtpf.innovation import compare
from rtpf.legs import Legs
from rtpf.model import Model
from rtpf.prediction import Predictor
from rtpf.sensors import Reading, Sensor

Gates: TypeAlias = float | Mapping[str, float | None] | None

USUAL = 5.0  # deviations
LOST_AFTER = 5  # rejections of one sensor in a row
_FEW = 10  # a smaller effective size counts as degraded
_GOOD = Health.GOOD  # looking a member up is slow


class Gate:
    """A reading is wild if it is far outside its prediction and no particles explain it either.

    Neither test would do alone. A sharp sensor can miss every particle of a cloud that surrounds
    the truth, and a prediction with a rare mode has good readings far from its mean.
    """

    def __init__(self, model: Model, predictor: Predictor, gates: Gates) -> None:
        if not isinstance(gates, Mapping):
            gates = dict.fromkeys(model.sensors, gates)
        for name, each in gates.items():
            if name not in model.sensors:
                raise ValueError(f"gate names {name!r}, which is not among {list(model.sensors)}")
            if each is not None and not (isinstance(each, int | float | np.number) and each > 0):
                raise ValueError(f"gate must be a positive number of deviations, not {each!r}")
        self._predictor = predictor
        self.deviations = {name: gates.get(name, USUAL) or math.inf for name in model.sensors}
        self.open = {name for name, each in self.deviations.items() if each == math.inf}
        self.doubt = {
            name: _doubt_level(sensor, self.deviations[name])
            if isinstance(sensor, Sensor)
            else -math.inf
            for name, sensor in model.sensors.items()
        }
        """By sensor, the log-likelihood below which the particles do not explain a reading."""

    def far_out(self, name: str, reading: Reading, origin: Cloud | None, legs: Legs) -> bool:
        assert isinstance(reading.sensor, Sensor)
        states = self._predictor.points(origin, legs)
        expected = self._predictor.expect(reading.sensor, states, reading.step)
        return compare(reading.sensor, reading, expected, self.deviations[name])[2] > 1


def _doubt_level(sensor: Sensor, gate: float) -> float:
    """A reading likelier than this is explained by some of the particles, and is not gated."""
    peaks = [
        part.log_density(part.from_uniform(np.linspace(0.05, 0.95, 19))).max()
        for part in sensor.noise.parts
    ]
    # Whichever channels a reading has, their peaks add up to no more than this.
    return float(max(max(peaks), sum(p for p in peaks if p > 0)) - gate**2 / 2)


def streaks_after(streaks: Mapping[str, int], sensor: str, fused: bool) -> Mapping[str, int]:
    if fused:
        return {name: count for name, count in streaks.items() if name != sensor}
    return {**streaks, sensor: streaks.get(sensor, 0) + 1}


def health(belief: Belief, cloud: Cloud | None) -> Health:
    if belief.streaks or belief.suspicions:
        worst = 1 if belief.streaks else 0
        for each in belief.suspicions.values():
            if each.verdict > worst:
                worst = each.verdict
        if worst:
            return Health(worst)
    if cloud is None or cloud.ess >= _FEW:
        return _GOOD
    exact = len(cloud.linear) == len(cloud.angles)
    return _GOOD if exact else Health.DEGRADED


def add_doubt(belief: Belief, cov: Floats) -> None:
    """Widen a lost track's covariance, in place, to where the readings say that it may be."""
    if doubts := [each.doubt for each in belief.suspicions.values() if each.doubt]:
        cov += np.diag(np.max(doubts, axis=0))
