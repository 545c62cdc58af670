"""The map at work: records in, messages out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from rtpf.errors import Refused
from rtpf.fields import number
from rtpf.functions import explain
from rtpf_nodes import topics
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.entries import Entry, is_vehicle
from rtpf_nodes.sources.lookup import Lookup
from rtpf_nodes.sources.places import Places
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.values import Look, Misfit, named
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields, Message

_MOST_KINDS, _MOST_VEHICLES = 2000, 10_000
_ALONE = 1000  # records of one kind, after which a file is taken to have no other


class Mapper:
    """What is wrong with a record is counted in `tally`. `origin` is in radians."""

    def __init__(
        self, entries: Sequence[Entry], tally: Tally, origin: tuple[float, float] | None = None
    ) -> None:
        self.tally, self.places, self.entries = tally, Places(origin), entries
        self.kinds = Counter[str]()
        self._routes: dict[str, list[tuple[Entry, Look]]] = {}
        self._fitted: set[tuple[Entry, str]] = set()
        self._misfits: dict[Entry, str] = {}
        self._lookup = Lookup(entries, tally)
        self._due: dict[tuple[Entry, str], float] = {}
        self._vehicles: set[str] = set()
        self._fed: set[str] = set()

    @property
    def wanted(self) -> set[str] | None:
        """The names of the records that it uses, or None if it may use any."""
        records = [entry.records for entry in self.entries]
        return set(self._lookup.watched).union(*records) if all(records) else None

    def read(
        self, records: Iterable[Record], source: str, everything: Iterable[Record] | None = None
    ) -> Iterator[tuple[int, str, Fields]]:
        """A whole file, with each record's number. A map that does not fit is a UsageError.

        If `records` has only those that are `wanted`, the error tells of `everything`.
        """
        for count, record in enumerate(records, 1):
            for topic, fields in self.take(record):
                yield count, topic, fields
            if self._misfits:
                self._check(source, ended=count >= _ALONE)
        self._check(source, ended=True)
        if not self.tally.counts["mapped"]:
            offers = named({r.name: None for r in everything} if everything else self.kinds)
            counts = self.tally.counts + self.tally.refused
            why = self.tally.last_error or named(f"{n} {key}" for key, n in counts.items())
            raise UsageError(
                f"the map makes no message of {source} ({why}); its records are {offers}; "
                "`rtpf inspect` lists their fields"
            )
        if idle := {each.topic for each in self.entries if not each.optional} - self._fed:
            self.tally.warn(f"the map makes no message of {source} for {named(sorted(idle))}")

    def _check(self, source: str, ended: bool) -> None:
        for entry, problem in self._misfits.items():
            if entry.records or (ended and len(self.kinds) == 1):
                raise UsageError(f"{entry.place} does not fit {source}: {problem}")

    def take(self, record: Record, arrived: float | None = None) -> list[Message]:
        """`arrived` (s) is given for a live source."""
        name, messages = record.name, list[Message]()
        self.tally.counts["records"] += 1
        if (route := self._routes.get(name)) is None:
            if len(self._routes) >= _MOST_KINDS:
                self.tally.counts["too_many_kinds"] += 1
                return []
            fitting = (each for each in self.entries if name in (each.records or [name]))
            route = self._routes[name] = [
                (each, partial(self._lookup.look, each)) for each in fitting
            ]
        self.kinds[name] += 1
        if (now := arrived if record.t is None else record.t) is not None and now == now:
            self._lookup.now = now
        for entry, look in route:
            try:
                if (entry, name) in self._fitted or self._fits(entry, record):
                    self._apply(entry, record, look, arrived, messages)
            except Refused as error:
                self._refuse(error, entry, name, arrived)
        for entry, misfit in self._lookup.remember(record):
            if not entry.records or not self.kinds.keys().isdisjoint(entry.records):
                self._refuse(misfit, entry, name, arrived)
        return messages

    def _refuse(self, error: Refused, entry: Entry, name: str, arrived: float | None) -> None:
        if isinstance(error, Misfit) and arrived is None:
            self._misfits[entry] = str(error)
        else:
            self.tally.refuse(error, f"{entry.place}, {name} {self.kinds[name]}")

    def _fits(self, entry: Entry, record: Record) -> bool:
        if misfit := self._lookup.lacks(entry, record):
            if entry.optional or (not entry.records and len(self.kinds) > 1):
                return False
            raise misfit
        self._fitted.add((entry, record.name))
        return True

    def _apply(
        self, entry: Entry, record: Record, look: Look, arrived: float | None, out: list[Message]
    ) -> None:
        counts, vehicle = self.tally.counts, self._vehicle(entry, record)
        t = entry.stamps.read(record, look, arrived, vehicle)
        if t is not None and record.t is None and arrived is None:
            self._lookup.now = t
        for name, holds in entry.when.items():
            if not holds(look(record, name)[0]):
                counts["unmet"] += 1
                return
        if t is None:
            counts["unknown"] += 1
            return
        t, every = number(t, "t"), entry.every
        # Stamps jitter, so one that is a little early will do. A clock that has gone back is due.
        early = self._due.get((entry, vehicle), math.inf) - t
        if every / 100 < early <= 2 * every:
            counts["thinned"] += 1
            return
        found = ((name, value.read(record, look)) for name, value in entry.values.items())
        fields: Fields = {name: value for name, value in found if value is not None}
        if entry.function:
            fields = _called(entry.function, fields, record)
        if not fields or not (entry.function or any(n in fields for n in entry.readings or fields)):
            counts["unknown"] += 1
        elif not self.places.localise(fields, entry.local):
            counts["no_fix"] += 1
        elif any(name not in fields for name in entry.needed):
            counts["incomplete"] += 1
        else:
            if every:
                self._due[entry, vehicle] = t + every + (early if abs(early) < every else 0.0)
            out += self.places.announce(vehicle, t)
            out.append((topics.of(vehicle, entry.topic), {"t": t} | fields))
            counts["mapped"] += 1
            self._fed.add(entry.topic)

    def _vehicle(self, entry: Entry, record: Record) -> str:
        if entry.vehicle_field is None:
            return entry.vehicle
        name = entry.vehicle + (own := self._lookup.identity(entry, record))
        if name not in self._vehicles or not own:
            if not (own and is_vehicle(name)):
                raise Refused("vehicle", f"{own[:80]!r} cannot be a vehicle's name")
            if len(self._vehicles) >= _MOST_VEHICLES:
                raise Refused("vehicle", f"there are more than {_MOST_VEHICLES} vehicles")
            self._vehicles.add(name)
        return name


def _called(function: Callable[[Fields, Record], object], fields: Fields, record: Record) -> Fields:
    try:
        result = function(fields, record)
    except Exception as error:
        raise Refused("function_error", explain(error)) from None
    if not isinstance(result, Mapping | None):
        raise Refused("function_error", "the function must return a dict, or None")
    return {str(k): number(v, k) for k, v in (result or {}).items() if v is not None and v == v}
