"""Sensors that set states themselves: at their first reading, and when they disagree for long.

Only the model can tell a disturbed sensor from a lost track where no other sensor is a witness.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rtpf import rotations
from rtpf.arrays import Floats
from rtpf.belief import Numbers
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.evidence import RUN, Evidence
from rtpf.functions import Step
from rtpf.legs import Legs, Redraw
from rtpf.model import Model
from rtpf.oriented import turning
from rtpf.parameters import Parameters
from rtpf.recovery import Recovery
from rtpf.restart import begun
from rtpf.sensors import Reading
from rtpf.watch import CLEAR

_BACK = 2.5  # deviations within which a run of readings must lie
_SURE = 2.0  # s, so that a disturbance which is passing away restarts nothing


class Alignment(Recovery):
    """`heard` is the belief's next: a sensor that has not aligned yet counts as unheard."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        reading: Reading,
        legs: Legs,
        parameters: Parameters,
        heard: Mapping[str, Numbers],
    ) -> None:
        self._at_odds = False
        super().__init__(engine, name, reading, legs, parameters)
        self.heard, before = heard, engine.belief.heard
        if name not in before:
            aligning = [other for other, each in engine.model.sensors.items() if each.align]
            ready = all(other in before for other in aligning[: aligning.index(name)])
            if ready and (leg := self._proposed(np.inf)):
                self._take(leg)
            else:
                self.heard, self.reading = before, None
        elif self._at_odds:
            usual = before[name][1]
            leg = self._proposed(self._streak * usual)
            urged = self.suspicion.urged + usual if leg else 0.0
            if leg and urged > _SURE:
                self._take(leg)
                self.restart = True
            else:
                self.suspicion = self.suspicion._replace(urged=urged)
                self._bar(tuple(range(len(reading.values))))

    def _bridge(self, late: bool) -> None:
        """Its own alignment stands in for guidance."""

    def _settle(self, evidence: Evidence, before: tuple[int, ...], lost: bool, due: bool) -> None:
        if before and np.abs(evidence.scores[-RUN:]).max() < _BACK:
            self.suspicion = CLEAR._replace(recent=self.suspicion.recent[-RUN:])
        else:
            self._at_odds = True

    def _proposed(self, waited: float) -> Redraw | None:
        model, reading, view = self._engine.model, self._whole, self._view
        if len(reading.present) < len(reading.values):
            return None
        own, function = reading.step, reading.sensor.align
        assert function
        x = model.state_type._make(view.mean.tolist())
        given = function(x, reading.named(), Step(own.t, waited, own.u, own.p, own.c))
        if given is None:
            return None
        try:
            mean, cov = _replaced(model, x, view.cov.copy(), given)
        except (AttributeError, TypeError, ValueError) as error:
            form = "None, or (mean, std) by state, with 4 and 3 finite numbers for an orientation"
            raise ModelError(f"{function.label} must return {form}, not {given!r}") from error
        return Redraw.of(mean, np.zeros(len(mean)), cov, self._engine.sampler.linear)

    def _take(self, leg: Redraw) -> None:
        self.leg, self.suspicion = leg, CLEAR
        self.parameters = begun(self._engine, self.parameters, leg)


def _replaced(model: Model, x: Any, cov: Floats, given: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """A state is set anew. An orientation is turned with its errors, and widened about the
    world's axes, so that a compass can set the heading and leave the tilt."""
    mean, firsts = np.array(x), {each.name: each.parts[0] for each in model.orientations}
    for name, (value, std) in given.items():
        row = model.names.index(firsts.get(name, name))
        if name in firsts:
            own, q = slice(row, row + 4), rotations.normalised(value)
            change, axes = np.eye(len(mean)), turning(q)
            turn = rotations.product(q, rotations.inverse(getattr(x, name)))
            upright = np.array(rotations.rotate(turn, [*np.eye(3)]))
            change[own, own] = axes.T @ upright @ turning(getattr(x, name))
            mean[own], cov = q, change @ cov @ change.T
            cov[own, own] += axes.T * np.square(std) / 4 @ axes
        else:
            cov[row], cov[:, row] = 0.0, 0.0
            mean[row], cov[row, row] = value, std * std
    if not np.isfinite(mean.sum() + cov.sum()):
        raise ValueError("not finite")
    return mean, cov
