"""The time bases of a map."""

import contextlib
import re
import reprlib
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from rtpf.errors import Refused
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.units import unit
from rtpf_nodes.sources.values import Look, Misfit, Value, as_table, check_keys, finite

_DAY = 86_400.0  # s
_BASES = 't = "FIELD [s]", t = { field = "FIELD", format = "%d.%m.%Y %H:%M" } or t = { rate = HZ }'
_TIME_OF_DAY = re.compile(r"(\d+):(\d\d):(\d\d(?:\.\d*)?)")


class Stamps:
    """Stamps one entry's messages, as its key `t` says. Raises ValueError."""

    def __init__(self, given: Any) -> None:
        self._arrival, self.value = given == "arrival", None
        table = {} if given is None or self._arrival else as_table(given)
        self._rate, self._wraps = finite(table, "rate", 0.0), finite(table, "wraps", 0.0)
        self._format, self._start = table.get("format"), finite(table, "offset", 0.0)
        if any(table.get(key, 1) <= 0 for key in ("rate", "wraps")):
            raise ValueError("`rate` and `wraps` must be positive")
        if not isinstance(self._format, str | None):
            raise ValueError('`format` should be a text such as "%d.%m.%Y %H:%M:%S"')
        if self._rate:
            check_keys(table, ("rate", "offset"))
        elif table:
            plain = {key: each for key, each in table.items() if key not in ("wraps", "format")}
            self.value = Value(given if isinstance(given, str) else plain, like="s", usual="s")
            if not self.value.terms:
                raise ValueError('it should name a field, or be "arrival" or { rate = HZ }')
        self._unit, self._scale = table.get("unit"), finite(table, "scale", 1.0)
        self._counts = Counter[str]()
        self._last: dict[str, float] = {}

    def read(self, record: Record, look: Look, arrived: float | None, vehicle: str) -> float | None:
        """Seconds, or None if the time is unknown."""
        if self.value:
            return self._of_field(self.value, record, look, vehicle)
        if self._rate:
            self._counts[vehicle] += 1
            return self._start + (self._counts[vehicle] - 1) / self._rate
        first, second = (arrived, record.t) if self._arrival else (record.t, arrived)
        if first is None and second is None:
            raise Misfit("no_time", f"its time is not plain; give {_BASES}")
        if (t := second if first is None else first) != t:
            raise Refused("no_time", "its time is missing, or cannot be read")
        return t

    def _of_field(self, value: Value, record: Record, look: Look, vehicle: str) -> float | None:
        raw, stated = look(record, value.terms[0][1])
        if isinstance(raw, str) and not (self._unit or self._wraps):
            text = " ".join(str(look(record, name)[0]) for _, name in value.terms)
            t = seconds(text, self._format)
            return self._unwrapped(t + self._start, _DAY * (abs(t) < _DAY), vehicle)
        if (found := value.read(record, look)) is None or not self._wraps:
            return found
        period = self._wraps * unit(self._unit or stated or "s").scale * self._scale
        return self._unwrapped(found, period, vehicle)

    def _unwrapped(self, t: float, period: float, vehicle: str) -> float:
        """The time nearest to the last one, so that a late record is late and not a turn ahead."""
        if period:
            t += period * round((self._last.get(vehicle, t) - t) / period)
            self._last[vehicle] = t
        return t


def seconds(text: str, form: str | None = None) -> float:
    """Of a time of day, or since 1970 of a date and time. One that names no zone is in UTC."""
    with contextlib.suppress(ValueError, OverflowError):
        if not form and (parts := _TIME_OF_DAY.fullmatch(text.replace(",", "."))):
            return 3600 * float(parts[1]) + 60 * float(parts[2]) + float(parts[3])
        when = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
        if when.year == 1900:  # the form has no date
            when = when.replace(year=1970)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    advice = form or 'ISO 8601; give one, as in t = { field = "time", format = "%d.%m.%Y %H:%M" }'
    raise Refused("not_a_time", f"{reprlib.repr(text)} is not a time in the format {advice}")
