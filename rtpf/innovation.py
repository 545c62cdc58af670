"""How a reading compares with its prediction."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.distributions import Distribution
from rtpf.kernels.kalman import mean_residual
from rtpf.kernels.matrices import scatter
from rtpf.parameters import Parameters, Widened
from rtpf.sampler import Sampler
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
    sampler: Sampler,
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
    name = next(name for name, each in sampler.model.sensors.items() if each is sensor)
    expect = shadow.functions.sensors[name].plain if shadow else partial(sampler.expect, sensor)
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
    """The mean residual over equally weighted `expected` readings, its scatter, and the ratio."""
    rows = reading.present
    angles = np.array([sensor.angles[row] for row in rows])
    expected = expected if len(rows) == len(expected) else expected.take(rows, axis=0)
    observed = np.array([reading.values[row] - sensor.noise.mean[row] for row in rows])
    residual, cov = mean_residual(observed, expected, angles), scatter(expected, angles)
    gaps, variances = residual.tolist(), cov.diagonal().tolist()
    return residual, cov, judged(sensor, reading, gaps, variances, gate)[2]


def surprise_of(
    sensor: Sensor, reading: Reading, means: list[float], variances: list[float], gate: float
) -> Surprise:
    """Given the moments of every channel's prediction, without its noise."""
    gaps, spreads, values, centres = [], [], reading.values, sensor.centres
    for row in reading.present:
        gap = values[row] - centres[row] - means[row]
        gaps.append(math.remainder(gap, math.tau) if sensor.angles[row] else gap)
        spreads.append(variances[row])
    return judged(sensor, reading, gaps, spreads, gate)


def judged(
    sensor: Sensor, reading: Reading, gaps: list[float], variances: list[float], gate: float
) -> Surprise:
    """Given the residuals of the channels that the reading has, and their predictions' variances.

    The gate joins `gate` deviations of the prediction with the range in which the noise is as
    sure to lie, so skewed and heavy-tailed noise keep their tails.
    """
    residual, std, ratio, channels = {}, {}, 0.0, _channels(sensor, gate)
    for index, row in enumerate(reading.present):
        name, noise, below, above = channels[row]
        gap, variance, stretch = gaps[index], variances[index], reading.stretch[row]
        reach = (above if gap > 0 else below) * stretch
        residual[name], std[name] = gap, math.sqrt(variance + noise * stretch * stretch)
        if (share := gap * gap / (gate * gate * variance + reach * reach + 1e-300)) > ratio:
            ratio = share
    return residual, std, ratio


@lru_cache(maxsize=256)
def _channels(sensor: Sensor, gate: float) -> list[tuple[str, float, float, float]]:
    """Each one's name, and its noise's variance and reach."""
    parts = zip(sensor.channels, sensor.noise.std.tolist(), sensor.noise.parts, strict=True)
    return [(name, std * std, *noise_reach(part, gate)) for name, std, part in parts]


@lru_cache(maxsize=256)
def noise_reach(noise: Distribution, gate: float) -> tuple[float, float]:
    """How far below and above its mean the noise reaches within the gate."""
    low, high = noise.interval(gate)
    return noise.moments[0] - low, high - noise.moments[0]
