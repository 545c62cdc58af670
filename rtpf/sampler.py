"""Drawing one chunk of particles: pick ancestors, move them, weigh them."""

from __future__ import annotations

import math

import numpy as np

from rtpf.arrays import Floats
from rtpf.chunk import STREAMS, Chunk, Chunks
from rtpf.cloud import EVEN, Cloud, Tilt
from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.kernels import affine, batched
from rtpf.legs import Jitter, Legs, Shift
from rtpf.movers import Mover
from rtpf.proposals import SAFEGUARD, Proposal
from rtpf.sensors import Reading
from rtpf.spread import Spread


class Sampler:
    def __init__(self, mover: Mover, proposal: Proposal | None, seed: int) -> None:
        self.model, self.seed = mover.model, seed
        self._mover, self._proposal, self._chunks = mover, proposal, Chunks(mover.model)
        self.most = self._chunks.most

    def new_cloud(self, capacity: int, lineage: bool = False) -> Cloud:
        mover, angles = self._mover, self.model.angles
        spread = Spread(mover.linear, len(angles), capacity) if mover.linear else None
        return Cloud(angles, capacity, spread, lineage)

    def draw_into(self, cloud: Cloud, size: int, resample: bool = False) -> None:
        """Add `size` new particles to a cloud. Unless told to, resample only uneven weights."""
        proposal = self._proposal if cloud.readings else None
        if proposal and proposal.looks_ahead and cloud.origin and not cloud.n:
            cloud.tilt = self._tilt(cloud, cloud.origin, proposal)
        chunk = self._pick(cloud, cloud.n, size, resample, proposal)
        self._move(chunk, cloud.legs, 0, proposal, cloud.readings)
        self._weigh_into(chunk, cloud, cloud.readings)

    def fill(self, cloud: Cloud, n: int) -> None:
        while cloud.n < n:
            self.draw_into(cloud, min(n - cloud.n, self.most))

    def parents(self, cloud: Cloud, start: int, size: int) -> Floats:
        """Where some of a cloud's particles were before its last leg, (states, size)."""
        chunk = self._pick(cloud, start, size, False, None)
        self._move(chunk, cloud.legs[:-1], 0)
        return chunk.states.array.copy()

    def reweigh_into(self, cloud: Cloud, earlier: Cloud, size: int) -> None:
        """Add the next particles of `earlier`, which lacks only the cloud's last reading."""
        cloud.tilt = earlier.tilt
        self._weigh_into(self._load(earlier, cloud, cloud.n, size), cloud, cloud.readings[-1:])

    def extend(self, cloud: Cloud, legs: Legs) -> None:
        """Move a cloud of one chunk on, along those of `legs` that it has not yet taken."""
        chunk = self._load(cloud, cloud, 0, cloud.n)
        self._move(chunk, legs, len(cloud.legs))
        cloud.begin(cloud.serial, cloud.origin, legs, (), cloud.key)
        self._weigh_into(chunk, cloud, ())

    def scatter(self, cloud: Cloud, state: Floats, legs: Legs, size: int) -> Floats:
        """Where copies of one state are after `legs`, (states, size)."""
        chunk = self._chunk(cloud, 0, size)
        chunk.states.array[...] = state[:, None]
        if cloud.linear:
            chunk.root = cloud.linear.take(slice(0, 1))
        for done in range(len(legs)):
            chunk.memo = {}  # a leg may be repeated, with another covariance each time
            self._move(chunk, legs[: done + 1], done)
        return chunk.states.array

    def points(self, cloud: Cloud) -> Floats:
        """A small cloud's particles, with marginalised states drawn rather than at their means."""
        states = cloud.particles[:, : cloud.n]
        if cloud.linear:
            states, rows = states.copy(), cloud.linear.rows
            chunk, linear = self._chunk(cloud, 0, cloud.n), states[rows]
            chunk.stream = -STREAMS
            batched.add_applied(cloud.linear.take(slice(cloud.n)), chunk.normals(len(rows)), linear)
            states[rows] = linear
        return states

    def _chunk(self, cloud: Cloud, start: int, size: int) -> Chunk:
        chunk = self._chunks[size]
        chunk.seed, chunk.key, chunk.start = self.seed, cloud.key, start
        chunk.memo, chunk.quiet = cloud.memo, False
        return chunk

    def _pick(
        self, cloud: Cloud, start: int, size: int, resample: bool, proposal: Proposal | None
    ) -> Chunk:
        chunk, origin = self._chunk(cloud, start, size), cloud.origin
        if origin:
            keep = not (resample or cloud.tilt) and origin.ess >= EVEN * origin.n
            origin.pick(
                keep,
                cloud.tilt,
                (self.seed, cloud.key, start),
                chunk.ancestors,
                chunk.states.array,
                chunk.log_weights,
            )
            if origin.linear:
                chunk.root = origin.linear.take(chunk.ancestors)
            if origin.parents is not None and not origin.readings:
                chunk.ancestors[...] = origin.parents[chunk.ancestors]  # not a generation
            return chunk
        chunk.stream = 0
        chunk.log_weights.fill(0.0)
        if proposal and not cloud.legs:
            proposal.begin(chunk, cloud.readings[0])
        else:
            self._mover.begin(chunk, None)
        return chunk

    def _load(self, source: Cloud, cloud: Cloud, start: int, size: int) -> Chunk:
        chunk, part = self._chunk(cloud, start, size), slice(start, start + size)
        chunk.states.array[...] = source.particles[:, part]
        chunk.log_weights[...] = source.log_weights[part]
        if source.parents is not None:
            chunk.ancestors[...] = source.parents[part]
        if source.linear:
            chunk.root = source.linear.take(part)
        return chunk

    def _move(
        self,
        chunk: Chunk,
        legs: Legs,
        first: int,
        proposal: Proposal | None = None,
        readings: tuple[Reading, ...] = (),
    ) -> None:
        chunk.stream = first * STREAMS
        for leg in legs[first:]:
            chunk.stream += STREAMS
            if not isinstance(leg, Step):
                self._nudge(chunk, leg)
            elif proposal and leg is legs[-1]:
                proposal.move(chunk, leg, readings[0])
            else:
                self._mover.move(chunk, leg, None)

    def _nudge(self, chunk: Chunk, leg: Jitter | Shift) -> None:
        states, spare = chunk.states.array, chunk.spare.array
        if isinstance(leg, Jitter):
            affine.deviations(states, leg.centre, self.model.angles, spare)
            batched.add_applied(leg.pull[:, :, None], spare, states)
            batched.add_applied(leg.spread[:, :, None], chunk.normals(len(states)), states)
        else:
            states += leg.offset[:, None]

    def _tilt(self, cloud: Cloud, origin: Cloud, proposal: Proposal) -> Tilt | None:
        """The ancestors' chances when each is judged by where it would go without noise."""
        *legs, last = cloud.legs
        assert isinstance(last, Step)
        logs = np.empty(origin.n)
        for start in range(0, origin.n, self.most):
            chunk = self._load(origin, cloud, start, min(origin.n - start, self.most))
            chunk.quiet = True
            self._move(chunk, tuple(legs), 0)
            chunk.stream += STREAMS
            proposal.foresee(chunk, last, cloud.readings[0])
            logs[start : start + chunk.size] = chunk.log_weights
        logs[np.isnan(logs)] = -math.inf
        if not math.isfinite(peak := logs.max()):
            return None
        foreseen, weights = np.exp(logs - peak), origin.weights()
        share = 0.0 if proposal.exact and not legs else SAFEGUARD
        return Tilt(origin, (1 - share) / foreseen.sum() * foreseen + share * weights, self.seed)

    def _weigh_into(self, chunk: Chunk, cloud: Cloud, readings: tuple[Reading, ...]) -> None:
        for reading in readings:
            self._mover.weigh(chunk, reading)
        start, states, log_weights = cloud.n, chunk.states.array, chunk.log_weights
        cloud.append(states, log_weights)
        if cloud.linear:
            cloud.linear.put(start, cloud.n, chunk.root)
        if cloud.parents is not None:
            cloud.parents[start : cloud.n] = chunk.ancestors
        if cloud.ess != cloud.ess:
            if not cloud.linear:
                self.model.transition.check_finite(states)
            if np.all(log_weights < np.inf):
                raise ModelError(f"{self.model.transition.label} returns states too large to sum")
            labels = " or ".join(reading.sensor.function.label for reading in readings)
            raise ModelError(f"{labels} gives a NaN or infinite likelihood for some particles")
