"""An instrument's columns, from the records of an autopilot's log."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.errors import Refused
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.formats import read_records
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.values import Value, named
from rtpf_nodes.tally import Tally

if TYPE_CHECKING:
    from rtpf.instruments import Instrument

_ENOUGH = 100  # samples, with which a record that is earlier in the list is preferred
_GAP = 2.0  # s between another record's samples, beyond which it is not interpolated
_TELEMETRY = ("RAW_IMU", "HIGHRES_IMU", "SCALED_IMU")
_USUAL = {  # the least corrected first
    "magnetometer": [
        *("sensor_mag.{x}", "vehicle_magnetometer.magnetometer_ga[{i}]"),
        *("MAG.Mag{X} - Ofs{X}", "MAG.Mag{X}", *(f"{each}.{{x}}mag" for each in _TELEMETRY)),
    ],
    "accelerometer": [
        *("sensor_accel.{x}", "sensor_combined.accelerometer_m_s2[{i}]"),
        *("IMU.Acc{X}", *(f"{each}.{{x}}acc" for each in _TELEMETRY)),
    ],
    "gyroscope": [
        *("sensor_gyro.{x}", "sensor_combined.gyro_rad[{i}]"),
        *("IMU.Gyr{X}", *(f"{each}.{{x}}gyro" for each in _TELEMETRY)),
    ],
}
_INSTANCES = ("I", "id")  # fields that tell apart the sensors that share a record


class _Series:
    """The values of `choice`, which is like "RECORD.a - b [unit]". They keep the file's own unit,
    unless it gives one or they are to be `converted`."""

    def __init__(self, choice: str, converted: bool = False) -> None:
        record, dot, rest = choice.removeprefix("-").partition(".")
        if not dot:
            raise ValueError("write RECORD.field; `rtpf inspect` lists them")
        self.choice, self.record, self._converted = choice, record, converted
        self._value = Value("-" * choice.startswith("-") + rest.replace(f" {record}.", " "))
        self.times, self.values, self.problem = array("d"), array("d"), "it has no such record"

    def take(self, record: Record, t: float, tally: Tally) -> None:
        if lacking := [name for _, name in self._value.terms if name not in record.fields]:
            self.problem = f"{record.name} has no {lacking[0]!r}; it has {named(record.fields)}"
            return
        try:
            value = self._value.read(record, self._look)
        except Refused as error:
            tally.refuse(error, self.choice)
            value = None
        self.times.append(t)
        self.values.append(math.nan if value is None else value)

    def _look(self, record: Record, name: str) -> tuple[Any, str | None]:
        return record.fields[name], record.units.get(name) if self._converted else None

    def at(self, lead: _Series) -> Floats:
        times, own, values = np.array(lead.times), np.array(self.times), np.array(self.values)
        if self.record == lead.record and len(own) == len(times):
            return values
        order = own.argsort(kind="stable")
        own, values = own[order], values[order]
        after = own.searchsorted(times).clip(max=len(own) - 1)
        near = (own[after] - own[(after - 1).clip(min=0)] <= _GAP) | (own[after] == times)
        return np.where(near, np.interp(times, own, values, np.nan, np.nan), np.nan)


def read_columns(
    path: Path, instrument: Instrument, chosen: Mapping[str, str], tally: Tally
) -> tuple[dict[str, Floats], dict[str, str]]:
    """The columns, at the times of the first one's record, and where each is from."""
    known = {column.name: column for column in instrument.columns if not column.text}
    given = {}
    for name, choice in chosen.items():
        try:
            if name not in known:
                raise ValueError(f"this sensor's columns are {', '.join(known)}")
            if choice not in ("none", ""):
                given[name] = _Series(choice, converted=name in ("t", "altitude"))
        except ValueError as error:
            raise UsageError(f"--column {name}={choice}: {error}") from None
    forms = [form for hint in instrument.hints for form in _USUAL.get(hint, ())]
    usual = [
        {x: _Series(form.format(x=x, X=x.upper(), i=i)) for i, x in enumerate("xyz")}
        for form in (forms if given.keys().isdisjoint("xyz") else ())
    ]
    _fill(path, [*given.values(), *(each for axes in usual for each in axes.values())], tally)
    for name, series in given.items():
        if not series.values:
            raise UsageError(f"--column {name}={series.choice}: {path.name}: {series.problem}")
    usual = [axes for axes in usual if all(each.values for each in axes.values())]
    found = max(usual, key=lambda axes: min(len(axes["x"].values), _ENOUGH), default={}) | given
    if lacking := [n for n, each in known.items() if not (each.optional or n in (*found, "t"))]:
        raise UsageError(
            f"cannot tell where {path.name} has {lacking[0]!r}; give --column {lacking[0]}="
            "RECORD.field, as `rtpf inspect` lists them"
        )
    lead = found[min(found, key=lambda name: (known[name].reference, known[name].optional))]
    columns = {name: series.at(lead) for name, series in found.items()}
    labels = {name: series.choice for name, series in found.items()}
    if "t" in known and "t" not in chosen:
        columns["t"], labels["t"] = np.array(lead.times), f"the time of {lead.record}"
    return columns, labels


def _fill(path: Path, series: list[_Series], tally: Tally) -> None:
    """Times go on where the log's clock begins again."""
    records = {each.record: [s for s in series if s.record == each.record] for each in series}
    first: dict[str, list[Any]] = {}
    base, last = 0.0, dict[str, float]()
    for count, record in enumerate(read_records(path, tally, records)):
        if record.name not in records:
            continue
        instance = [record.fields.get(name) for name in _INSTANCES]
        if first.setdefault(record.name, instance) != instance:
            tally.counts["other_instance"] += 1
            continue
        t = float(count) if record.t is None else record.t
        if t < last.get(record.name, t) - _GAP:
            base, last = base + last[record.name] - t + 2 * _GAP, {}
        last[record.name] = t
        for each in records[record.name]:
            each.take(record, base + t, tally)
