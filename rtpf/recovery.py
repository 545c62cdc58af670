"""A closer look at a reading, before any particle is drawn: fuse it, bar it, or start afresh.

All of it is a function of the belief and the reading, so a deadline changes none of it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.belief import Search, Suspicion
from rtpf.cloud import wrapped
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.estimate import Health
from rtpf.evidence import RUN, WINDOW, Evidence
from rtpf.gate import LOST_AFTER
from rtpf.guidance import Guidance, guide, residuals
from rtpf.innovation import compare, noise_reach
from rtpf.kernels.matrices import scatter
from rtpf.legs import Legs, Redraw
from rtpf.parameters import Parameters, Widened
from rtpf.restart import CAREFUL, begun
from rtpf.search import Region
from rtpf.sensors import Reading, Sensor
from rtpf.watch import CLEAR, SUSPECT, is_long
from rtpf.witnesses import View

_CALM = 200  # good readings, after which a new track has held
_WARY_RUN = 3  # readings that show a jump after unseen motion
_QUIET = 1.5  # a mean square of residuals, in their deviations, that clears a sensor
_MOST_TOLERANCE = 4.0
_THIN, _FEW = 0.05, 200  # a smaller share and number of effective particles call for guidance
_MANY = 2000
_UNEXPLAINED = 30.0  # deviations that stand for a likelihood of zero


class Recovery:
    """What is to become of one reading.

    `reading` is what is left of it, without barred channels, or None. If there is a `leg`, it leads
    from the model's prior to particles for `weighed`; with `restart` they are a new track.
    `suspicion`, `search` and `parameters` are the belief's next.
    """

    def __init__(
        self, engine: Engine, name: str, reading: Reading, legs: Legs, parameters: Parameters
    ) -> None:
        self._engine, self._name, self._whole, self._legs = engine, name, reading, legs
        belief = engine.belief
        self.reading: Reading | None = reading
        self.weighed, self.parameters, self.restart = reading, parameters, False
        self.leg: Redraw | None = None
        self.log_likelihood: float | None = None
        self.suspicion = old = belief.suspicions.get(name, CLEAR)
        attempts, careful, wary, calm = belief.search
        calm -= calm and not old.verdict
        self.search = Search(attempts * bool(calm), max(careful - 1, 0), max(wary - 1, 0), calm)
        self._streak, heard = belief.streaks.get(name, 0), belief.heard.get(name)
        late = bool(heard and is_long(reading.step.t - heard[0], heard[1]))
        # The search tries states that the model's functions may never have been meant for.
        with np.errstate(all="ignore"), contextlib.suppress(ModelError, np.linalg.LinAlgError):
            if wary or self._streak or old.barred or old.score >= (1e-9 if old.recent else SUSPECT):
                self._judge(wary > 0)
            else:
                self.suspicion = CLEAR._replace(score=old.score, slack=old.slack)
            if (careful or late) and not self.restart and name not in engine.gate.open:
                self._bridge(late)

    def forgiven(self, suspicions: Mapping[str, Suspicion]) -> Mapping[str, Suspicion]:
        """Those that outlive a restart: what other sensors contradict stays barred."""
        return {
            name: each._replace(verdict=int(Health.DEGRADED), doubt=(), recent=each.recent[-1:])
            for name, each in suspicions.items()
            if each.barred
        }

    @cached_property
    def _points(self) -> Floats:
        return self._engine.predictor.points(self._engine.belief.cloud, self._legs)

    @cached_property
    def _view(self) -> View:
        engine = self._engine
        summary = engine.predictor.sample(engine.belief.cloud, self._legs).summary()
        return View(engine.model, engine.belief, self._legs, summary[0], summary[2:].copy())

    def _row(self) -> tuple[tuple[float, ...], float]:
        """The reading's row of evidence, and how much its prediction's width lowers its fit."""
        model, reading, sensor = self._engine.model, self._whole, self._whole.sensor
        if not isinstance(sensor, Sensor):
            best, slack = model.log_likelihood(reading, self._points).max(), self.suspicion.slack
            short = -slack - best if slack or best == -math.inf else 0.0
            return (reading.step.t, min(math.sqrt(max(2 * short, 0.0)), _UNEXPLAINED), 1.0), slack
        expected = self._engine.sampler.expect(sensor, self._points, reading.step)
        residual, cov, _ = compare(sensor, reading, expected, 3.0)
        gaps, deviations, width = [0.0] * len(expected), [1.0] * len(expected), 0.0
        for row, gap, own in zip(reading.present, residual, cov.diagonal(), strict=True):
            # Heavy tails count as a wider Gaussian.
            reach = noise_reach(sensor.noise.parts[row], 3.0)[int(gap > 0)] / 3
            noise = max(reach, sensor.noise.std[row]) * reading.stretch[row]
            if math.isfinite(gap + own):
                gaps[row], deviations[row] = float(gap), math.sqrt(own + noise * noise)
                width += math.log(deviations[row] / noise)
        return (reading.step.t, *gaps, *deviations, *reading.step.c), width

    def _judge(self, wary: bool) -> None:
        old, streak, sensor = self.suspicion, self._streak, self._whole.sensor
        declared, (row, width) = isinstance(sensor, Sensor), self._row()
        recent = (*old.recent, row)[-WINDOW:]
        evidence = Evidence(recent, len(sensor.channels) if declared else 1)
        run = _WARY_RUN if wary else RUN
        tolerance = min(1 + self.search.attempts / 2, _MOST_TOLERANCE)
        proven = declared and evidence.jumped(2.5 if streak >= run else 4.0, run)
        proven = proven or (evidence.astray(tolerance) and evidence.beyond(1.5))
        if self._name in self._engine.gate.open:
            proven = proven and streak > 0
        lost = proven or (streak >= LOST_AFTER - 1 and evidence.beyond(2.5))
        lost = lost or (not declared and evidence.beyond(count=RUN))
        power, verdict = evidence.power(), Health.GOOD
        if evidence.noisy() and old.score >= SUSPECT:
            verdict = Health.DEGRADED
        self.suspicion = old._replace(recent=recent, verdict=int(verdict), doubt=(), barred=())
        if lost or old.barred:
            due = proven and (old.verdict == Health.LOST or streak >= run)
            self._settle(evidence, old.barred, lost, due)
        elif len(recent) == WINDOW and 0 < power < _QUIET and not evidence.beyond():
            self.suspicion = CLEAR._replace(slack=width)

    def _settle(self, evidence: Evidence, before: tuple[int, ...], lost: bool, due: bool) -> None:
        """Decide between the sensor and the track, with the other sensors as witnesses."""
        view, reading = self._view, self._whole
        patience, urged, stepped = reading.sensor.patience, 0.0, False
        slopes, witnessed = view.slopes(reading), view.witnessed(self._name, reading.step.t)
        vouched = view.vouched(slopes, witnessed)
        if isinstance(reading.sensor, Sensor):
            off = evidence.far & lost
            off[list(before)] = [not evidence.agrees(row) for row in before]
            barred = tuple(np.flatnonzero(off & vouched & slopes.any(axis=1)).tolist())
            alone = off & ~vouched & slopes.any(axis=1)
            if patience and alone.any():
                old = self._engine.belief.suspicions.get(self._name, CLEAR)
                if old.doubt and old.recent:  # it was in doubt at its last reading too
                    urged = old.urged + reading.step.t - old.recent[-1][0]
                if urged < patience or not alone[reading.present].any():
                    self._wait(evidence, slopes, off, urged)
                    return
                # An offset that has not grown shows that the states which move it are right.
                due, stepped = True, bool(evidence.steady(patience)[alone].all())
                self.suspicion = self.suspicion._replace(urged=urged)
            if barred:
                self._bar(barred)
            elif before and not urged:
                # Back, or left without witnesses: a sensor that was never odd has the first say.
                self.suspicion = CLEAR._replace(recent=self.suspicion.recent[-1:])
                return
            off[list(barred)] = False
            if not (off.any() and self.reading):
                return
            own = slopes[off]
        elif len(own := slopes) and vouched.all():
            self.suspicion = self.suspicion._replace(verdict=int(Health.DEGRADED))
            return
        # Also what a silent sensor has left: this one could not find it again.
        others = view.witnessed(self._name, None)
        kept = (np.abs(others) > 1e-6).any(axis=0) & ~view.observed(own).any(axis=0)
        seen = own.any(axis=0) if own.any() else ~kept
        kept = ~seen if stepped else kept
        region = Region(view, len(self._engine.names), np.asarray(seen), np.asarray(kept))
        assert self.reading
        self.suspicion = self.suspicion._replace(verdict=int(Health.LOST))
        region.escalate(self.search.attempts)
        if isinstance(reading.sensor, Sensor):
            region.cover(self.reading, evidence, slopes)
        else:
            slack = self.suspicion.slack
            region.climb(reading, -slack - 2.0 if slack else -math.inf)
        self.suspicion = self.suspicion._replace(doubt=tuple(region.doubt.tolist()))
        if due:
            self._restart(region, self.reading)

    def _wait(self, evidence: Evidence, slopes: Floats, off: Flags, urged: float) -> None:
        """Go on without the channels that are `off`, but allow that they may be right."""
        self._bar(tuple(np.flatnonzero(off).tolist()))
        moves = np.abs(evidence.residuals[-1, off, None] / slopes[off])
        doubt = np.where(np.isfinite(moves), moves, 0.0).max(axis=0)[: len(self._engine.names)] ** 2
        self.suspicion = self.suspicion._replace(urged=urged, doubt=tuple(doubt.tolist()))

    def _bar(self, barred: tuple[int, ...]) -> None:
        self.suspicion = self.suspicion._replace(verdict=int(Health.DEGRADED), barred=barred)
        whole, self.reading = _as_it_came(self._whole), None
        if present := [row for row in whole.present if row not in barred]:
            values = [math.nan if row in barred else x for row, x in enumerate(whole.values)]
            rest = Reading(whole.sensor, whole.step, present, values, whole.stretch)
            self.reading = self.weighed = self.parameters.widen(self._name, rest)

    def _restart(self, region: Region, reading: Reading) -> None:
        engine, anew, guidance = self._engine, region.anew, None
        self.search = Search(self.search.attempts + 1, CAREFUL + RUN, 0, _CALM)
        with contextlib.suppress(ModelError, np.linalg.LinAlgError):
            guidance = guide(engine.model, reading, region.mean, region.cov, region.nudges)
        centre, scale = region.mean * ~anew, anew * 1.0
        leg = Redraw.of(centre, scale, region.cov * np.outer(~anew, ~anew), engine.sampler.linear)
        about = leg._replace(centre=guidance.mean - scale * region.mean) if guidance else leg
        self.parameters = begun(engine, self.parameters, about)
        self.reading = self.weighed = self.parameters.widen(self._name, _as_it_came(reading))
        self.leg, self.restart = leg, True
        if guidance:
            self._follow(guidance)

    def _bridge(self, late: bool) -> None:
        """Guide the particles if the prediction is a Gaussian of which few would count."""
        engine, reading, origin = self._engine, self.reading, self._engine.belief.cloud
        if not (reading and isinstance(sensor := reading.sensor, Sensor)):
            return
        model, sample = engine.model, engine.predictor.sample(origin, self._legs)
        angles = np.array(sensor.angles)[reading.present]
        whole = scatter(gaps := residuals(model, reading, self._points), angles)
        noise = 2 * sensor.noise_cov(reading)
        if sample.linear:  # what the Kalman filters carry costs no particles
            means = sample.particles[:, : sample.n]
            sampled = scatter(residuals(model, reading, means), angles)
        else:
            sampled = whole
        own = np.maximum(whole.diagonal() - sampled.diagonal(), 0.0)
        noise = noise + 2 * np.diag(own)
        share = math.sqrt(abs(np.linalg.det(np.linalg.solve(noise + sampled, noise))))
        effective = share * (origin.n if origin else engine.first_goal)
        if share < _THIN and effective < _FEW:
            if late:
                self.search = self.search._replace(careful=CAREFUL + RUN)
        # The next few readings must still narrow the rates, perhaps to a tail that few would reach.
        elif self.search.careful < CAREFUL or effective > _MANY:
            return
        view = self._view
        offsets = wrapped(self._points - view.mean[:, None], model.angles) ** 2
        if (np.mean(offsets * offsets, axis=1) < 2 * np.mean(offsets, axis=1) ** 2).any():
            return  # flatter than a Gaussian, as several modes are
        gate = engine.gate.deviations[self._name]
        if (gaps.mean(axis=1) ** 2 > gate * gate * (whole + noise).diagonal()).any():
            return
        if guidance := guide(model, reading, view.mean, view.cov, view.nudges):
            self._follow(guidance)

    def _follow(self, guidance: Guidance) -> None:
        linear, nothing = self._engine.sampler.linear, np.zeros(len(guidance.mean))
        self.leg = Redraw.of(guidance.mean, nothing, guidance.cov, linear)
        self.weighed, self.log_likelihood = guidance.rest, guidance.log_likelihood


def _as_it_came(reading: Reading) -> Reading:
    return reading.own if isinstance(reading, Widened) else reading
