"""Drawing particles: pick ancestors, move them, weigh them."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rtpf.ancestry import Ancestry
from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.composer import Composer
from rtpf.errors import ModelError
from rtpf.kernels.blocks import FRESH, INHERIT, LINEAGE, PICK, QUASI, SUM, TABLE, WALK
from rtpf.legs import Legs
from rtpf.movers import Mover
from rtpf.proposals import SAFEGUARD, Proposal
from rtpf.routines import Program
from rtpf.sensors import Reading
from rtpf.workspace import NOWHERE, Source, Workspace

_LOAD = PICK | INHERIT


class Sampler:
    def __init__(
        self,
        mover: Mover,
        proposal: Proposal | None,
        seed: int,
        fuse: bool,
        quasi: bool,
        threads: int,
    ) -> None:
        self.model, self.linear, self.draws = mover.model, mover.linear, mover.draws
        self.seed, self.proposal = seed, proposal
        self.workspace = Workspace(len(self.model.names), threads)
        self.composer, self.most = Composer(mover, fuse), self.workspace.most
        self.ancestry, self.quasi = Ancestry(self.workspace, quasi), quasi
        self._how, self.expect = SUM | QUASI * quasi, mover.expect

    def new_cloud(self, capacity: int, lineage: bool = False) -> Cloud:
        return Cloud(self.model.angles, capacity, self.linear, lineage)

    @cached_property
    def _spare(self) -> Cloud:
        return self.new_cloud(self.most)

    def draw_into(self, cloud: Cloud, size: int, promised: int = 0, resample: bool = False) -> None:
        """Add `size` new particles to a cloud, which is `promised` to reach so many.

        Unless told to, resample only uneven weights.
        """
        start, origin, spans = cloud.n, cloud.origin, cloud.spans
        if not spans or start + size > sum(spans[-1]):
            spans.append((start, max(size, promised - start)))
        program = cloud.program or self._plan(cloud, resample)
        if self.linear and origin:
            cloud.shared[0] = origin.shared[1]
        self.workspace.run(
            program, cloud.how, cloud.source, cloud, start, start + size, spans[-1], self.seed
        )
        if cloud.how & LINEAGE and origin and not origin.readings:  # not a generation
            cloud.parents[start : cloud.n] = origin.parents[cloud.parents[start : cloud.n]]
        if cloud.ess != cloud.ess:
            self._blame(cloud, start)

    def _plan(self, cloud: Cloud, resample: bool) -> Program:
        """Settle how a cloud's particles are drawn."""
        origin, proposal = cloud.origin, self.proposal if cloud.lead else None
        how = self._how if cloud.lead else SUM
        if origin is None:
            cloud.how, cloud.source = how | FRESH, NOWHERE
            cloud.program = self.composer.program(None, cloud.legs, cloud.readings, proposal)
            return cloud.program
        how |= PICK | LINEAGE if cloud.lineage else PICK
        if proposal and proposal.looks_ahead and (tilt := self._tilt(cloud, origin, proposal)):
            cloud.how, cloud.source = how | TABLE | INHERIT, tilt
        elif origin.even and not resample:
            cloud.how = how | INHERIT | TABLE * self.quasi | WALK * (cloud.spans[0][1] != origin.n)
            cloud.source = self.ancestry.kept(origin, self.seed)
        else:
            cloud.how, cloud.source = how | TABLE, self.ancestry.resampled(origin, self.seed)
        cloud.program = self.composer.program(origin.varied, cloud.legs, cloud.readings, proposal)
        return cloud.program

    def prepare(self, origin: Cloud) -> None:
        """Do what drawing from a cloud would start with."""
        (self.ancestry.kept if origin.even else self.ancestry.resampled)(origin, self.seed)

    def warm_up(self, cloud: Cloud) -> None:
        """Load the kernels that do not depend on the model."""
        self.ancestry.resampled(cloud.copy(), self.seed)
        self.workspace.warm_up(cloud.copy())
        self._spare.touch()

    def compile(self, varied: bool, legs: Legs, readings: tuple[Reading, ...]) -> None:
        """Have every routine ready that such a step could need."""
        proposal, composer = self.proposal, self.composer
        for start, some in ((varied, legs), (None, legs), (None, ())):
            composer.program(start, some, readings, proposal)
            composer.program(start, some, readings)
        if proposal and proposal.looks_ahead:
            composer.program(varied, legs, readings, proposal, quiet=True)
        if self.linear:
            composer.unmarginalising(varied)

    def parents(
        self, cloud: Cloud, spans: Sequence[tuple[int, int]], start: int, stop: int
    ) -> Floats:
        """Where a cloud's particles were before its last leg if it has such spans: (states, n)."""
        if not cloud.program:
            self._plan(cloud, False)
        origin, parts = cloud.origin, []
        program = self.composer.program(origin.varied if origin else None, cloud.legs[:-1])
        how, spare = cloud.how & ~(SUM | LINEAGE), self._begin_spare(origin, cloud.key)
        for span in spans[max(bisect.bisect(spans, (start, math.inf)) - 1, 0) :]:
            end = min(sum(span), stop)
            for low in range(max(span[0], start), end, self.most):
                size = min(end - low, self.most)
                self.workspace.run(program, how, cloud.source, spare, 0, size, span, self.seed, low)
                parts.append(spare.particles[:, :size].copy())
        return np.hstack(parts)

    def reweigh_into(self, cloud: Cloud, earlier: Cloud, size: int) -> None:
        """Start with so many particles of `earlier`, which lacks only the cloud's last reading."""
        last = self.composer.program(earlier.varied, (), cloud.readings[-1:])
        cloud.how, cloud.source, cloud.lead = earlier.how, earlier.source, earlier.lead
        cloud.program = earlier.program  # a snapshot's has none
        # Once a cloud holds the most readings that it can, no more particles are drawn for it.
        if earlier.program and len(cloud.readings) > len(earlier.readings):
            cloud.program = earlier.program.followed_by(last)
        cloud.spans = [span for span in earlier.spans if span[0] < size]
        cloud.shared[0] = earlier.shared[1]
        # Evenly spaced ones would share the leading bits of their Sobol points.
        how = WALK * (size < earlier.n) | _LOAD | SUM | LINEAGE * cloud.lineage
        source = earlier.as_source(earlier.order)
        self.workspace.run(last, how, source, cloud, 0, size, (0, size), self.seed)
        if cloud.lineage:
            cloud.parents[:size] = earlier.parents[cloud.parents[:size]]
        if cloud.ess != cloud.ess:
            self._blame(cloud, 0)

    def extend(self, cloud: Cloud, legs: Legs) -> None:
        """Move a cloud on, along those of `legs` that it has not yet taken."""
        done, cloud.legs = len(cloud.legs), legs
        if done < len(legs):
            program = self.composer.program(cloud.varied, legs[done:])
            cloud.shared[0] = cloud.shared[1]
            self.workspace.run(
                program, SUM, NOWHERE, cloud, 0, cloud.n, (0, cloud.n), self.seed, legs=done
            )
        if cloud.ess != cloud.ess:
            self._blame(cloud, 0)

    def copy_into(self, cloud: Cloud, lone: Cloud, size: int) -> None:
        """Make a cloud of so many copies of another's only particle."""
        cloud.begin(lone.serial, lone.origin, lone.legs, (), lone.key)
        cloud.shared[0], source = lone.shared[1], lone.as_source(lone.order)
        program = Program(lone.varied)
        self.workspace.run(program, PICK | SUM, source, cloud, 0, size, (0, size), self.seed)

    def scatter(self, cloud: Cloud, state: Floats, legs: Legs, size: int) -> Floats:
        """Where copies of one state are after `legs`, (states, size)."""
        spare = self._begin_spare(cloud, cloud.key)
        spare.rows[: len(cloud.rows), :size] = cloud.rows[:, :1]
        spare.particles[:, :size] = state[:, None]
        program = self.composer.program(cloud.varied, legs)
        self.workspace.run(program, 0, NOWHERE, spare, 0, size, (0, size), self.seed)
        return spare.particles[:, :size].copy()

    def points(self, cloud: Cloud) -> Floats:
        """A small cloud's particles, with marginalised states drawn rather than at their means."""
        if not self.linear:
            return cloud.particles[:, : cloud.n]
        spare, source = self._begin_spare(cloud, cloud.key), cloud.as_source(cloud.order)
        program, n = self.composer.unmarginalising(cloud.varied), cloud.n
        # The random streams before the first leg's are no other routine's.
        self.workspace.run(program, _LOAD, source, spare, 0, n, (0, n), self.seed, legs=-1)
        return spare.particles[:, :n].copy()

    def _begin_spare(self, origin: Cloud | None, key: int) -> Cloud:
        spare = self._spare
        spare.key, spare.shared[0] = key, origin.shared[1] if origin else 0.0
        return spare

    def _tilt(self, cloud: Cloud, origin: Cloud, proposal: Proposal) -> Source | None:
        """The ancestors' chances when each is judged by where it would go without noise."""
        program = self.composer.program(origin.varied, cloud.legs, cloud.lead, proposal, True)
        logs, source = np.empty(origin.n), origin.as_source(origin.order)
        for start in range(0, origin.n, self.most):
            spare, size = self._begin_spare(origin, cloud.key), min(origin.n - start, self.most)
            self.workspace.run(
                program, _LOAD, source, spare, 0, size, (0, origin.n), self.seed, start
            )
            logs[start : start + size] = spare.log_weights[:size]
        logs[np.isnan(logs)] = -math.inf
        if not math.isfinite(peak := logs.max()):
            return None
        foreseen, weights = np.exp(logs - peak), origin.weights()
        share = 0.0 if proposal.exact and len(cloud.legs) == 1 else SAFEGUARD
        chances = (1 - share) / foreseen.sum() * foreseen + share * weights
        return self.ancestry.tilted(origin, chances, self.seed)

    def _blame(self, cloud: Cloud, start: int) -> None:
        transition = self.model.transition
        if not self.linear:
            transition.check_finite(cloud.particles[:, start : cloud.n])
        if np.all(cloud.log_weights[start : cloud.n] < np.inf):
            raise ModelError(f"{transition.label} returns states too large to sum")
        labels = " or ".join(reading.sensor.function.label for reading in cloud.readings)
        raise ModelError(f"{labels} gives a NaN or infinite likelihood for some particles")
