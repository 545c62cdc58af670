"""The filter's work on one message: what to draw, the verdict on it, and the new belief."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rtpf.alignment import Alignment
from rtpf.arrays import Floats
from rtpf.belief import Belief
from rtpf.drawing import OVER, Drawing
from rtpf.dropouts import allowance
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.estimate import Estimate, Health, Stop
from rtpf.fields import Fields
from rtpf.functions import Step, explain
from rtpf.gate import add_doubt, health, streaks_after
from rtpf.innovation import Innovation, Surprise, compare, innovation_of, judged, surprise_of
from rtpf.mending import mend
from rtpf.oriented import fold, oriented
from rtpf.recovery import Recovery
from rtpf.regularisation import Wear
from rtpf.sensors import BaseSensor, Reading, Sensor
from rtpf.timeline import Timeline


class Update(Drawing):
    """The filter's work on one message. Call `draw` as long as you like, then `finish`.

    The filter itself changes only in `finish`, so an update that fails or is dropped costs
    nothing but its message.
    """

    def __init__(
        self, engine: Engine, timeline: Timeline, steps: tuple[Step, ...], arrived: float
    ) -> None:
        try:
            self._legs, self._parameters, self._wear = engine.advance(steps)
        except ModelError as error:
            mend(engine, steps, error)
            raise
        Drawing.__init__(self, engine, steps, arrived)
        self._timeline, self._origin = timeline, engine.belief.cloud
        self._heard, self._rhythms = engine.belief.heard, engine.belief.rhythms
        self._reading: Reading | None = None
        self._recovery: Recovery | None = None
        self._far_out = self._fused = False
        self._unused = "empty"

    def allow_for_dropouts(self, speaker: str = "", fields: Fields | None = None) -> None:
        """For a new update of a model with inputs. The input `speaker` may have sent `fields`."""
        self._rhythms, legs = allowance(self._engine, self._timeline.t, speaker, fields)
        self._legs += legs

    def read(
        self,
        name: str,
        sensor: BaseSensor,
        fields: Fields,
        deadline: float | None,
        anywhere: bool = False,
    ) -> None:
        """Give a new update its reading. `anywhere` takes it, whatever `applies` says."""
        engine, now, parameters = self._engine, self._timeline, self._parameters
        self._sensor, self._deadline = name, deadline
        if self._rhythms:
            self.allow_for_dropouts()
        reading = sensor.read(fields, now.t, now.inputs, parameters.values[name])
        if not reading.present:
            return
        if sensor.applies and not anywhere and not self._applies(sensor.applies, reading):
            self._unused = "unmapped"
            return
        if sensor.adapts:
            state = self._origin.heaviest() if self._origin else engine.model.prior.mean
            sensor.adapt(reading, fields, engine.model.state_type._make(state.tolist()))
            self._scaled = sum(math.log(reading.stretch[row]) for row in reading.present)
        if parameters.sensitivity:
            reading = parameters.widen(name, reading)
        self._reading, origin, legs = reading, self._origin, self._legs
        self._heard, doubted = engine.watch.hear(engine.belief, name, reading)
        if sensor.align and (doubted or name not in engine.belief.heard):
            self._recovery = Alignment(engine, name, reading, legs, parameters, self._heard)
            self._heard = self._recovery.heard
        elif doubted:
            self._recovery = Recovery(engine, name, reading, legs, parameters)
        if recovery := self._recovery:
            if not recovery.reading:
                return
            reading = recovery.weighed
            if recovery.leg:
                origin, legs = None, (recovery.leg,)
        self._start(origin, legs, reading)

    def _applies(self, test: Callable[[Any, Any, Step], bool], reading: Reading) -> bool:
        engine, cloud = self._engine, self._origin
        if not cloud or engine.belief.legs:
            cloud = engine.present(cloud, self._legs)
        summary, named = cloud.summary(), engine.model.state_type._make
        mean, std = named(summary[0].tolist()), named((summary[2:].diagonal() ** 0.5).tolist())
        try:
            return bool(test(mean, std, reading.step))
        except Exception as error:
            raise ModelError(f"the sensor's `applies`: {explain(error)}") from error

    def _doubt(self) -> None:
        """Tested now rather than at the end, when the deadline leaves no time for it."""
        led = self._recovery and self._recovery.leg
        self._far_out = not led and self._engine.gate.far_out(
            self._sensor, self.cloud.readings[-1], self._origin, self._legs
        )

    def complete(self) -> Estimate:
        """Draw every chunk, and finish."""
        self.promise()
        while self.draw():
            pass
        return self.finish()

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
        if self._far_out and log_likelihood < self._engine.gate.doubt[self._sensor] - self._scaled:
            return "gated", log_likelihood, None
        if not cloud.ess:
            return "impossible", log_likelihood, None
        share = cloud.ess / cloud.n * (earlier.n / earlier.ess if earlier else 1.0)
        fit = log_likelihood - math.log(share)
        if recovery and recovery.leg:
            searched = recovery.restart and not isinstance(recovery, Alignment)
            if searched and fit < self._engine.gate.doubt[self._sensor] - self._scaled:
                return "gated", log_likelihood, None
            log_likelihood = recovery.log_likelihood or log_likelihood
        return None, log_likelihood, fit

    @property
    def left_out(self) -> list[str]:
        """The reading's channels that other sensors contradict, and which are not fused."""
        if not (self._recovery and self._reading):
            return []
        return [self._reading.sensor.channels[row] for row in self._recovery.suspicion.barred]

    @property
    def lost(self) -> bool:
        """Once it has finished: whether its prediction was of a lost track, or its sensor odd."""
        recovery, belief = self._recovery, self._engine.belief
        odd = recovery and (recovery.restart or recovery.suspicion.barred)
        return bool(odd) or health(belief, None) == Health.LOST

    def _judge(self, reading: Reading, belief: Belief) -> tuple[str | None, float]:
        """Note the verdict in the new belief. Returns it, and the log-likelihood."""
        name, recovery = self._sensor, self._recovery
        rejected, log_likelihood, fit = self._verdict()
        if recovery:
            belief.suspicions = {**belief.suspicions, name: recovery.suspicion}
            belief.search, reading = recovery.search, recovery.reading or reading
            if recovery.leg and not rejected:
                belief.parameters = recovery.parameters
            if recovery.restart and not rejected:
                belief.wear, belief.resets = Wear(), belief.resets + 1
                belief.streaks, belief.suspicions = {}, recovery.forgiven(belief.suspicions)
        belief.suspicions = self._engine.watch.scored(belief.suspicions, name, reading, fit)
        if rejected or belief.streaks:
            belief.streaks = streaks_after(belief.streaks, name, not rejected)
        return rejected, log_likelihood

    def _fuse(self, reading: Reading, belief: Belief) -> Floats:
        """Give the new belief the drawn cloud. Returns that cloud's summary."""
        engine, cloud, recovery = self._engine, self.cloud, self._recovery
        if self.checked < cloud.n:
            self._consult()
        if engine.model.orientations:
            fold(cloud, engine.names, engine.model.orientations)
        belief.cloud, belief.legs, summary = cloud, (), cloud.summary()
        if belief.parameters.sensitivity:
            fused = (recovery and recovery.reading) or reading
            belief.parameters = belief.parameters.fused(fused, cloud, summary)
        return summary

    def _conclude(self) -> tuple[Belief, Estimate]:
        engine, reading = self._engine, self._reading
        if engine.ticket != self._ticket:
            raise RuntimeError(OVER)
        old, orientations = engine.belief, engine.model.orientations
        belief = Belief(  # the prediction, until a reading has been judged
            self._timeline,
            self._origin,
            self._legs,
            self._parameters,
            old.streaks,
            self._wear,
            self._serial,
            old.resets,
            self._heard,
            old.suspicions,
            old.search,
            self._rhythms,
        )
        rejected, log_likelihood = self._unused if self._sensor else None, 0.0
        if reading:
            rejected, log_likelihood = self._judge(reading, belief)
        stop: Stop
        if reading and not rejected:
            cloud, summary, stop = self.cloud, self._fuse(reading, belief), self.stop or "deadline"
            quality = cloud.n / self._needed if self._needed > 1 else cloud.n
        else:
            cloud = engine.present(self._origin, self._legs)
            if orientations and cloud is not self._origin:
                fold(cloud, engine.names, orientations)
            summary, stop, quality = cloud.summary(), "predict", 0.0

        parameters = belief.parameters
        if parameters.sensitivity:
            summary[2:] += parameters.sensitivity.state_cov()
        elif engine.names is not engine.model.names:
            summary = summary[: 2 + len(engine.names), : len(engine.names)]
        if status := health(belief, belief.cloud):
            add_doubt(belief, summary[2:])

        elapsed = engine.clock() - self._arrived
        estimate = Estimate(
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
        return belief, oriented(estimate, orientations, cloud.linear) if orientations else estimate

    def surprise(self) -> Surprise | None:
        """A quick, rough `innovation`: residuals and their deviations by channel, and the ratio.

        The deviations allow for uncertain parameters. It is None unless the update has just
        finished, with a reading of a `Sensor`.
        """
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
        expected = engine.sampler.expect(sensor, states, reading.step)
        gaps, cov, _ = compare(sensor, reading, expected, gate)
        return judged(sensor, reading, gaps.tolist(), cov.diagonal().tolist(), gate)

    def innovation(self) -> Innovation | None:
        """Available once the update has finished, until the next begins."""
        engine = self._engine
        if not self._reading or engine.ticket != self._ticket + 1:
            return None
        sample = engine.predictor.sample(self._origin, self._legs)
        found = innovation_of(
            engine.sampler,
            self._reading,
            sample,
            engine.sampler.points(sample),
            self._parameters,
            engine.gate.deviations[self._sensor],
            self._fused,
        )
        return replace(found, sensitivity=None) if found and self.lost else found
