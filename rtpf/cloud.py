"""Weighted particles, with their running sums and the table from which children pick ancestors."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels import resampling, sums
from rtpf.legs import Legs
from rtpf.sensors import Reading

# Below this effective size the weighted covariance collapses and would mimic perfection.
_DEGENERATE = 5
# Above this share of effective particles, resampling would add more noise than it removes.
EVEN = 0.8


@dataclass(frozen=True)
class Particles:
    """A copy of a cloud: one array for each state, and weights that sum to one."""

    state: dict[str, Floats]
    weights: Floats


class Cloud:
    """Room for `capacity` particles, of which the first `n` are in use.

    `ess` is their effective size and `log_mean` the logarithm of their mean weight. The cloud
    also knows how more of them would be drawn: from ancestors in `origin` (None: the prior),
    along `legs`, weighed by `readings`, with the random numbers of `key`.
    """

    def __init__(self, angles: Flags, capacity: int) -> None:
        self.angles, self._summary_shape = angles, (2 + angles.size, angles.size)
        self.particles = np.empty((angles.size, capacity))
        self.log_weights = np.empty(capacity)
        self._table = np.empty(capacity + 1, dtype=np.uint32)
        self._sums, self._scratch = sums.empty_sums(angles), sums.empty_scratch(angles)
        self._all_sums = self._sums[0]
        self.begin(0, None, (), (), 0)

    def begin(
        self, serial: int, origin: Cloud | None, legs: Legs, readings: tuple[Reading, ...], key: int
    ) -> None:
        """Empty the cloud. `serial` tells it from the filter's other clouds, past and future."""
        self.serial, self.origin, self.legs = serial, origin, legs
        self.readings, self.key = readings, key
        self.n, self.ess, self.log_mean, self._stride = 0, 0.0, -math.inf, -1

    def append(self, states: Floats, log_weights: Floats) -> None:
        self.ess, self.log_mean = sums.append(
            states,
            log_weights,
            self.particles,
            self.log_weights,
            self.n,
            self.angles,
            self._sums,
            self._scratch,
        )
        self.n += len(log_weights)

    def summary(self) -> Floats:
        """Rows: the mean, its Monte Carlo error, then the covariance."""
        out = np.empty(self._summary_shape)
        sums.summarise(self._all_sums, self.angles, out)
        if self.ess < _DEGENERATE < self.n:
            out[2:] += self._neighbourhood(out[0]) * (1 / self.ess - 1 / _DEGENERATE)
        return out

    def _neighbourhood(self, mean: Floats) -> Floats:
        """The scatter of the heaviest particles, which is as fine as this cloud can resolve."""
        count = min(2 * _DEGENERATE, self.n)
        heaviest = np.argpartition(self.log_weights[: self.n], -count)[-count:]
        gaps = wrapped(self.particles[:, heaviest] - mean[:, None], self.angles)
        gaps = gaps[:, np.isfinite(gaps).all(axis=0)]
        return np.asarray(gaps @ gaps.T / gaps.shape[1])

    def tabulate(self, seed: int) -> None:
        """Resample, once; after this the cloud must not grow."""
        if self._stride < 0:
            self._stride = resampling.tabulate(
                self.log_weights,
                self.n,
                self._all_sums,
                self._table,
                seed,
                self.serial,
            )

    def gather(self, seed: int, key: int, start: int, out: Floats, log_weights: Floats) -> None:
        """Fill `out` with ancestors for the particles from `start` on, and zero `log_weights`."""
        if self._stride < 0:
            self.tabulate(seed)
        resampling.gather(
            self.particles, self._table, self.n, self._stride, seed, key, start, out, log_weights
        )

    def carry(self, seed: int, key: int, start: int, out: Floats, log_weights: Floats) -> None:
        """Like `gather`, but every particle is as likely an ancestor, and passes its weight on."""
        resampling.carry(
            self.particles,
            self.log_weights,
            self.n,
            self.log_mean,
            seed,
            key,
            start,
            out,
            log_weights,
        )

    def weights(self) -> Floats:
        weights = np.exp(self.log_weights[: self.n] - self._all_sums[sums.PEAK])
        return np.asarray(weights / weights.sum())

    def touch(self) -> None:
        """Have the system map every page now rather than during a step."""
        for array in (self.particles, self.log_weights, self._table):
            array[..., self.n :] = 0

    def copy(self, generations: int) -> Cloud:
        """An independent cloud that holds just the particles in use, and so its forebears."""
        twin = copy.copy(self)
        twin.origin = self.origin.copy(generations - 1) if self.origin and generations > 1 else None
        twin.particles = self.particles[:, : self.n].copy()
        twin.log_weights = self.log_weights[: self.n].copy()
        twin._table = np.empty(self.n + 1, dtype=np.uint32)
        twin._all_sums, twin._stride = self._all_sums.copy(), -1
        return twin


def wrapped(values: Floats, angles: Flags | list[bool]) -> Floats:
    """`values`, with the rows flagged as angles brought into [-pi, pi] in place."""
    for row, angle in enumerate(angles):
        if angle:
            values[row] -= 2 * math.pi * np.rint(values[row] / (2 * math.pi))
    return values
