"""How a reading compares with its prediction."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.distributions import Distribution
from rtpf.kernels.kalman import mean_residual
from rtpf.kernels.matrices import scatter
from rtpf.model import Model
from rtpf.parameters import Parameters, Widened
from rtpf.sensors import Reading, Sensor

# The residuals and their deviations, by channel, and the test ratio.
Surprise: TypeAlias = tuple[dict[str, float], dict[str, float], float]


class Sampled(NamedTuple):
    """What so many `readings` have shown of the uncertain parameters, the prior included."""

    readings: int
    mean: Floats
    cov: Floats


@dataclass(frozen=True)
class Innovation:
    """A reading less its prediction, for the `channels` that it has.

    `cov` is the residual's covariance if the sensor's parameters are right. `ratio` is the
    squared residual over the squared gate, for the worst channel. `parameters` are the
    values in use, of all sensors, and `version` is their newest. If any are uncertain,
    `sensitivity` (channels, parameters) is how the prediction would differ had they always
    differed; it is None until the cloud has narrowed to one mode. Until then the filter may have
    `sampled` the parameters itself.
    """

    t: float
    sensor: str
    channels: tuple[str, ...]
    residual: Floats
    cov: Floats
    ratio: float
    fused: bool
    version: int
    parameters: Floats
    sensitivity: Floats | None
    sampled: Sampled | None = None


def innovation_of(
    model: Model,
    reading: Reading,
    sample: Cloud,
    states: Floats,
    parameters: Parameters,
    gate: float,
    fused: bool,
) -> Innovation | None:
    """`sample`, its `states` and `parameters` are the filter's from before the reading."""
    sensor, shadow = reading.sensor, parameters.sensitivity
    if not isinstance(sensor, Sensor):
        return None
    name = next(name for name, each in model.sensors.items() if each is sensor)
    expect = shadow.functions.sensors[name].plain if shadow else partial(model.expect, sensor)
    residual, spread, ratio = compare(sensor, reading, expect(states, reading.step), gate)
    slope = None
    if isinstance(reading, Widened):
        if shadow and shadow.covers(sample.summary()):
            slope = reading.linearised.by_parameters
        reading = reading.own
    return Innovation(
        t=reading.step.t,
        sensor=name,
        channels=tuple(sensor.channels[row] for row in reading.present),
        residual=residual,
        cov=spread + sensor.noise_cov(reading),
        ratio=ratio,
        fused=fused,
        version=max(parameters.versions.values(), default=0),
        parameters=np.array([value for each in parameters.values.values() for value in each]),
        sensitivity=slope,
    )


def compare(
    sensor: Sensor, reading: Reading, expected: Floats, gate: float
) -> tuple[Floats, Floats, float]:
    """The mean residual over equally weighted `expected` readings, its scatter, and the test ratio.

    The gate joins `gate` deviations of the prediction with the range in which the noise is as
    sure to lie, so skewed and heavy-tailed noise keep their tails.
    """
    rows = reading.present
    angles = np.array([sensor.angles[row] for row in rows])
    expected = expected if len(rows) == len(expected) else expected.take(rows, axis=0)
    observed = np.array([reading.values[row] - sensor.noise.mean[row] for row in rows])
    residual, cov = mean_residual(observed, expected, angles), scatter(expected, angles)
    ratio = 0.0
    for row, gap, variance in zip(rows, residual.tolist(), cov.diagonal().tolist(), strict=True):
        reach = noise_reach(sensor.noise.parts[row], gate)[int(gap > 0)] * reading.stretch[row]
        ratio = max(ratio, gap * gap / (gate * gate * variance + reach * reach + 1e-300))
    return residual, cov, ratio


@lru_cache(maxsize=256)
def noise_reach(noise: Distribution, gate: float) -> tuple[float, float]:
    """How far below and above its mean the noise reaches within the gate."""
    low, high = noise.interval(gate)
    return noise.moments[0] - low, high - noise.moments[0]
