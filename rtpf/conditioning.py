"""The Kalman update in square-root form, for marginalised states and for proposals alike."""

import numpy as np

from rtpf.arrays import Floats
from rtpf.kernels import batched
from rtpf.kernels.densities import to_residuals
from rtpf.kernels.matrices import root
from rtpf.sensors import Reading, Sensor


class Gain:
    """What a reading says about x = own @ e, where the reading has seen @ e besides its noise.

    e is standard normal, and matrices have a last axis over particles. `root` is a square root
    of x's covariance given the reading.
    """

    def __init__(self, sensor: Sensor, reading: Reading, seen: Floats, own: Floats) -> None:
        self._sensor, self._reading = sensor, reading
        channels, columns = len(seen), seen.shape[1]
        n = max(seen.shape[2], own.shape[2])
        joint = np.zeros((channels + len(own), columns + channels, n))
        joint[:channels, :columns], joint[channels:, :columns] = seen, own
        joint[:channels, columns:, :] = root(np.ascontiguousarray(sensor.noise_cov(reading)))[
            ..., None
        ]
        self._lower = batched.triangularise(joint)
        self.root = np.ascontiguousarray(self._lower[channels:, channels:])

    def correction(self, expected: Floats, log_likelihoods: Floats) -> Floats:
        """The mean of x, given every channel's `expected` value. Adds the reading's likelihood."""
        sensor, reading = self._sensor, self._reading
        residuals = expected[reading.present]
        for values, row in zip(residuals, reading.present, strict=True):
            target = reading.values[row] - float(sensor.noise.mean[row])
            to_residuals(values, target, sensor.angles[row], 0.0, 1.0)
        batched.whiten(self._lower, residuals, log_likelihoods)
        mean = np.zeros((len(self.root), expected.shape[1]))
        batched.add_applied(self._lower[len(residuals) :], residuals, mean)
        return mean
