"""Source time and inputs: turns each message into the legs of motion that lead up to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from rtpf.errors import Refused
from rtpf.fields import Fields, optional
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.motion import Input

_MOST_PERIODS = 10_000  # between two messages of a discrete-time model


@dataclass(slots=True)
class Timeline:
    """The times of the first and the latest message, the last gap, and the inputs in force.

    If it is `fresh`, the state is that at the next message. `former` are the inputs from
    before the latest ones, in case the motion cannot take those.
    """

    start: float | None
    t: float
    dt: float
    inputs: Any
    former: Any = None
    fresh: bool = False

    @classmethod
    def begin(cls, model: Model) -> Timeline:
        held = model.held({})
        return cls(None, 0.0, 0.0, held, held)

    def reach(self, model: Model, t: float) -> tuple[Timeline, tuple[Step, ...]]:
        """Move on to time `t`. The first message finds the state at its prior."""
        start, now, inputs, motion = self.start, self.t, self.inputs, model.motion
        if start is None or (self.fresh and t >= now):
            return Timeline(t if start is None else start, t, self.dt, inputs, self.former), ()
        if t <= now:
            if t == now:
                return self, ()
            raise Refused("late", f"t = {t} is before the latest message, at {now}")
        reached, period = Timeline(start, t, t - now, inputs, self.former), motion.period
        if period is None:
            return reached, (Step(t, t - now, inputs, motion.parameters, None),)
        done, due = (now - start) / period + 0.5, (t - start) / period + 0.5
        if due - done > _MOST_PERIODS:
            raise Refused("gap", f"t = {t} is over {_MOST_PERIODS} periods after {now}")
        steps, index = [], done // 1 + 1
        while index <= due:
            steps.append(Step(start + index * period, period, inputs, motion.parameters, None))
            index += 1
        return reached, tuple(steps)

    def apply(
        self, model: Model, source: Input, t: float, fields: Fields
    ) -> tuple[Timeline, tuple[Step, ...]]:
        """Move on to an input's message and take its values."""
        given = {c: value for c in source.channels if (value := optional(fields, c)) is not None}
        if not given:
            raise Refused("missing_field", f"the input has none of {list(source.channels)}")
        reached, legs = self.reach(model, t)
        inputs = self.inputs._replace(**given)
        if source.increments:
            dt = legs[0].dt if legs else 0.0
            return reached, (Step(t, dt, inputs, model.motion.parameters, None),)
        return replace(reached, inputs=inputs, former=self.inputs if legs else self.former), legs
