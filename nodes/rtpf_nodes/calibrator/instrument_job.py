"""Calibrating a sensor of a ready-made kind, which need not be in any model."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rtpf.calibration.ageing import Ageing
from rtpf.calibration.result import Calibration
from rtpf.errors import ModelError, Refused
from rtpf.fields import optional
from rtpf.instruments import Column, Online
from rtpf_nodes.calibrator.job import Job, Plan, Update, unmatched
from rtpf_nodes.calibrator.pairing import Match, Pairing
from rtpf_nodes.wire import Fields

_BREAK = 1.0  # s that the fit sees between two runs of time


class InstrumentJob(Job):
    """The noise level is found from the residuals, which must then be independent.

    So each sample of the reference serves one reading, the nearest. Interpolation errs in ways
    that residuals do not show, such as by shrinking every swing. A second fit therefore takes the
    reference at a lower order, and the two fits' difference is added to the covariance.
    """

    def __init__(
        self,
        name: str,
        plan: Plan,
        memory: float | None,
        drift: Mapping[str, float] | None,
        prior: Any = None,
    ) -> None:
        """`prior` is the model's, if it has the sensor. A reset takes the filter back to that."""
        columns = [column for column in plan.instrument.columns if column.name != "t"]
        known = [column.name for column in columns]
        if strangers := set(plan.columns) - set(known):
            raise ValueError(f"{name}.columns: {min(strangers)!r} is not among {known}")
        self._referred = [c for c in columns if c.reference and plan.reference]
        if plan.reference and not self._referred:
            raise ValueError(f"{name}.reference: this kind of sensor takes none")
        self._own = [column for column in columns if column not in self._referred]
        self._plan, self.subject = plan, f"meas/{name}"
        self.topics = {self.subject, plan.reference or self.subject}
        self._begin = partial(Online, plan.instrument, memory=memory, drift=drift)
        self._fit: Online = self._begin()
        self._coarse: Online | None = None
        self._prior = prior if prior and {*prior.names} <= {*plan.instrument.names} else None
        self._ageing, self._was_reset = Ageing(memory), False
        self._clock: float | None = None  # the fit's own, which neither falls nor leaps
        self.restart()

    def restart(self) -> None:
        self._pairing = Pairing([column.angle for column in self._referred], exact=True)
        self._rows: list[tuple[float, Fields]] = []
        self._last = -math.inf

    def reset(self) -> None:
        self._fit, self._coarse, self._was_reset = self._begin(), None, True

    @property
    def waiting(self) -> int:
        return len(self._rows) + len(self._pairing)

    def take(self, topic: str, t: float, fields: Fields) -> None:
        if topic != self.subject:
            sample = [self._value(column, fields) for column in self._referred]
            if all(value is None for value in sample):
                names = [column.name for column in self._referred]
                raise Refused("missing_field", f"no field for any of the columns {names}")
            self._pairing.add_sample(t, sample)
            return
        values = {column.name: self._value(column, fields) for column in self._own}
        row = {"t": t} | {name: value for name, value in values.items() if value is not None}
        if self._referred:
            self._pairing.add_reading(t, row)
        else:
            self._rows.append((t, row))

    def _value(self, column: Column, fields: Fields) -> float | None:
        names = [column.name, *column.aliases]
        if column in self._referred:
            names.append(column.name.removeprefix("reference_"))
        for hint in self._plan.instrument.hints:
            names += [hint] * (column.name == "reading")
            names += [f"{hint}_{column.name}", hint + column.name] * (len(column.name) == 1)
        found = next((name for name in names if name in fields), column.name)
        field = self._plan.columns.get(column.name, found)
        value = fields.get(field) if column.text else optional(fields, field)
        if value is None and not column.optional:
            raise Refused("missing_field", f"no field {field!r} for the column {column.name!r}")
        if column.text and not isinstance(value, str | None):
            raise Refused("out_of_range", f"the field {field!r} must be text")
        return value

    def ready(self, hurry: bool) -> Iterator[Update]:
        while self._rows:
            t, row = self._rows.pop(0)
            yield t, partial(self._take, t, row, row)
        for (t, row), match in self._pairing.ready(hurry):
            yield t, unmatched if match is None else partial(self._take_matched, t, row, match)

    def catch_up(self) -> bool:
        """Fit now the rows that would wait for more. Returns whether that changed anything."""
        changed = self._fit.refit()
        if self._coarse:
            self._coarse.refit()
        return changed

    def _take_matched(self, t: float, row: Fields, match: Match) -> bool:
        if not match.alone:
            raise Refused("shared", "another reading is nearer to the reference's sample")
        fine, coarse = (
            row | {c.name: x for c, x in zip(self._referred, v, strict=True) if not math.isnan(x)}
            for v in (match.values.tolist(), match.coarse.tolist())
        )
        if self._coarse is None and fine != coarse:
            self._coarse = self._restored(self._fit.state())
        return self._take(t, fine, coarse)

    def _take(self, t: float, fine: Fields, coarse: Fields) -> bool:
        if t < self._last and not self._referred:  # it may be integrated over time
            raise Refused("late", "a later reading has been fitted")
        t = self._own_time(t)
        changed = self._fit.take(t, fine)
        if self._coarse:
            with contextlib.suppress(Refused, ModelError):
                self._coarse.take(t, coarse)
        return changed

    def _own_time(self, t: float) -> float:
        interval = max(t - self._last, 0.0) if self._last > -math.inf else _BREAK
        self._clock = t if self._clock is None else self._clock + self._ageing.counted(interval)
        self._last = max(self._last, t)
        return self._clock

    @property
    def calibration(self) -> Calibration:
        result, prior = copy.copy(self._fit.calibration), self._prior
        if self._was_reset and prior and not result.names:
            value = dict(zip(prior.names, prior.mean.tolist(), strict=True))
            return Calibration(0, value, prior.cov, "prior", advice=result.advice)
        if self._coarse and (other := self._coarse.calibration).names == result.names:
            result.cov = result.cov + np.outer(other.mean - result.mean, other.mean - result.mean)
        return result

    def _restored(self, state: Fields) -> Online:
        fit = self._begin()
        fit.restore(state)
        return fit

    def state(self) -> Fields:
        return {
            "was_reset": self._was_reset,
            "times": [self._clock, self._last],
            "fit": self._fit.state(),
            "coarse": self._coarse and self._coarse.state(),
            "pairing": self._pairing.state(),
        }

    def restore(self, state: Fields) -> None:
        self._clock, self._last = state["times"]
        self._was_reset, self._fit = state["was_reset"], self._restored(state["fit"])
        self._coarse = self._restored(state["coarse"]) if state["coarse"] else None
        self._pairing.restore(state["pairing"])
