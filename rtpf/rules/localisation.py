"""Stopping when enough particles lie where the reading points."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtpf.rules.base import Rule, unseen
from rtpf.rules.checks import positive, probability
from rtpf.rules.kld import chi_square
from rtpf.rules.readings import DRAWS, Likelihoods, NoiseLevels, log_stretch
from rtpf.sensors import BaseSensor, Reading, Sensor

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class Localisation(Rule):
    """`size` * `mass` particles that agree with the reading (Straka and Šimandl 2004).

    One agrees if its residual lies in the noise's highest-density region of probability `mass`.
    Readings at one instant count as one reading with all of their channels.
    """

    whole_states = True
    _likelihoods: Likelihoods
    _levels: dict[BaseSensor, NoiseLevels]
    _falls: dict[tuple[tuple[BaseSensor, tuple[int, ...]], ...], float]
    _edge: float
    _hits: int

    def __init__(self, size: float = 100, mass: float = 0.95) -> None:
        self.size, self.mass = positive("size", size), probability("mass", mass)
        self.least = math.ceil(min(size * mass, 2**62) * (1 - 1e-12))

    def bind(self, model: Model, n_max: int) -> Rule:
        bound = copy.copy(self)
        bound._likelihoods, bound._levels, bound._falls = Likelihoods(), {}, {}
        for name, sensor in model.sensors.items():
            if not isinstance(sensor, Sensor):
                raise ValueError(f"Localisation needs a noise, and {name!r} is a Likelihood")
            bound._levels[sensor] = NoiseLevels(sensor)
        return bound

    def needed(self, update: Drawing) -> float:
        cloud, new = update.cloud, unseen(update)
        if not update.checked:
            self._hits, self._edge = 0, self._lowest_inside(cloud.readings)
            self._likelihoods.begin(update)
        if update.checked < update.n:
            fits = self._likelihoods(cloud.particles[:, new])
            alive = cloud.log_weights[new] > -math.inf
            self._hits += new.step * int(np.count_nonzero((fits >= self._edge) & alive))
        return new.stop * self.least / self._hits if self._hits else math.inf

    def _lowest_inside(self, readings: Sequence[Reading]) -> float:
        """The log-likelihood at the region's edge. A stretch lowers all levels alike."""
        key = tuple((reading.sensor, tuple(reading.present)) for reading in readings)
        if key not in self._falls:
            if len(self._falls) >= 1024:
                self._falls.clear()
            self._falls[key] = self._fall(readings)
        peak = sum(self._levels[r.sensor].peak(r.present) - log_stretch(r) for r in readings)
        return peak - self._falls[key] - 1e-9  # a flat density lies all on the edge

    def _fall(self, readings: Sequence[Reading]) -> float:
        """How far below the peak the edge is."""
        channels = [self._levels[r.sensor].falls.get(row) for r in readings for row in r.present]
        others = [falls for falls in channels if falls is not None]
        gaussians = len(channels) - len(others)
        if not others:
            return chi_square(gaussians, self.mass) / 2
        total = np.random.default_rng(0).gamma(gaussians / 2, size=DRAWS)
        for index, falls in enumerate(others):
            total += np.roll(falls, index)  # so that two readings of one channel are independent
        return float(np.quantile(total, self.mass, method="higher"))
