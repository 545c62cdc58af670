"""The watch that every step keeps on each sensor, from numbers that the step has anyway.

The likelihood over the effective share of particles is the mean likelihood under the posterior:
how well the best of the cloud fits, however wide the prediction was. Its shortfall is summed as in
a CUSUM (Page 1954). A high sum proves nothing; it has `recovery.py` look at the residuals.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from rtpf.belief import NO_SEARCH, Belief, Numbers, Suspicion
from rtpf.gate import Gate
from rtpf.model import Model
from rtpf.sensors import Reading, Sensor

CLEAR = Suspicion()
SUSPECT = 6.0  # the score from which residuals are looked at
_LONG_GAP, _LONG_FIRST_GAP = 4.0, 10.0  # of a sensor's usual gaps, and s if it has none yet
_ALLOWED = 0.5  # for each channel, below the mean log-density of its noise
_MOST_MISFIT, _REJECTED, _MOST_SCORE = 4.0, 2.0, 20.0
_FADING = 0.998  # of the slack, a reading
_LEARNING = 0.05  # of a Likelihood's usual level, a reading


class Watch:
    """Scores each sensor's fit, and says which readings need a closer look."""

    def __init__(self, model: Model, gate: Gate) -> None:
        self._gate, self._alone = gate, len(model.sensors) == 1
        self._levels = {
            name: (sum(levels := _levels(sensor)), levels, [1.0] * len(levels))
            for name, sensor in model.sensors.items()
            if isinstance(sensor, Sensor)
        }

    def level(self, name: str, reading: Reading) -> float:
        """The fit below which a `Sensor`'s reading counts as poor."""
        total, levels, plain = self._levels[name]
        if reading.stretch == plain and len(reading.present) == len(plain):
            return total
        total = 0.0
        for row in reading.present:
            total += levels[row] - math.log(reading.stretch[row])
        return total

    def hear(self, belief: Belief, name: str, reading: Reading) -> tuple[dict[str, Numbers], bool]:
        """The new `heard`, and whether the reading needs a closer look."""
        t, heard, gap, late = reading.step.t, belief.heard, 0.0, False
        if last := heard.get(name):
            gap, usual = t - last[0], last[1]
            if gap > 2 * usual:
                late, gap = is_long(gap, usual), 2 * usual or gap
            elif gap < 0.9 * usual:
                gap = 0.9 * usual
        if belief.streaks or belief.search != NO_SEARCH:
            late = True
        elif belief.suspicions and (own := belief.suspicions.get(name)):
            late = late or own.score >= SUSPECT or bool(own.recent)
        if self._alone:
            return {name: (t, gap)}, late
        return {**heard, name: (t, gap, *reading.step.c, *reading.values)}, late

    def scored(
        self, suspicions: Mapping[str, Suspicion], name: str, reading: Reading, fit: float | None
    ) -> Mapping[str, Suspicion]:
        """After a reading with this `fit`, or None if it was rejected."""
        old = suspicions.get(name, CLEAR)
        score, slack = old.score, old.slack
        if fit is None:
            misfit = _REJECTED
        elif name in self._gate.open:
            misfit = -_REJECTED
        elif name in self._levels:
            misfit = self.level(name, reading) - slack - fit
            if misfit <= 0 and old is CLEAR:
                return suspicions
            slack = slack * _FADING if slack > 0.01 else 0.0
        else:  # a Likelihood declares no level, so its slack is the usual shortfall from zero
            slack = slack or -fit
            misfit = -slack - fit - 2 * _ALLOWED * len(reading.present)
            slack += 0.0 if score else _LEARNING * max(min(-fit - slack, 1.0), -20.0)
            slack = slack or 1e-300
        score += misfit if misfit < _MOST_MISFIT else _MOST_MISFIT
        score = 0.0 if score < 0 else score if score < _MOST_SCORE else _MOST_SCORE
        if score or slack or old.recent:
            # As `_replace`, which is several times slower.
            return {**suspicions, name: tuple.__new__(Suspicion, (score, slack, *old[2:]))}
        rest = dict(suspicions)
        rest.pop(name, None)
        return rest


def is_long(gap: float, usual: float) -> bool:
    return gap > (_LONG_GAP * usual or _LONG_FIRST_GAP)


def _levels(sensor: Sensor) -> list[float]:
    """By channel, the mean log-density of its noise, less what is allowed."""
    shares, noise = (np.arange(200) + 0.5) / 200, sensor.noise
    shared = -0.5 * np.linalg.slogdet(noise.correlation)[1] / len(noise.parts) - _ALLOWED
    return [float(p.log_density(p.from_uniform(shares)).mean() + shared) for p in noise.parts]
