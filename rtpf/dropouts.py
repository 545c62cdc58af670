"""Motion that has gone unseen, because an input has dropped out or some of it was lost.

A missing input is taken to have been as its earlier values were. The model says what that would
have done to the state, and the particles are spread by as much.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.belief import Rhythm
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.fields import Fields
from rtpf.functions import Step
from rtpf.legs import Legs, Redraw
from rtpf.linearise import mean_move
from rtpf.motion import Input

_STEADY = 50  # messages, before an input's silence means anything
_OVERDUE = 10.0  # of its longest recent gaps
_MEMORY = 2000  # messages over which its values are averaged
_CORRELATED = 10.0  # s for which the unknown value is taken to stay as it is
_STEPS = 4
_MOST_MISSED = 10_000


class _Gap(NamedTuple):
    """`seconds` of an input are unseen, or so many of its `messages`. The effect counts `times`."""

    seconds: float
    messages: float
    times: float = 1.0


def allowance(
    engine: Engine, t: float, speaker: str = "", fields: Fields | None = None
) -> tuple[Mapping[str, Rhythm], Legs]:
    """The rhythms and the spreading at `t`, when the input `speaker` may have sent `fields`."""
    rhythms, legs = engine.belief.rhythms, Legs()
    for name, rhythm in rhythms.items():
        gap = _gap(engine.model.inputs[name], rhythm, t, fields if name == speaker else None)
        if gap:
            rhythms = {**rhythms, name: rhythm._replace(covered=t)}
            legs += _spreading(engine, engine.model.inputs[name], rhythm, gap, t)
    if fields and not (source := engine.model.inputs[speaker]).sporadic:
        rhythms = {**rhythms, speaker: _heard(source, rhythms.get(speaker), t, fields)}
    return rhythms, legs


def _gap(source: Input, rhythm: Rhythm, t: float, fields: Fields | None) -> _Gap | None:
    seconds, before = t - rhythm.covered, min(rhythm.covered - rhythm.t, _CORRELATED)
    if fields and not before:
        seq, merged = fields.get("seq"), fields.get("merged", 0)
        if type(merged) is not int:
            merged = 0
        if source.increments and type(seq) is int and 0 <= rhythm.seq < seq:
            missed = seq - rhythm.seq - 1 - merged
            return _Gap(seconds, min(missed, _MOST_MISSED)) if missed > 0 else None
        if merged:
            return None
    overdue = rhythm.heard >= _STEADY and t - rhythm.t > _OVERDUE * rhythm.longest > 0
    if not overdue or seconds <= (0.0 if fields else 0.05 * before):
        return None
    # The errors of a long silence add up as one value's would, not as independent ones.
    return _Gap(seconds, seconds / rhythm.usual, math.sqrt(1 + 2 * before / seconds))


def _heard(source: Input, old: Rhythm | None, t: float, fields: Fields) -> Rhythm:
    seq = fields.get("seq")
    seq = seq if type(seq) is int and 0 <= seq < 2**62 else -1
    if old is None:
        zeros = (0.0,) * len(source.channels)
        old = Rhythm(t, t, seq, 0, 0.0, 0.0, zeros, zeros)
    if "merged" in fields:
        return old._replace(t=t, covered=t, seq=seq)
    heard, gap, longest = min(old.heard + 1, _MEMORY), t - old.t, old.longest
    if heard > _STEADY and longest:  # one outage does not make an input slow
        gap = min(gap, 4 * longest)
    means, variances = [], []
    for name, mean, variance in zip(source.channels, old.means, old.variances, strict=True):
        change = mean if (value := fields.get(name)) is None else float(value)
        change -= mean
        means.append(mean + change / heard)
        variances.append((variance + change * change / heard) * (1 - 1 / heard))
    usual, longest = old.usual + (gap - old.usual) / max(heard - 1, 1), max(0.999 * longest, gap)
    return Rhythm(t, t, seq, heard, usual, longest, tuple(means), tuple(variances))


def _spreading(engine: Engine, source: Input, rhythm: Rhythm, gap: _Gap, t: float) -> Legs:
    belief, model, size = engine.belief, engine.model, len(engine.model.names)
    held, period = belief.timeline.inputs, model.motion.period
    dt = period or gap.seconds / _STEPS
    times = gap.times * (gap.seconds / (_STEPS * period) if period else 1.0)

    def moved(state: Floats, inputs: Mapping[str, float]) -> Floats:
        step = Step(t, dt, held._replace(**inputs), model.motion.parameters, None)
        for _ in range(_STEPS):
            state = mean_move(model, state, step)
        return state

    cov = np.zeros((size, size))
    with contextlib.suppress(ModelError), np.errstate(all="ignore"):
        start = engine.present(belief.cloud, belief.legs).summary()[0]
        plain = moved(start, {})
        for name, mean, variance in zip(
            source.channels, rhythm.means, rhythm.variances, strict=True
        ):
            now = getattr(held, name)
            doubt = math.sqrt(variance + (mean - now) ** 2)
            doubt *= gap.messages / _STEPS if source.increments else 1.0
            # A tenth of it, so that a turn or a sine does not come round.
            effect = 10 * times * (moved(start, {name: now + doubt / 10}) - plain)
            effect[model.angles] = np.clip(effect[model.angles], -math.pi, math.pi)
            if np.isfinite(effect).all():
                own = in_any_direction(engine, effect) if source.increments else effect / 2
                cov += np.diag(own**2) + np.outer(effect, effect) * (not source.increments)
    if not cov.any():
        return ()
    return (Redraw.widening(cov, engine.sampler.linear),)


def in_any_direction(engine: Engine, move: Floats) -> Floats:
    """A move's length in each of the states that share its unit."""
    states, move = engine.model.state.values(), move.copy()
    for unit in {each.unit for each in states} - {""}:
        alike = [each.unit == unit for each in states]
        move[alike] = np.linalg.norm(move[alike])
    return move
