"""Leading particles to a reading that is far sharper than their Gaussian prior.

A share of the likelihood goes into the Gaussian, by an iterated Kalman update, which is
Gauss-Newton (Bell and Cathey 1993). The particles drawn from the result are weighed by the rest.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf.kernels.matrices import root
from rtpf.model import Model
from rtpf.sensors import Reading, Sensor

_SHARE = 0.25  # two thirds of the particles are then effective, for each channel
_SLIGHT = 0.03  # other noise cannot be split, so this much of it counts twice
_STARTS, _PASSES = 8, 12
_RIVAL = 12.0  # in twice the log-density: a solution within this of the best is another mode
_BENT = 3.0  # deviations of the noise by which the sensor may depart from its tangent


class Guidance(NamedTuple):
    """The Gaussian to draw from, the `rest` of the reading, and the whole's log-likelihood."""

    mean: Floats
    cov: Floats
    rest: Reading
    log_likelihood: float


@lru_cache(maxsize=64)
def normals(states: int, count: int) -> Floats:
    """A fixed pattern of standard normal points, in opposite pairs."""
    half = np.random.default_rng(0).standard_normal((states, count // 2))
    return np.hstack((half, -half))


def residuals(model: Model, reading: Reading, states: Floats) -> Floats:
    """The reading less what each column of `states` expects, for the channels that it has."""
    sensor, rows = reading.sensor, reading.present
    assert isinstance(sensor, Sensor)
    observed = np.array(reading.values) - sensor.noise.mean
    gaps = observed[:, None] - model.expect(sensor, states, reading.step)
    return wrapped(gaps, sensor.angles)[rows]


def guide(
    model: Model, reading: Reading, mean: Floats, cov: Floats, nudges: Floats
) -> Guidance | None:
    """None unless the reading leaves one mode, over which the sensor is nearly linear."""
    sensor, size = reading.sensor, len(mean)
    if not isinstance(sensor, Sensor):
        return None
    noise, angles = sensor.noise_cov(reading), [sensor.angles[row] for row in reading.present]
    precision, stencil = np.linalg.inv(noise), np.eye(size, size + 1, 1) * nudges[:, None]
    points = mean + (root(cov) @ normals(size, _STARTS)).T
    points[0], distance, before = mean, np.zeros(_STARTS), np.full(_STARTS, np.inf)
    for turn in range(_PASSES + 1):
        around = (points.T[:, :, None] + stencil[:, None]).reshape(size, -1)
        found = residuals(model, reading, around).reshape(-1, _STARTS, size + 1)
        gaps = found[:, :, 0].T
        slopes = (wrapped(found[:, :, :1] - found[:, :, 1:], angles) / nudges).swapaxes(0, 1)
        costs = ((gaps @ precision) * gaps).sum(axis=1) + distance
        failed = ~np.isfinite(costs + slopes.sum(axis=(1, 2)))
        costs[failed], gaps[failed], slopes[failed], points[failed] = np.inf, 0.0, 0.0, mean
        whole = gaps + (slopes @ (points - mean)[:, :, None])[:, :, 0]
        if turn == _PASSES or (np.abs(costs - before) < 0.1).sum() > _STARTS // 2:
            break
        across = cov @ slopes.swapaxes(1, 2)
        spread = slopes @ across
        pull = np.linalg.solve(spread + noise, whole[:, :, None])
        points, before = mean + (across @ pull)[:, :, 0], costs
        distance = (pull * (spread @ pull)).sum(axis=(1, 2))

    best = int(costs.argmin())
    slope, mode, settled = slopes[best], points[best], abs(costs[best] - before[best]) < 1
    if not settled:
        return None
    gaussian = len(sensor.noise.gaussian) == len(sensor.channels)
    share = _SHARE if gaussian else _SLIGHT
    centre, narrow = _updated(mean, cov, slope, whole[best], noise / share)
    rivals = wrapped((points[costs < costs[best] + _RIVAL] - mode).T, model.angles)
    if (rivals * rivals > 9 * narrow.diagonal()[:, None] + nudges[:, None] ** 2).any():
        return None
    offsets = root(narrow) @ normals(size, 32)
    errors = residuals(model, reading, mode[:, None] + offsets) - gaps[best][:, None]
    bends = np.mean(wrapped(errors + slope @ offsets, angles) ** 2, axis=1) / noise.diagonal()
    if not (bends * share < _SHARE * _BENT**2).all():
        return None
    if bends.max() > 0.01:
        looser = (noise + np.diag(bends * noise.diagonal())) / share
        centre, narrow = _updated(mean, cov, slope, whole[best], looser)
    stretch = [each / math.sqrt(1 - share * gaussian) for each in reading.stretch]
    rest = Reading(sensor, reading.step, reading.present, reading.values, stretch)
    volume = np.linalg.slogdet(2 * math.pi * (slope @ cov @ slope.T + noise))[1]
    return Guidance(centre, narrow, rest, float(-0.5 * (costs[best] + volume)))


def _updated(
    mean: Floats, cov: Floats, slope: Floats, gap: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """In Joseph's form, as the prior may be a million times wider than the noise."""
    gain = np.linalg.solve(slope @ cov @ slope.T + noise, slope @ cov).T
    kept = np.eye(len(mean)) - gain @ slope
    return mean + gain @ gap, kept @ cov @ kept.T + gain @ noise @ gain.T
