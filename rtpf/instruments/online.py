"""Calibrating from a stream, in bounded memory."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.recursive import RecursiveMAP
from rtpf.calibration.result import Calibration, matrix
from rtpf.errors import Refused
from rtpf.fields import number, optional, required
from rtpf.instruments.base import Data, Instrument, positive, select
from rtpf.instruments.rows import runs

_COUNTS = ("rows", "rows_used", "outliers")  # the details that add up over fits


class Online:
    """An instrument's calibration, kept up to date from one row at a time.

    Rows gather in a buffer, which is fitted whenever it has grown by a quarter. When it is full,
    a fit that has converged passes into a `RecursiveMAP` as one reading of the parameters and
    the buffer starts afresh; otherwise its most alike rows go. So no doubtful linearisation or
    outlier is ever frozen in. `memory` is the time constant of forgetting in seconds, and `drift`
    the parameters' random walk per root second, by name.
    """

    def __init__(
        self,
        instrument: Instrument,
        *,
        memory: float | None = None,
        drift: Mapping[str, float] | None = None,
    ) -> None:
        self.instrument = instrument
        self.memory = None if memory is None else positive(memory, "memory")
        self.drift = {name: number(each, name) for name, each in (drift or {}).items()}
        if any(each < 0 for each in self.drift.values()):
            raise ValueError("'drift' must not be negative")
        if unknown := set(self.drift) - set(instrument.names):
            raise ValueError(f"'drift' names {sorted(unknown)}, not among {list(instrument.names)}")
        self.calibration = Calibration(0, {}, status="prior")
        self._rows: dict[str, list[Any]] = {}
        self._fresh = 0  # rows since the last fit
        self._past: Calibration | None = None  # from the rows that have left the buffer
        self._then = self._fitted = 0.0  # the times of `_past` and of the last fit

    def take(self, t: float, row: Mapping[str, Any]) -> bool:
        """Take a row at `t` seconds, and say whether the calibration changed; or `Refused`."""
        values = self._checked(row) | {"t": number(t, "t")}
        self.instrument.check(values)
        if not self._rows:
            self._rows, self._fitted = {name: [] for name in values}, values["t"]
        for name, column in self._rows.items():
            column.append(values[name])
        self._fresh += 1
        count = len(self._rows["t"])
        late = self.memory is not None and t - self._fitted > self.memory / 4
        due = self._fresh >= (5 if late else max(100 if self._past else 10, count // 5))
        return (due or count >= self.instrument.capacity) and self.refit()

    def _checked(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row's values. The first row decides which optional numbers there are."""
        values: dict[str, Any] = {}
        for column in self.instrument.columns:
            name = column.name
            if column.text:
                label = row.get(name) or ""
                if not isinstance(label, str) or len(label) > 100:
                    raise Refused("not_a_label", f"{name!r} must be a short text")
                values[name] = label
            elif name == "t":
                continue
            elif not column.optional or name in self._rows:
                values[name] = required(row, name)
            elif not self._rows and (value := optional(row, name)) is not None:
                values[name] = value
        return values

    def refit(self) -> bool:
        """Use the rows since the last fit now, and say whether the calibration changed."""
        if not self._fresh:
            return False
        data = self._recent({name: np.array(values) for name, values in self._rows.items()})
        times, before = data["t"], self.calibration
        now, span = float(times[-1]), float(np.ptp(times))
        done = len(times) - self.instrument.unfinished(data)
        full = len(times) >= self.instrument.capacity
        try:
            found = self._aged(self.instrument.fit(select(data, slice(done))), span / 3, 0.0)
        except ValueError as error:
            if before.status == "prior" and before.advice != str(error):
                self.calibration = Calibration(
                    before.version + 1, {}, None, "prior", advice=str(error)
                )
        else:
            joined = self._joined(found, now)
            if joined is not None:
                self.calibration = _like(joined, version=before.version + 1)
            stale = (self._walk(found) ** 2 * span > found.cov.diagonal()).any()
            old = self.memory is not None and span > self.memory / 4
            if self.instrument.enough(found) and (full or stale or old):
                self._past, self._then = self.calibration, now
                data, full = select(data, slice(done, None)), False
        if full:
            data = select(data, self.instrument.spare(data, self.instrument.capacity // 2))
        self._rows = {name: values.tolist() for name, values in data.items()}
        self._fresh, self._fitted = 0, now
        return self.calibration is not before

    def _recent(self, data: Data) -> Data:
        """The rows within two time constants, not splitting a labelled part."""
        if self.memory is None:
            return data
        first = int(np.argmax(data["t"] >= data["t"][-1] - 2 * self.memory))
        if "part" in data and data["part"][first]:
            edges = runs(data["part"])
            first = int(edges[edges <= first][-1]) if len(edges) > 2 else first
        return select(data, slice(first, None))

    def _walk(self, calibration: Calibration) -> Floats:
        return np.array([self.drift.get(name, 0.0) for name in calibration.names])

    def _aged(self, found: Calibration, drifted: float, forgotten: float) -> Calibration:
        """With the uncertainty of so many seconds of drift and of forgetting."""
        # Bounded, so that a long silence cannot wind the covariance up.
        fading = np.exp(min(forgotten / self.memory, 5.0)) if self.memory else 1.0
        return _like(found, cov=fading * found.cov + np.diag(self._walk(found) ** 2 * drifted))

    def _joined(self, found: Calibration, now: float) -> Calibration | None:
        """The past with what the buffer observes; None if nothing has changed."""
        if self._past is None or self._past.names != found.names:
            return found
        waited = abs(now - self._then)
        past = self._aged(self._past, waited, waited)
        hidden = {name for direction in found.unobserved for name in direction}
        seen = [index for index, name in enumerate(found.names) if name not in hidden]
        if not seen:
            return past if self.memory or self.drift else None
        covs = [each.cov + np.diag(self._slack(each)) for each in (past, found)]
        estimator = RecursiveMAP(past.mean, covs[0])
        estimator.update(found.mean[seen], np.eye(len(past.mean))[seen], covs[1][seen][:, seen])
        details = found.details | {k: past.details[k] + found.details[k] for k in _COUNTS}
        value = dict(zip(found.names, estimator.mean.tolist(), strict=True))
        return _like(past, value=value, cov=estimator.cov, details=details)

    def _slack(self, each: Calibration) -> Floats:
        rounding = (1e-15 * np.abs(each.mean).max()) ** 2 + 1e-200
        return np.asarray(self.instrument.slack * each.cov.diagonal() + rounding)

    def state(self) -> dict[str, Any]:
        """Everything that `restore` needs, as plain data."""
        return {
            "columns": [column.name for column in self.instrument.columns],
            "kind": type(self.instrument).__name__,
            "rows": {name: values.copy() for name, values in self._rows.items()},
            "fresh": self._fresh,
            "times": [self._then, self._fitted],
            "calibration": _plain(self.calibration),
            "past": self._past and _plain(self._past),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state`. If it is damaged or foreign: ValueError, and no change."""
        mine = self.state()
        try:
            if any(state[key] != mine[key] for key in ("kind", "columns")):
                raise ValueError(f"it is not that of a {mine['kind']} with these columns")
            rows = self._restored(state["rows"])
            then, fitted = matrix(state["times"], "times", 2).tolist()
            fresh, calibration = int(state["fresh"]), Calibration(**state["calibration"])
            past = state["past"] and Calibration(**state["past"])
            if past and not all(past.details[k] >= 0 for k in _COUNTS):
                raise ValueError("its counts are negative")
            if past:
                calibration.updated(past)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"the saved state cannot be used: {error}") from None
        self._rows, self._past, self.calibration = rows, past, calibration
        self._fresh, self._then, self._fitted = min(fresh, len(rows.get("t", ()))), then, fitted

    def _restored(self, rows: Mapping[str, Any]) -> dict[str, list[Any]]:
        if not rows:
            return {}
        count, columns = len(rows["t"]), self.instrument.columns
        names = {c.name for c in columns if c.name in rows or c.text or not c.optional} | {"t"}
        texts = {column.name for column in columns if column.text}
        if names != set(rows) or any(len(rows[name]) != count for name in names):
            raise ValueError("its rows are incomplete")
        return {
            name: [*map(str, values)] if name in texts else matrix(values, name, count).tolist()
            for name, values in rows.items()
        }


def _plain(calibration: Calibration) -> dict[str, Any]:
    names = ("version", "value", "status", "unobserved", "advice", "details")
    plain = {name: copy.deepcopy(getattr(calibration, name)) for name in names}
    return plain | {"cov": calibration.cov.tolist() or None}


def _like(calibration: Calibration, **changes: Any) -> Calibration:
    return Calibration(**_plain(calibration) | changes)
