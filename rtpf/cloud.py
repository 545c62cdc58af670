"""Weighted particles, with their running sums and the table from which children pick ancestors."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rtpf.arrays import Flags, Floats, Table
from rtpf.functions import Step
from rtpf.kernels import resampling, sums
from rtpf.legs import Legs
from rtpf.sensors import Reading
from rtpf.spread import Spread

# Below this effective size the weighted covariance collapses and would mimic perfection.
_DEGENERATE = 5
# Above this share of effective particles, resampling would add more noise than it removes.
EVEN = 0.8
_UNIFORM = math.pi**2 / 3  # the variance of an unknown angle


@dataclass(frozen=True)
class Particles:
    """A copy of a cloud: one array for each state, and weights that sum to one.

    A marginalised state has each particle's Kalman mean.
    """

    state: dict[str, Floats]
    weights: Floats


class Generation(NamedTuple):
    t: float
    particles: Floats
    parents: Table


class Tilt:
    """Other `chances` of being an ancestor than the weights, and what makes up for that."""

    def __init__(self, cloud: Cloud, chances: Floats, seed: int) -> None:
        self.table = np.empty(cloud.n + 1, dtype=np.uint32)
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(chances)
            self.log_corrections = cloud.log_weights[: cloud.n] - logs
        self.log_corrections -= cloud.log_mean + math.log(cloud.n)
        resampling.tabulate(logs, cloud.n, np.array([0.0, 1.0]), self.table, seed, cloud.serial)


class Cloud:
    """Room for `capacity` particles, of which the first `n` are in use.

    `ess` is their effective size and `log_mean` the logarithm of their mean weight. The cloud
    also knows how more of them would be drawn: from ancestors in `origin` (None: the prior),
    along `legs`, weighed by `readings`, with the random numbers of `key`.

    `linear` has the covariances of marginalised states. For smoothing, `parents` has each
    particle's ancestor, and `past` the generations before this one at time `t`, oldest first.
    """

    def __init__(
        self, angles: Flags, capacity: int, linear: Spread | None = None, lineage: bool = False
    ) -> None:
        self.linear = linear
        self.parents = np.zeros(capacity, dtype=np.uint32) if lineage else None
        self.t = 0.0
        self.past: tuple[Generation, ...] = ()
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
        self.n, self.ess, self.log_mean, self._tabulated = 0, 0.0, -math.inf, False
        self.tilt: Tilt | None = None
        self.memo: dict[Step, Any] = {}
        self._generation: Generation | None = None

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

    def summary(self, whole: bool = True) -> Floats:
        """Rows: the mean, its Monte Carlo error, then the covariance.

        Unless `whole`, that is of the particles alone, without their Kalman covariances.
        """
        out = np.empty(self._summary_shape)
        sums.summarise(self._all_sums, self.angles, out)
        if self.ess < _DEGENERATE < self.n:
            out[2:] += self._neighbourhood(out[0]) * (1 / self.ess - 1 / _DEGENERATE)
        if self.linear and whole:
            out[2:] += self.linear.mean_cov(self.weights)
            for row in np.flatnonzero(self.angles):
                shrink = math.sqrt(_UNIFORM / max(out[2 + row, row], _UNIFORM))
                out[2 + row] *= shrink
                out[2:, row] *= shrink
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
        if not self._tabulated:
            resampling.tabulate(
                self.log_weights, self.n, self._all_sums, self._table, seed, self.serial
            )
            self._tabulated = True

    def pick(
        self,
        keep: bool,
        tilt: Tilt | None,
        draws: tuple[int, int, int],
        ancestors: Table,
        out: Floats,
        log_weights: Floats,
    ) -> None:
        """Pick ancestors, and fill `out` and `log_weights` with what their children start from.

        With `keep` each is as likely and passes its weight on; otherwise they are picked by weight,
        or by `tilt`. `draws` is the seed, the children's key and the first child's number.
        """
        seed, key, start = draws
        if not (keep or tilt):
            self.tabulate(seed)
        table = tilt.table if tilt else self._table
        resampling.gather(
            self.particles, table, self.n, keep, seed, key, start, ancestors, out, log_weights
        )
        if tilt:
            resampling.inherit(tilt.log_corrections, 0.0, ancestors, log_weights)
        elif keep:
            resampling.inherit(self.log_weights, self.log_mean, ancestors, log_weights)

    def history(self, lag: int) -> tuple[Generation, ...]:
        """The last generations that had readings, ending with a copy of this one if it did."""
        if not self.readings:
            return self.past
        if self._generation is None:
            assert self.parents is not None
            particles, parents = self.particles[:, : self.n].copy(), self.parents[: self.n].copy()
            self._generation = Generation(self.t, particles, parents)
        return (*self.past, self._generation)[-lag - 1 :]

    def inherit(self, other: Cloud) -> None:
        """Take the Kalman covariances and the ancestry of a cloud with the same particles."""
        self.t, self.past = other.t, other.past
        if self.linear and other.linear:
            self.linear.put(0, self.n, other.linear.take(slice(self.n)))
        if self.parents is not None and other.parents is not None:
            self.parents[: self.n] = other.parents[: self.n]

    def heaviest(self) -> Floats:
        return self.particles[:, self.log_weights[: self.n].argmax()]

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
        twin._all_sums, twin._tabulated = self._all_sums.copy(), False
        twin.linear = self.linear and self.linear.copy(self.n)
        twin.parents = None if self.parents is None else self.parents[: self.n].copy()
        return twin


def wrapped(values: Floats, angles: Flags | list[bool]) -> Floats:
    """`values`, with the rows flagged as angles brought into [-pi, pi] in place."""
    for row, angle in enumerate(angles):
        if angle:
            values[row] -= 2 * math.pi * np.rint(values[row] / (2 * math.pi))
    return values
