"""Weighted particles, with their running sums and the table from which children pick ancestors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Flags, Floats, Table, read_only
from rtpf.kernels import resampling, sums
from rtpf.kernels.blocks import SUM
from rtpf.legs import Legs
from rtpf.routines import Program
from rtpf.sensors import Reading
from rtpf.summing import sums_kernel
from rtpf.vector.algebra import Matrix, wrap
from rtpf.vector.emitter import PADDING
from rtpf.workspace import NOWHERE, Source, Workspace, aligned_rows

# Below this effective size the weighted covariance collapses and would mimic perfection.
DEGENERATE = 5
# Above this share of effective particles, resampling would add more noise than it removes.
EVEN = 0.8
_NO_NOTES: Floats = np.zeros((0, 0))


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


class Cloud:
    """Room for `capacity` particles, of which the first `n` are in use.

    `ess` is their effective size and `log_mean` the logarithm of their mean weight. The cloud
    also knows how more of them would be drawn: from ancestors in `origin` (None: the prior),
    along `legs`, weighed by `readings`, with the random numbers of `key`. Each of `spans`, a
    first particle and a count, is a fair sample of the ancestors; a part of one is not. `lead` has
    the reading, if any, that the cloud was begun for, and that a proposal is guided by.

    The states listed in `linear` are marginalised. The root of their covariance is the second row
    of `shared`, unless it is `varied`; then it follows the weights in `rows`. For smoothing,
    `parents` has each particle's ancestor, and `past` the generations before this one at time `t`,
    oldest first.
    """

    def __init__(
        self, angles: Flags, capacity: int, linear: Sequence[int] = (), lineage: bool = False
    ) -> None:
        self.angles, self.linear, self.lineage, self.t = angles, list(linear), lineage, 0.0
        self.past: tuple[Generation, ...] = ()
        self.features = angles.size + int(angles.sum())
        self._summary_shape = 2 + angles.size, angles.size
        self._frozen, self.notes = False, _NO_NOTES
        self._allocate(capacity)
        self.vary(False)
        self.begin(0, None, (), (), 0)

    def _allocate(self, capacity: int) -> None:
        states, linear = self.angles.size, len(self.linear)
        self.rows = aligned_rows(states + 1 + linear * (linear + 1) // 2, capacity)
        self.particles, self.log_weights = self.rows[:states], self.rows[states]
        self.readable, self.shared = read_only(self.rows), np.zeros((2, linear * linear))
        self.sums = np.zeros((3, sums.places(self.features)[-1]))
        self.parents = np.zeros(capacity if self.lineage else 0, dtype=np.uint32)
        self.table, self.order = np.zeros((2, capacity + resampling.SLACK), dtype=np.uint32)

    def vary(self, varied: bool) -> None:
        self.varied, self._carried = varied, (len(self.rows) - len(self.particles) - 1) * varied
        kernel = sums_kernel(tuple(self.angles.tolist()), tuple(self.linear), varied)
        self.target = (
            self.rows,
            self.angles.size,
            self.features,
            self.shared,
            self.parents,
            *kernel[:2],
        )

    def begin(
        self, serial: int, origin: Cloud | None, legs: Legs, readings: tuple[Reading, ...], key: int
    ) -> None:
        """Empty the cloud. `serial` tells it from the filter's other clouds, past and future."""
        self.serial, self.origin, self.legs = serial, origin, legs
        self.readings, self.lead, self.key = readings, readings[:1], key
        self.n, self.ess, self.log_mean = 0, 0.0, -math.inf
        self.tabulated = self.arranged = False
        self.program: Program | None = None
        self.how, self.source, self.noted = 0, NOWHERE, 0
        self.spans: list[tuple[int, int]] = []
        self._generation: Generation | None = None
        self._kept: Cloud | None = None

    @property
    def even(self) -> bool:
        """Whether its weights are better passed on than resampled."""
        return self.ess >= EVEN * self.n

    def append(self, states: Floats, log_weights: Floats) -> None:
        """Add particles that were made elsewhere."""
        start, stop = self.n, self.n + len(log_weights)
        self.particles[:, start:stop], self.log_weights[start:stop] = states, log_weights
        self.shared[0] = self.shared[1]
        Workspace(self.angles.size).run(
            Program(self.varied), SUM, NOWHERE, self, start, stop, (0, 1), 0
        )

    def note(self, low: int, high: int, expected: list[Floats]) -> None:
        """Keep some particles' weights as they are at a step's last call into Python, and what
        it `expected` if that was the last reading's sensor: `noted` rows of `notes` in all."""
        self.noted = 1 + len(expected)
        if len(self.notes) < self.noted:
            self.notes = np.empty((self.noted, len(self.log_weights)))
        self.notes[0, low:high] = self.log_weights[low:high]
        for row, values in enumerate(expected, 1):
            self.notes[row, low:high] = values

    def as_source(self, table: Table, offset: float = 0.0) -> Source:
        return self.rows, self.log_weights, table, self.n, self._carried, offset

    def summary(self, sampled: float = 1.0, kalman: float = 1.0) -> Floats:
        """Rows: the mean, its Monte Carlo error, then the covariance.

        That has so much of the particles' scatter, and of their Kalman covariances.
        """
        out = np.empty(self._summary_shape)
        sums.summarise(self.sums, self.angles, sampled, kalman, out)
        if self.ess < DEGENERATE < self.n:
            out[2:] += self._neighbourhood(out[0]) * (sampled * (1 / self.ess - 1 / DEGENERATE))
        return out

    def _neighbourhood(self, mean: Floats) -> Floats:
        """The scatter of the heaviest particles, which is as fine as this cloud can resolve."""
        count = min(2 * DEGENERATE, self.n)
        heaviest = np.argpartition(self.log_weights[: self.n], -count)[-count:]
        gaps = wrapped(self.particles[:, heaviest] - mean[:, None], self.angles)
        gaps = gaps[:, np.isfinite(gaps).all(axis=0)]
        return np.asarray(gaps @ gaps.T / gaps.shape[1])

    def history(self, lag: int) -> tuple[Generation, ...]:
        """The last generations that had readings, ending with a copy of this one if it did."""
        if not self.readings:
            return self.past
        if self._generation is None:
            particles, parents = self.particles[:, : self.n].copy(), self.parents[: self.n].copy()
            self._generation = Generation(self.t, particles, parents)
        return (*self.past, self._generation)[-lag - 1 :]

    @property
    def root(self) -> Matrix:
        """Of the marginalised states' covariance: numbers, or arrays over the particles."""
        size = len(self.linear)
        if not self.varied:
            return list(self.shared[1].reshape(size, size).tolist())
        rows = iter(self.rows[len(self.particles) + 1 :, : self.n])
        return [[next(rows) if j <= i else 0.0 for j in range(size)] for i in range(size)]

    @root.setter
    def root(self, matrix: Matrix) -> None:
        entries = [entry for i, row in enumerate(matrix) for entry in row[: i + 1]]
        self.vary(any(np.ndim(entry) for entry in entries))
        if not self.varied:
            self.shared[:] = np.ravel(matrix)
        for row, entry in zip(self.rows[len(self.particles) + 1 :], entries, strict=True):
            row[: np.size(entry) if np.ndim(entry) else None] = entry

    def heaviest(self) -> Floats:
        return self.particles[:, self.log_weights[: self.n].argmax()]

    def weights(self) -> Floats:
        weights = np.exp(self.log_weights[: self.n] - self.sums[sums.ALL, sums.PEAK])
        return np.asarray(weights / weights.sum())

    def touch(self) -> None:
        """Have the system map every page now rather than during a step."""
        for array in (self.rows, self.table, self.order):
            array[..., self.n :] = 0

    def copy(self) -> Cloud:
        """The particles in use, without their origin, in a cloud that can take no more."""
        twin, n = self._twin(), self.n
        used = len(self.particles) + 1 + self._carried
        twin.rows = rows = self.rows[:used, : n + PADDING].copy()
        twin.particles, twin.log_weights = rows[: self.angles.size], rows[self.angles.size]
        twin.sums = self.sums.copy()
        twin.table = np.empty(n + resampling.SLACK, np.uint32)
        twin.order = np.empty(n + resampling.SLACK, np.uint32)
        if self.linear:
            twin.shared = self.shared.copy()
        if self.lineage:
            twin.parents = self.parents[:n].copy()
        # A program belongs to one filter. Whichever needs more particles plans them again.
        twin.origin = twin.program = twin._kept = None
        twin.tabulated, twin.arranged, twin._frozen, twin.source = False, False, True, NOWHERE
        del twin.target, twin.readable, twin.notes
        return twin

    def kept(self, ancestors: bool) -> Cloud:
        """A finished cloud, with its origin or without, in memory that is never used again.

        However often it is asked for, its particles are copied once.
        """
        own = self if self._frozen else self._kept
        if own is None:
            own = self._kept = self.copy()
        origin = self.origin.kept(False) if ancestors and self.origin else None
        if own.origin is not origin:
            own = own._twin()
            own.origin = origin
        return own

    def _twin(self) -> Cloud:
        twin = object.__new__(Cloud)  # `copy.copy` takes several times as long
        twin.__dict__ = self.__dict__.copy()
        return twin


def wrapped(values: Floats, angles: Flags | list[bool]) -> Floats:
    """`values`, with the rows flagged as angles brought into [-pi, pi] in place."""
    for row, angle in enumerate(angles):
        if angle:
            values[row] = wrap(values[row])
    return values
