"""Finding the field that a map names: in the record at hand, or in an earlier one."""

from collections.abc import Sequence
from typing import Any

from rtpf_nodes.sources.entries import Entry
from rtpf_nodes.sources.names import bracketed, meant
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.units import Declared
from rtpf_nodes.sources.values import Misfit, named
from rtpf_nodes.tally import Tally

_MOST_KEPT = 200_000  # latest values, of all vehicles


class Lookup:
    """`now` (s) is the source's time, by which values age."""

    def __init__(self, entries: Sequence[Entry], tally: Tally) -> None:
        self.now, self._tally = 0.0, tally
        self.watched: dict[str, list[tuple[Entry, str]]] = {}
        """By record, the fields that entries name as RECORD.field."""
        for entry in entries:
            for other, dot, field in (name.partition(".") for name in entry.names):
                if dot:
                    self.watched.setdefault(other, []).append((entry, field))
        self._latest: dict[tuple[str, str, str], tuple[Any, str | None, float]] = {}
        self._spellings: dict[tuple[str, str, int], str | None] = {}
        self._found: set[tuple[str, str]] = set()

    def look(self, entry: Entry, record: Record, name: str) -> tuple[Any, str | None]:
        """The value, or None, and its stated unit."""
        if name in record.fields:
            return record.fields[name], record.units.get(name)
        if "." not in name or self._spelt(record, name):
            return self._own(record, name)
        other, _, field = name.partition(".")
        if other == record.name and _is_known((own := self._own(record, field))[0]):
            return own
        found = self._latest.get((other, field, self.identity(entry, record)))
        if found and abs(self.now - found[2]) <= entry.max_age:
            return found[:2]
        self._tally.counts["no_recent_value"] += 1
        return None, None

    def remember(self, record: Record) -> list[tuple[Entry, Misfit]]:
        """Returns the entries that want a field which no record of this kind has had."""
        misfits = []
        for entry, field in self.watched.get(record.name, ()):
            if self._spelt(record, field):
                self._found.add((record.name, field))
                value, stated = self._own(record, field)
                key = record.name, field, self.identity(entry, record)
                if _is_known(value) and (len(self._latest) < _MOST_KEPT or key in self._latest):
                    self._latest[key] = value, stated, self.now
            elif not entry.optional and (record.name, field) not in self._found:
                misfits.append((entry, _lacking(record, field)))
        return misfits

    def lacks(self, entry: Entry, record: Record) -> Misfit | None:
        """A name with a dot is taken for another record's, if it is no field of this one."""
        absent = (name for name in entry.names if "." not in name and not self._spelt(record, name))
        return next((_lacking(record, name) for name in absent), None)

    def identity(self, entry: Entry, record: Record) -> str:
        """What tells the record's vehicle from others, if anything does."""
        if not entry.vehicle_field or (value := self._own(record, entry.vehicle_field)[0]) is None:
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def _own(self, record: Record, name: str) -> tuple[Any, str | None]:
        stated = record.units.get(own := self._spelt(record, name) or name)
        # A unit that the map writes as in a header, such as "alt(ft)", must not be passed over.
        if own != name and name[-1:] in ")]" and type(stated) is not Declared:
            stated = bracketed(name) or stated
        return record.fields.get(own), stated

    def _spelt(self, record: Record, name: str) -> str | None:
        """The record's own name for a field."""
        if name in record.fields:
            return name
        if (key := (record.name, name, len(record.fields))) not in self._spellings:
            self._spellings[key] = meant(name, record.fields)
        return self._spellings[key]


def _is_known(value: Any) -> bool:
    return value is not None and bool(value == value)


def _lacking(record: Record, name: str) -> Misfit:
    problem = f"{record.name} has no field {name!r}; it has {named(record.fields)}"
    return Misfit("missing_field", problem)
