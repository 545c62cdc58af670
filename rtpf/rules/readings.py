"""What rules need to know of a sensor's density: its value, its peak and its usual levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.distributions import Distribution, Gaussian
from rtpf.sensors import Reading, Sensor
from rtpf.workspace import NOWHERE

if TYPE_CHECKING:
    from rtpf.drawing import Drawing

DRAWS = 16384


class Likelihoods:
    """Of an update's readings alone. A cloud's log-weights may hold more, such as an ancestor's."""

    _spare: Cloud | None = None

    def begin(self, update: Drawing) -> None:
        self._sampler = sampler = update.sampler
        self._program = sampler.composer.program(False, (), update.cloud.readings)
        self._spare = self._spare or sampler.new_cloud(sampler.most)

    def __call__(self, states: Floats) -> Floats:
        sampler, spare, logs = self._sampler, self._spare, np.empty(states.shape[1])
        assert spare
        for start in range(0, len(logs), sampler.most):
            part = slice(start, start + (n := min(len(logs) - start, sampler.most)))
            spare.particles[:, :n], spare.log_weights[:n] = states[:, part], 0.0
            sampler.workspace.run(self._program, 0, NOWHERE, spare, 0, n, (0, n), 0)
            logs[part] = spare.log_weights[:n]
        return logs


def log_stretch(reading: Reading) -> float:
    """How much lower the reading's log-density is than at the declared noise deviations."""
    return sum(math.log(reading.stretch[row]) for row in reading.present)


class NoiseLevels:
    """The log-density of one sensor's noise, at its declared deviations.

    `falls` has, for each channel that is not Gaussian, how far below its peak the log-density is
    at evenly spread draws, in shuffled order.
    """

    def __init__(self, sensor: Sensor) -> None:
        self._cov = sensor.noise.cov
        self._peaks: dict[int, float] = {}
        self._known: dict[tuple[int, ...], float] = {}
        self.falls: dict[int, Floats] = {}
        for row, part in enumerate(sensor.noise.parts):
            if not isinstance(part, Gaussian):
                levels = _levels(part)
                self._peaks[row] = float(levels.max(where=levels < math.inf, initial=-math.inf))
                self.falls[row] = np.random.default_rng(row).permutation(self._peaks[row] - levels)

    def peak(self, present: Sequence[int]) -> float:
        """The highest joint log-density of some of the channels."""
        key = tuple(present)
        if key not in self._known:
            if len(self._known) >= 1024:
                self._known.clear()
            rows = [row for row in key if row not in self._peaks]
            gaussian = -0.5 * np.linalg.slogdet(2 * math.pi * self._cov[rows][:, rows])[1]
            self._known[key] = float(gaussian) + sum(self._peaks.get(row, 0.0) for row in key)
        return self._known[key]


def _levels(part: Distribution) -> Floats:
    return np.asarray(part.log_density(part.from_uniform((np.arange(DRAWS) + 0.5) / DRAWS)))
