"""What a source offers, and a map to start from."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from rtpf_nodes.errors import shortened
from rtpf_nodes.sources.names import bracketed, essence
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.units import is_unit
from rtpf_nodes.sources.values import is_real
from rtpf_nodes.wire import Fields

_MOST_KINDS, _MOST_FIELDS = 2000, 2000
_STARTER = 12  # fields
_PLACES = {"latitude": {"lat", "latitude"}, "longitude": {"lon", "lng", "long", "longitude"}}


@dataclass
class _Kind:
    count: int = 0
    first: float | None = None
    last: float | None = None
    steps: int = 0
    elapsed: float = 0.0
    units: dict[str, str] = field(default_factory=dict)
    samples: dict[str, Any] = field(default_factory=dict)


class Survey:
    """A field's sample is its first value that is known and, if it has any other, not 0."""

    def __init__(self) -> None:
        self._kinds: dict[str, _Kind] = {}

    def take(self, record: Record, arrived: float | None = None) -> None:
        if (kind := self._kinds.get(record.name)) is None:
            if len(self._kinds) >= _MOST_KINDS:
                return
            kind = self._kinds[record.name] = _Kind()
        kind.count += 1
        if (t := arrived if record.t is None else record.t) is not None and math.isfinite(t):
            if kind.last is None:
                kind.first = t
            elif t >= kind.last:  # else the clock has begun again
                kind.steps, kind.elapsed = kind.steps + 1, kind.elapsed + t - kind.last
            kind.last = t
        samples = kind.samples
        for name, value in record.fields.items():
            if not samples.get(name) and (name in samples or len(samples) < _MOST_FIELDS):
                if (plain := _plain(value)) is not None or name not in samples:
                    samples[name] = plain
                if name in record.units:
                    kind.units[name] = record.units[name]

    def records(self) -> dict[str, Fields]:
        """Rates are in Hz, and times in s."""
        return {
            name: {
                "count": kind.count,
                "rate": kind.steps / kind.elapsed if kind.elapsed > 1e-9 else None,
                "first": kind.first,
                "last": kind.last,
                "fields": {
                    key: {"unit": kind.units.get(key), "sample": sample}
                    for key, sample in kind.samples.items()
                },
            }
            for name, kind in sorted(self._kinds.items())
        }


def _plain(value: Any) -> Any:
    if is_real(value):
        return value if type(value) is int else float(value) if math.isfinite(value) else None
    return None if value is None else shortened(value, 60)


def starting_map(records: dict[str, Fields], every: bool = False) -> str:
    """TOML for `every` record, or else for the most frequent, preferring one with a position."""

    def merit(name: str) -> tuple[bool, bool, int]:
        placed = bool(_position(records[name]["fields"]))
        return placed, placed and "gps" in name.lower(), records[name]["count"]

    return "\n".join(
        _entry(n, records[n]) for n in (records if every else [max(records, key=merit)])
    )


def _position(fields: Fields) -> dict[str, str]:
    found = {
        channel: name
        for channel, spellings in _PLACES.items()
        for name, each in reversed(fields.items())
        if spellings & set(essence(name)) and is_real(each["sample"]) and each["sample"]
    }
    return found if len(found) == 2 else {}


def _entry(name: str, record: Fields) -> str:
    fields, position = record["fields"], _position(record["fields"])
    lines = [
        "[[map]]",
        f'topic = "meas/{_channel(name)}"  # name it, and its fields, as the model does',
    ]
    lines.append(f"record = {_quoted(name)}")
    if record["first"] is None:
        lines.append('t = { rate = 1 }  # give the rate in Hz, or a field, as in t = "time [ms]"')
    chosen = {}
    for channel, source in position.items():
        guess = "degE7" if abs(fields[source]["sample"]) > 360 else "deg"
        stated = fields[source]["unit"]
        chosen[channel] = source, stated if is_unit(stated or "", "rad") else guess
    for source, each in fields.items():
        channel, stated = _channel(source), each["unit"]
        clock = channel in ("t", "seq", "topic", *_PLACES) or channel.startswith("time")
        if is_real(each["sample"]) and not clock and source not in position.values():
            chosen.setdefault(channel, (source, stated if not stated or is_unit(stated) else "1"))
    lines.append("[map.fields]")
    lines += [f"{key} = {_value(*each)}" for key, each in list(chosen.items())[:_STARTER]]
    return "\n".join(lines) + "\n"


def _channel(name: str) -> str:
    plain = re.sub(r"[^a-z\d_]", "", "_".join(essence(name)), flags=re.ASCII)[:40]
    return plain if plain[:1].isalpha() else f"field_{plain}"


def _value(name: str, unit: str | None) -> str:
    unit = None if unit == bracketed(name) else unit
    if re.search(r"^[-\s]|\s[-+\[]|\s$", name):  # it would be read as a sum or a unit
        return f"{{ field = {_quoted(name)}" + (f", unit = {_quoted(unit)} }}" if unit else " }")
    return _quoted(f"{name} [{unit}]" if unit else name)


def _quoted(text: str) -> str:
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'
