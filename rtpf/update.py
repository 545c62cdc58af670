"""The one sampling loop: chunks of particles until the rule, `n_max` or the deadline ends it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from rtpf.arrays import Floats
from rtpf.belief import Belief
from rtpf.cloud import EVEN, Cloud
from rtpf.dropouts import allowance
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.estimate import Estimate, Health, Stop
from rtpf.fields import Fields
from rtpf.functions import Step, explain
from rtpf.gate import add_doubt, health, streaks_after
from rtpf.innovation import Innovation, Surprise, compare, innovation_of, judged, surprise_of
from rtpf.legs import Legs
from rtpf.mending import mend
from rtpf.pacing import GRANULE, Pacer, Script
from rtpf.recovery import Recovery
from rtpf.regularisation import Wear
from rtpf.sampler import Sampler
from rtpf.sensors import BaseSensor, Reading, Sensor
from rtpf.timeline import Timeline

MOST_READINGS = 64  # at one instant; further ones only reweight the particles there are
# A chunk sized by the weights so far biases the likelihood by about 0.3 / (effective size) a step.
# That is accepted for its speed under a rule that needs at least this many particles.
# Quasi-random chunks have no such bias.
_MANY = 500
_LARGEST_CHUNK = 1 << 17  # so that a node gets turns for heartbeats and signals


class Update:
    """The filter's work on one message. Call `draw` as long as you like, then `finish`.

    The filter itself changes only in `finish`, so an update that fails or is dropped costs
    nothing but its message. A rule may read `n`, `ess`, `cloud` and `checked`, which is the
    value of `n` when it was last asked. `chunks` has the sizes that a deadline has allowed.
    """

    def __init__(
        self, engine: Engine, timeline: Timeline, steps: tuple[Step, ...], arrived: float
    ) -> None:
        self._engine, self._timeline, self._arrived = engine, timeline, arrived
        self._steps = steps
        try:
            self._legs, self._parameters, self._wear = engine.advance(steps)
        except ModelError as error:
            mend(engine, steps, error)
            raise
        self._origin, self.cloud = engine.belief.cloud, engine.free_cloud()
        self._ticket, self._serial = engine.ticket, engine.belief.serial + 1
        self.stop: Stop | None = "predict"
        self._reading: Reading | None = None
        self._deadline: float | None = None
        self.checked, self._needed, self._sensor = 0, math.inf, ""
        self._far_out = self._fused = False
        self._heard, self._rhythms = engine.belief.heard, engine.belief.rhythms
        self._recovery: Recovery | None = None
        self._promised = self._chunk_start = self._chunk_end = 0
        self.chunks: list[int] = []
        self._asked = 0, -math.inf  # n and the log-likelihood when the rule could last stop

    def allow_for_dropouts(self, speaker: str = "", fields: Fields | None = None) -> None:
        """For a new update of a model with inputs. The input `speaker` may have sent `fields`."""
        self._rhythms, legs = allowance(self._engine, self._timeline.t, speaker, fields)
        self._legs += legs

    def read(self, name: str, sensor: BaseSensor, fields: Fields, deadline: float | None) -> None:
        """Give a new update its reading. `ParticleFilter.begin` does that."""
        engine, now, parameters = self._engine, self._timeline, self._parameters
        self._sensor, self._deadline = name, deadline
        if self._rhythms:
            self.allow_for_dropouts()
        reading = sensor.read(fields, now.t, now.inputs, parameters.values[name])
        if not reading.present:
            return
        if parameters.sensitivity:
            reading = parameters.widen(name, reading)
        self._reading, origin, legs = reading, self._origin, self._legs
        self._heard, doubted = engine.watch.hear(engine.belief, name, reading)
        if doubted:
            self._recovery = recovery = Recovery(engine, name, reading, legs, parameters)
            if not recovery.reading:
                return
            reading = recovery.weighed
            if recovery.leg:
                origin, legs = None, (recovery.leg,)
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
            readings = (*earlier.readings[-MOST_READINGS:], reading)
            self.cloud.begin(self._serial, earlier.origin, earlier.legs, readings, earlier.key)
            if len(readings) > MOST_READINGS:
                self._goal = self._ceiling = earlier.n
            self._goal = max(self._goal, earlier.n)
        if engine.lag:
            engine.remember(self.cloud, now.t)
        if deadline is not None:
            self._pacer: Pacer | Script = engine.pacer
            engine.pacer.begin(self._arrived, deadline, name)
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

    def complete(self) -> Estimate:
        """Draw every chunk, and finish."""
        self.promise()
        while self.draw():
            pass
        return self.finish()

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
                raise RuntimeError(_OVER)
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
        # Tested now rather than at the end, when the deadline leaves no time for it.
        if not self._chunk_start and self._log_likelihood < engine.gate.doubt[self._sensor]:
            led = self._recovery and self._recovery.leg
            self._far_out = not led and engine.gate.far_out(
                self._sensor, cloud.readings[-1], self._origin, self._legs
            )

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

    def estimate(self) -> Estimate:
        """The estimate from the chunks so far. One ended early has `stop` = "deadline"."""
        return self._conclude()[1]

    def finish(self) -> Estimate:
        """Make the chunks so far the filter's new state, and return its estimate."""
        engine = self._engine
        try:
            engine.belief, estimate = self._conclude()
        except ModelError as error:
            if engine.ticket == self._ticket:
                mend(engine, self._steps, error)
            raise
        engine.ticket += 1
        self._fused = estimate.stop != "predict"
        return estimate

    def _verdict(self) -> tuple[str | None, float, float | None]:
        """Why the reading is rejected, if it is; its log-likelihood; and its fit for the watch."""
        cloud, recovery = self.cloud, self._recovery
        if recovery and not recovery.reading:
            return "gated", -math.inf, None
        if not cloud.n or cloud.n < self._chunk_end:
            self.draw()
        log_likelihood, earlier = self._log_likelihood, self._earlier
        if self._far_out and log_likelihood < self._engine.gate.doubt[self._sensor]:
            return "gated", log_likelihood, None
        if not cloud.ess:
            return "impossible", log_likelihood, None
        share = cloud.ess / cloud.n * (earlier.n / earlier.ess if earlier else 1.0)
        fit = log_likelihood - math.log(share)
        if recovery and recovery.leg:
            if recovery.restart and fit < self._engine.gate.doubt[self._sensor]:
                return "gated", log_likelihood, None
            log_likelihood = recovery.log_likelihood or log_likelihood
        return None, log_likelihood, fit

    @property
    def lost(self) -> bool:
        """Once it has finished: whether its prediction was of a lost track, or its sensor odd."""
        recovery, belief = self._recovery, self._engine.belief
        odd = recovery and (recovery.restart or recovery.suspicion.barred)
        return bool(odd) or health(belief, None) == Health.LOST

    def _conclude(self) -> tuple[Belief, Estimate]:
        engine, cloud, reading = self._engine, self.cloud, self._reading
        if engine.ticket != self._ticket:
            raise RuntimeError(_OVER)
        old, recovery, name = engine.belief, self._recovery, self._sensor
        parameters, streaks, suspicions = self._parameters, old.streaks, old.suspicions
        wear, resets, search = self._wear, old.resets, old.search
        rejected, log_likelihood = "empty" if self._sensor else None, 0.0
        if reading:
            rejected, log_likelihood, fit = self._verdict()
            if recovery:
                suspicions, search = {**suspicions, name: recovery.suspicion}, recovery.search
                reading = recovery.reading or reading
                if recovery.restart and not rejected:
                    parameters, wear, resets = recovery.parameters, Wear(), resets + 1
                    streaks, suspicions = {}, recovery.forgiven(suspicions)
            suspicions = engine.watch.scored(suspicions, name, reading, fit)
            if rejected or streaks:
                streaks = streaks_after(streaks, name, not rejected)

        stop: Stop
        latest: Cloud | None
        legs: Legs
        if reading and not rejected:
            if self.checked < cloud.n:
                self._consult()
            summary, stop = cloud.summary(), self.stop or "deadline"
            quality = cloud.n / self._needed if self._needed > 1 else cloud.n
            if parameters.sensitivity:
                parameters = parameters.fused(reading, cloud, summary)
            latest, legs = cloud, ()
        else:
            latest, legs = self._origin, self._legs
            cloud = engine.present(latest, legs)
            summary, stop, quality = cloud.summary(), "predict", 0.0
        belief = Belief(
            self._timeline,
            latest,
            legs,
            parameters,
            streaks,
            wear,
            self._serial,
            resets,
            self._heard,
            suspicions,
            search,
            self._rhythms,
        )
        if parameters.sensitivity:
            summary[2:] += parameters.sensitivity.state_cov()
        elif engine.names is not engine.model.names:
            summary = summary[: 2 + len(engine.names), : len(engine.names)]
        if (status := health(belief, latest)) == 2:
            add_doubt(belief, summary[2:])

        elapsed = engine.clock() - self._arrived
        return belief, Estimate(
            self._timeline.t,
            engine.names,
            summary,
            cloud.n,
            cloud.ess,
            stop,
            quality,
            status,
            parameters.versions,
            log_likelihood,
            rejected,
            elapsed,
            self._deadline is not None and elapsed > self._deadline,
            belief.resets,
        )

    def surprise(self) -> Surprise | None:
        """Available once the update has finished, until the next begins."""
        engine, reading = self._engine, self._reading
        if not reading or engine.ticket != self._ticket + 1:
            return None
        sensor, gate = reading.sensor, engine.gate.deviations[self._sensor]
        if not isinstance(sensor, Sensor):
            return None
        if self._fused and not self._recovery:  # whose particles may not be of the prediction
            means, variances = engine.predictor.glimpse(self.cloud, self._origin, self._legs)
            return surprise_of(sensor, reading, means, variances, gate)
        # From the gate's own sample, so that the ratio agrees with its verdict.
        states = engine.predictor.points(self._origin, self._legs)
        expected = engine.model.expect(sensor, states, reading.step)
        gaps, cov, _ = compare(sensor, reading, expected, gate)
        return judged(sensor, reading, gaps.tolist(), cov.diagonal().tolist(), gate)

    def innovation(self) -> Innovation | None:
        """Available once the update has finished, until the next begins."""
        engine = self._engine
        if not self._reading or engine.ticket != self._ticket + 1:
            return None
        sample = engine.predictor.sample(self._origin, self._legs)
        found = innovation_of(
            engine.model,
            self._reading,
            sample,
            engine.sampler.points(sample),
            self._parameters,
            engine.gate.deviations[self._sensor],
            self._fused,
        )
        return replace(found, sensitivity=None) if found and self.lost else found


_OVER = "this update is over: it was finished, it failed, or another was begun"
