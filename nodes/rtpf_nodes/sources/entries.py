"""One entry of a map, and its check against the model."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rtpf_nodes import topics
from rtpf_nodes.sources.stamps import Stamps
from rtpf_nodes.sources.values import Value, check_keys, condition, listed, named

if TYPE_CHECKING:
    from rtpf import Model

POSITION = ("latitude", "longitude")


class Entry:
    """`table` has the keys of a rig's [[map]], with `function` loaded. Raises ValueError.

    A message must have all that is `needed`, and one of its `readings`.
    """

    def __init__(self, table: Mapping[str, Any], place: str = "map") -> None:
        self.place, self.topic = place, table["topic"]
        self.records = listed(table.get("record") or [])
        self.every, self.max_age = table.get("every") or 0.0, table.get("max_age", 1.0)
        self.optional, self.function = table.get("optional", False), table.get("function")
        self.local = tuple(table.get("local") or ("north", "east"))
        vehicle, kind, name, _ = topics.parse(self.topic)
        if vehicle or not (self.topic == "truth" or (kind in topics.FEEDS and name)):
            raise ValueError("topic: it should be meas/<sensor>, input/<name> or truth")
        with _key("t"):
            self.stamps = Stamps(table.get("t"))
        with _key("vehicle"):
            self.vehicle, self.vehicle_field = _vehicle(table.get("vehicle"))
        self.when, self.values = {}, {}
        for field, given in table.get("when", {}).items():
            with _key(f"when.{field}"):
                self.when[field] = condition(given)
        for field, given in table.get("fields", {}).items():
            with _key(f"fields.{field}"):
                if field in ("t", "seq", "topic"):
                    raise ValueError("the name is taken; the time is the key `t`, above the fields")
                self.values[field] = Value(given, like="rad" if field in POSITION else None)
        if not self.values and not self.function:
            raise ValueError("fields: there are none")
        if not self.function and len(self.values.keys() & POSITION) == 1:
            raise ValueError("fields: latitude and longitude go together")
        values = [*self.values.values(), *filter(None, [self.stamps.value])]
        self.names = [name for value in values for _, name in value.terms] + [*self.when]
        self.names += [self.vehicle_field] if self.vehicle_field else []
        self.needed: Collection[str] = ()
        self.readings: Collection[str] = [k for k, value in self.values.items() if value.terms]

    def fit(self, model: Model, passing: Collection[str] = ()) -> None:
        """The topics in `passing` are for the calibrator, which may take any field."""
        _, kind, name, _ = topics.parse(self.topic)
        declared: Mapping[str, Any] = model.sensors if kind == "meas" else model.inputs
        if kind == "truth" or (name not in declared and self.topic in passing):
            return
        if name not in declared:
            known = [*(f"meas/{n}" for n in model.sensors), *(f"input/{n}" for n in model.inputs)]
            raise ValueError(f"topic: the model has no {self.topic}; it has {named(known)}")
        channels = declared[name].channels
        known = declared[name].fields if kind == "meas" else channels
        self.needed = declared[name].context if kind == "meas" else channels
        if set(POSITION) <= set(known):
            self.local = POSITION
        if self.function:
            return
        renamed = dict(zip(POSITION, self.local, strict=True))
        given = {renamed.get(each, each) for each in self.values}
        if (strangers := given - set(known)) and self.topic not in passing:
            raise ValueError(
                f"fields: {self.topic} has no {min(strangers)!r}; it has {named(known)}"
            )
        if lacking := [each for each in self.needed if each not in given]:
            raise ValueError(f"fields: {self.topic} also needs {named(lacking)}")
        if given.isdisjoint(channels):
            raise ValueError(f"fields: {self.topic} needs one of {named(channels)}")
        # Context and noise levels alone are no reading; a constant channel is one.
        measured = [each for each in self.values if renamed.get(each, each) in channels]
        self.readings = [each for each in measured if each in self.readings] or measured


def _vehicle(given: Any) -> tuple[str, str | None]:
    """The name or its start, and the field that has the rest."""
    if not isinstance(given, Mapping):
        if given is not None and not is_vehicle(given):
            raise ValueError(f"{given!r} cannot start a topic")
        return given or "", None
    check_keys(given, ("field", "prefix"))
    if not all(isinstance(each, str) for each in (given.get("field"), given.get("prefix", ""))):
        raise ValueError('it should be a name, or like { field = "id", prefix = "uav" }')
    return given.get("prefix", ""), given["field"]


def is_vehicle(name: str) -> bool:
    fit = 0 < len(name) <= 64 and name.isprintable() and name[0] != "~"
    return fit and "/" not in name and name not in topics.KINDS


@contextlib.contextmanager
def _key(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
