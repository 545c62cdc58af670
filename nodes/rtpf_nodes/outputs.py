"""An estimate as a datagram of text or a struct."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from rtpf.errors import Refused
from rtpf_nodes.sources.packed import PAD, TYPES, layout
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.units import is_unit, unit
from rtpf_nodes.sources.values import Value, as_table, check_keys, finite, named
from rtpf_nodes.wire import Fields

_OWN = {"t": "s", "elapsed": "s"} | dict.fromkeys(("seq", "health", "resets", "n", "ess"), "1")
_KEYS = ("field", "type", "unit", "scale", "offset", "modulo")


def offers(states: Mapping[str, str], placed: bool) -> dict[str, str]:
    """What can be sent, with its unit, given those of the `states`."""
    place = {"latitude": "rad", "longitude": "rad"} if placed else {}
    return _OWN | place | {f"{name}_std": each for name, each in states.items()} | dict(states)


class Column:
    """As a value of the map, but the unit is the one to send. Raises ValueError."""

    def __init__(self, given: Any, units: Mapping[str, str]) -> None:
        kind, _, rest = given.strip().partition(" ") if isinstance(given, str) else ("", "", "")
        table = as_table(rest) | {"type": kind} if kind in TYPES and rest else as_table(given)
        check_keys(table, _KEYS)
        if (kind := str(table.get("type", "double"))) not in TYPES:
            raise ValueError(f"the type should be one of {', '.join(TYPES)}, not {kind!r}")
        self.code, self._modulo = TYPES[kind], finite(table, "modulo", 0.0)
        self._scale, self._offset = finite(table, "scale", 1.0), finite(table, "offset", 0.0)
        self._value = Value(str(table["field"]) if "field" in table else 0.0)
        if not table.keys() & {"field", "offset"}:
            raise ValueError("`field` is missing")
        names = [name for _, name in self._value.terms]
        if strangers := [name for name in names if name not in units]:
            raise ValueError(f"there is no {strangers[0]!r}; there are {named(units)}")
        self._stated: dict[str, str] = {}
        if "unit" in table:
            size = unit(wanted := str(table["unit"]))
            self._stated = {name: units[name] for name in names if is_unit(units[name])}
            for name, own in self._stated.items():
                if not is_unit(own, wanted):
                    raise ValueError(f"{name} is in {own}, which cannot be turned into {wanted}")
            zeros = sum(sign for sign, name in self._value.terms if not name.endswith("_std"))
            self._scale /= size.scale
            self._offset -= zeros * size.offset * self._scale

    def read(self, estimate: Record) -> float:
        """Raises `Refused`."""
        if (value := self._value.read(estimate, self._look)) is None:
            lacking = named(name for _, name in self._value.terms)
            raise Refused("missing_field", f"the estimate has no {lacking}")
        value = value * self._scale + self._offset
        value = value if self.code in "dfe" else round(value)
        return value % self._modulo if self._modulo else value

    def _look(self, estimate: Record, name: str) -> tuple[Any, str | None]:
        return estimate.fields.get(name), self._stated.get(name)


class Datagram:
    """A struct if it has a `byte_order`, else a line. `units` are the `offers`.

    Raises ValueError.
    """

    def __init__(
        self,
        fields: Sequence[Any],
        units: Mapping[str, str],
        separator: str = ",",
        terminator: str = "\n",
        byte_order: str | None = None,
        aligned: bool = False,
    ) -> None:
        self._columns, codes = list[Column](), []
        for field in fields:
            if byte_order and (pad := PAD.fullmatch(str(field))):
                codes.append(f"{pad[1]}x")
                continue
            try:
                self._columns.append(Column(field, units))
            except ValueError as error:
                raise ValueError(f"the field {field!r}: {error}") from None
            codes.append(self._columns[-1].code)
        self._struct = layout(codes, byte_order, aligned) if byte_order else None
        self._separator, self._terminator = separator, terminator

    def of(self, estimate: Fields) -> bytes:
        """Raises `Refused`."""
        state, std = estimate.get("state"), estimate.get("std")
        if not (isinstance(state, dict) and isinstance(std, dict)):
            raise Refused("missing_field", "an estimate has a `state` and a `std`")
        flat = estimate | {f"{name}_std": each for name, each in std.items()} | state
        record = Record("estimate", flat)
        values = [(each.read(record), each.code) for each in self._columns]
        numbers = [value if code in "dfe" else int(value) for value, code in values]
        if not self._struct:
            texts = (repr(each).removesuffix(".0") for each in numbers)
            return (self._separator.join(texts) + self._terminator).encode()
        try:
            return self._struct.pack(*numbers)
        except (struct.error, OverflowError) as error:
            raise Refused("out_of_range", f"a value does not fit its type: {error}") from None
