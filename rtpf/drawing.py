"""The one sampling loop: chunks of particles until the rule, `n_max` or the deadline ends it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from rtpf.arrays import Floats
from rtpf.cloud import EVEN, Cloud
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.estimate import Stop
from rtpf.functions import Step, explain
from rtpf.legs import Legs
from rtpf.mending import mend
from rtpf.pacing import GRANULE, Pacer, Script
from rtpf.sampler import Sampler
from rtpf.sensors import Reading

_MOST_READINGS = 64  # at one instant; further ones only reweight the particles there are
# A chunk sized by the weights so far biases the likelihood by about 0.3 / (effective size) a step.
# That is accepted for its speed under a rule that needs at least this many particles.
# Quasi-random chunks have no such bias.
_MANY = 500
_LARGEST_CHUNK = 1 << 17  # so that a node gets turns for heartbeats and signals
OVER = "this update is over: it was finished, it failed, or another was begun"


class Drawing(ABC):
    """The part of an `Update` that fills its `cloud`, after so many `steps` of motion.

    A rule may read `n`, `ess`, `cloud` and `checked`, which is the value of `n` when it was last
    asked. `chunks` has the sizes that a deadline has allowed.
    """

    _scaled = 0.0  # by how much a sensor's `scale` lowers the log-likelihood

    def __init__(self, engine: Engine, steps: tuple[Step, ...], arrived: float) -> None:
        self._engine, self._steps, self._arrived = engine, steps, arrived
        self.cloud = engine.free_cloud()
        self._ticket, self._serial = engine.ticket, engine.belief.serial + 1
        self.stop: Stop | None = "predict"
        self._deadline: float | None = None
        self.checked, self._needed, self._sensor = 0, math.inf, ""
        self._promised = self._chunk_start = self._chunk_end = 0
        self.chunks: list[int] = []
        self._asked = 0, -math.inf  # n and the log-likelihood when the rule could last stop

    @abstractmethod
    def _doubt(self) -> None:
        """The first chunk does not explain the reading."""

    def _start(self, origin: Cloud | None, legs: Legs, reading: Reading) -> None:
        engine, deadline = self._engine, self._deadline
        self.stop, self._goal, self._ceiling = None, engine.first_goal, engine.n_max
        # A second reading at one instant reweights the cloud that the first one made. If that is
        # not enough, more particles are drawn the same way and weighed by both: never copies.
        self._earlier = earlier = None if legs else origin
        if earlier is None:
            self.cloud.begin(self._serial, origin, legs, (reading,), self._serial)
            # Where it costs little, each particle is continued once: none is dropped or doubled.
            close = 1.0 if engine.n_delta else 1.5
            if origin and self._goal < origin.n <= min(close * self._goal, origin.ess / EVEN):
                self._goal = origin.n
        else:
            readings = (*earlier.readings[-_MOST_READINGS:], reading)
            self.cloud.begin(self._serial, earlier.origin, earlier.legs, readings, earlier.key)
            if len(readings) > _MOST_READINGS:
                self._goal = self._ceiling = earlier.n
            self._goal = max(self._goal, earlier.n)
        if engine.lag:
            engine.remember(self.cloud, reading.step.t)
        if deadline is not None:
            self._pacer: Pacer | Script = engine.pacer
            engine.pacer.begin(self._arrived, deadline, self._sensor)
            if earlier is None and origin:
                self._prepare(origin)

    def _prepare(self, origin: Cloud) -> None:
        """Apart from the first chunk, as it costs the same however small that is."""
        engine, seconds = self._engine, 0.0
        if not (origin.arranged or origin.tabulated):
            began = engine.clock()
            engine.sampler.prepare(origin)
            seconds = engine.clock() - began
        engine.pacer.prepared(origin.n, seconds)

    def repeat(self, chunks: Sequence[int]) -> None:
        """Have the deadline allow just what it allowed an earlier run, whatever the clock says."""
        self._pacer = Script(chunks)

    @property
    def n(self) -> int:
        return self.cloud.n

    @property
    def ess(self) -> float:
        return self.cloud.ess

    @property
    def sampler(self) -> Sampler:
        return self._engine.sampler

    def parents(self, start: int, stop: int) -> Floats:
        """Where particles `start` to `stop` were before `cloud.legs[-1]`, (states, particles)."""
        return self._engine.sampler.parents(self.cloud, self.cloud.spans, start, stop)

    def some_parents(self, count: int) -> Floats:
        """Like `parents`, for a fair sample of the ancestors."""
        return self._engine.sampler.parents(self.cloud, [(0, count)], 0, count)

    def promise(self) -> None:
        """Undertake to draw until `draw` returns False, and to take no estimate before.

        The particles that the rule is sure to need are then one sample, however they are chunked.
        """
        if self._deadline is None and not (self.stop or self._earlier or self.cloud.n):
            self._promised = min(self._engine.rule.least, self._ceiling)

    def draw(self, most: int = _LARGEST_CHUNK) -> bool:
        """Draw one chunk, or the next `most` particles of it, which changes no result.

        Returns whether the update wants more.
        """
        if self.stop:
            return False
        try:
            if self._engine.ticket != self._ticket:
                raise RuntimeError(OVER)
            if self.cloud.n == self._chunk_end:
                self._begin_chunk()
            if size := min(self._chunk_end - self.cloud.n, most):
                promised = max(self._promised, self._chunk_end)
                self._engine.sampler.draw_into(self.cloud, size, promised)
            if self.cloud.n == self._chunk_end > self._chunk_start:
                self._end_chunk()
        except BaseException as error:
            self._ticket = -1  # half a chunk is no sample
            if isinstance(error, ModelError):
                mend(self._engine, self._steps, error)
            raise
        return self.stop is None

    def _begin_chunk(self) -> None:
        cloud = self.cloud
        self._chunk_start = start = cloud.n
        reused = None if start else self._earlier
        size = reused.n if reused else min(self._goal - start, _LARGEST_CHUNK)
        if start < self._promised < start + size:
            size = self._promised - start
        if self._deadline is not None:
            stages = 1 if reused else len(cloud.legs) + len(cloud.readings)
            self.chunks.append(size := self._pacer.fit(size, stages, start, bool(reused)))
            # A second helping of reused particles would be copies.
            if not size or (reused and size < reused.n):
                self.stop = "deadline"
        self._chunk_end = start + size
        if reused:
            self._engine.sampler.reweigh_into(cloud, reused, size)

    def _end_chunk(self) -> None:
        engine, cloud, earlier = self._engine, self.cloud, self._earlier
        self._log_likelihood = cloud.log_mean - (earlier.log_mean if earlier else 0.0)
        if cloud.n >= self._goal:
            self._ask_rule()
        elif self._deadline is not None:
            self._consult()  # as we go, or it would all be left for when time has run out

        if self._deadline is not None:
            self._pacer.done()
        if (
            not self._chunk_start
            and self._log_likelihood < engine.gate.doubt[self._sensor] - self._scaled
        ):
            self._doubt()

    def _consult(self) -> float:
        try:
            self._needed = needed = float(self._engine.rule.needed(self))
        except Exception as error:
            raise ModelError(f"the rule failed{explain(error)}") from error
        if needed != needed:
            raise ModelError("the rule needs NaN particles")
        self.checked = self.cloud.n
        return needed

    def _ask_rule(self) -> None:
        engine, n = self._engine, self.cloud.n
        needed, (asked, before) = self._consult(), self._asked
        self._asked = n, self._log_likelihood
        if n >= needed:
            self.stop = "quality"
            # Sampling tends to stop just after a heavy particle, which inflates the likelihood.
            # A last chunk that is most of the sample was sized beforehand, and has no such luck.
            # Nor have quasi-random chunks, which make up for one another.
            if (
                2 * asked >= n
                and needed > engine.rule.least
                and before > -math.inf
                and not engine.sampler.quasi
            ):
                self._log_likelihood = before
        elif n >= self._ceiling:
            self.stop = "max"
        else:
            self._goal = min(n + (engine.n_delta or self._next_chunk(needed)), self._ceiling)

    def _next_chunk(self, needed: float) -> int:
        n = self.cloud.n
        if self._engine.rule.least >= _MANY or self._engine.sampler.quasi:
            # A little beyond the guess saves a chunk; a guess from few particles is not trusted.
            ess = max(self.cloud.ess, 3.0)
            more = (
                min((1.01 + ess**-0.5) * needed - n, min(ess, 15) * n)
                if needed < math.inf
                else 3 * n
            )
        else:
            more = n if needed > 4 * n else n / 4
        return math.ceil(more / GRANULE) * GRANULE
