"""The Kalman update in square-root form, for marginalised states and for proposals alike."""

from typing import Any, NamedTuple

import numpy as np

from rtpf.movers import Seen
from rtpf.sensors import Sensor
from rtpf.vector.algebra import Matrix, Vector, applied, is_zero, triangularise
from rtpf.vector.values import where


class Conditioned(NamedTuple):
    mean: Vector
    root: Matrix
    log_likelihood: Any


def condition(reading: Seen, expected: Vector, seen: Matrix, own: Matrix) -> Conditioned:
    """What a reading says about own @ e, if it is `expected` + seen @ e + Gaussian noise.

    e is standard normal.
    """
    sensor, _, values, stretch = reading
    assert isinstance(sensor, Sensor)
    rows = list(range(len(values)))
    noise = sensor.noise_spread(rows, values, stretch)
    joint = [
        [x if is_zero(x) else where(np.isnan(value), 0.0, x) for x in slopes] + spread
        for value, slopes, spread in zip(values, seen, noise, strict=True)
    ]
    lower = triangularise(joint + [row + [0.0] * len(noise[0]) for row in own])
    white, log_likelihood = sensor.whitened(rows, lower, expected, values)
    below = lower[len(rows) :]
    mean = applied(below, white, [0.0] * len(own))
    return Conditioned(mean, [row[len(rows) :] for row in below], log_likelihood)
