"""One value of a map: which fields it is made of, and in what unit."""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from typing import Any, TypeAlias

from rtpf.errors import Refused
from rtpf.fields import LARGEST
from rtpf_nodes.errors import shortened
from rtpf_nodes.sources.names import bracketed
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.units import Declared, declared, is_same, is_unit, unit

Look: TypeAlias = Callable[[Record, str], tuple[Any, str | None]]
"""Gives a field's value and its stated unit."""

_KEYS = ("field", "plus", "minus", "unit", "scale", "offset", "missing", "to")
_WITH_UNIT = re.compile(r"(.*\S)\s+\[([^\[\]]*)\]", re.DOTALL)


class Misfit(Refused):
    """The map does not fit a record, whatever its values."""


class Value:
    """`given` is a constant, a text such as "-a + b [ft]", or a table. Raises ValueError.

    With `like`, it must have a unit of that kind; `usual` is taken if none is given or stated.
    """

    def __init__(self, given: Any, like: str | None = None, usual: str | None = None) -> None:
        table = as_table(given)
        check_keys(table, _KEYS)
        self.terms = [(1.0, table["field"])] if "field" in table else []
        if isinstance(given, str):
            self.terms = _terms(table["field"])
        self.terms += [(s, table[k]) for s, k in ((1.0, "plus"), (-1.0, "minus")) if k in table]
        self._unit, self._like, self._usual = table.get("unit"), like, usual
        texts = [*(name for _, name in self.terms), table.get("unit", "1"), table.get("to", "1")]
        if not all(isinstance(each, str) and each for each in texts):
            raise ValueError("fields and units must be named by texts that are not empty")
        if not self.terms and "offset" not in table:
            raise ValueError("`field` is missing")
        self._scale, self._offset = finite(table, "scale", 1.0), finite(table, "offset", 0.0)
        self._missing = listed(table.get("missing", []))
        self._to = unit(table["to"]) if "to" in table else None
        self._like = like or table.get("to")
        self._sizes: dict[str | None, tuple[float, float]] = {}
        if self._unit is not None:
            self._size(None)
        if not self.terms:  # a constant is in its unit, if it has one
            scale, zero = self._size(None)
            self._offset = self._offset * scale + zero

    def read(self, record: Record, look: Look) -> float | None:
        """In SI, or None if it is unknown."""
        total = 0.0
        for sign, name in self.terms:
            raw, stated = look(record, name)
            if raw is None or raw != raw or raw in self._missing:
                return None
            if type(raw) is not float and not is_real(raw):
                raise Refused("not_a_number", f"{name!r} is {reprlib.repr(raw)}, not a number")
            if not -LARGEST <= raw <= LARGEST:
                raise Refused("out_of_range", f"{name!r} is {reprlib.repr(raw)}")
            scale, zero = self._sizes.get(stated) or self._stated_size(name, stated)
            total += sign * (float(raw) * scale + zero)
        if self._to and self.terms:
            # A difference of temperatures has no zero to move.
            zeros = sum(sign for sign, _ in self.terms)
            total = (total - zeros * self._to.offset) / self._to.scale
        return total * self._scale + self._offset

    def _stated_size(self, name: str, stated: str | None) -> tuple[float, float]:
        given = declared(self._unit or bracketed(name) or "1")
        if type(stated) is Declared and type(given) is Declared and not is_same(given, stated):
            raise Misfit(
                "unit",
                f"the map has {name!r} in {given}, and the source has it in {stated}; leave the "
                "unit out of the map or, if the source is wrong, give its unit and a `scale`",
            )
        try:
            size = self._size(stated)
        except ValueError as error:
            example = {"rad": "deg", None: "1"}.get(self._like, self._like)
            raise Misfit("unit", f'{error}; give one, as in "{name} [{example}]"') from None
        if len(self._sizes) < 100:
            self._sizes[stated] = size
        return size

    def _size(self, stated: str | None) -> tuple[float, float]:
        name = self._unit or stated or self._usual
        if name is None and self._like:
            raise ValueError("the source states no unit")
        found = unit(name or "1")
        if not self._unit and abs(self._scale) != 1 and (found.scale != 1 or found.offset):
            raise ValueError(f"`scale` may or may not be meant to convert the stated unit {name!r}")
        if name and self._like and not is_unit(name, self._like):
            raise ValueError(f"the unit {name!r} cannot be turned into {self._like}")
        return found.scale, found.offset


def as_table(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        parts = _WITH_UNIT.fullmatch(given.strip())
        return {"field": parts[1], "unit": parts[2]} if parts else {"field": given.strip()}
    if isinstance(given, int | float):
        return {"offset": float(given)}
    if not isinstance(given, Mapping):
        raise ValueError('it should be a number, a table, or a text such as "-alt [ft]"')
    return dict(given)


def names_and_units(fields: Any) -> tuple[list[str], dict[str, str]]:
    """Of a list like ["t", "alt [ft]"], by which a rig names a record's fields."""
    if not (isinstance(fields, list) and fields and all(type(each) is str for each in fields)):
        raise ValueError('fields should be a list of names, like ["t", "alt [ft]"]')
    tables = list(map(as_table, fields))
    names = [each["field"] for each in tables]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"the field {twice[0]!r} is named twice")
    units = {each["field"]: declared(each["unit"]) for each in tables if "unit" in each}
    for name in units.values():
        unit(name)
    return names, units


def _terms(text: str) -> list[tuple[float, str]]:
    parts = ["-" if text[:1] == "-" else "+", *re.split(r"\s+([-+])\s+", text.removeprefix("-"))]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [(-1.0 if sign == "-" else 1.0, name.strip()) for sign, name in pairs]


def check_keys(table: Mapping[str, Any], known: Collection[str]) -> None:
    if strangers := table.keys() - set(known):
        raise ValueError(f"{min(strangers)!r} is not one of the keys {', '.join(known)}")


def finite(table: Mapping[str, Any], key: str, default: float) -> float:
    value = table.get(key, default)
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"`{key}` should be a number, not {value!r}")
    return float(value)


def is_real(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, Real)  # the first is far quicker


def listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def named(names: Iterable[str]) -> str:
    """For an error's one line."""
    return shortened(", ".join(names), 1000) or "nothing"


def condition(given: Any) -> Callable[[Any], bool]:
    """A value, a list of them, or a table of `min`, `max`, `not` and `bits` that must be set."""
    if not isinstance(given, Mapping):
        return listed(given).__contains__
    check_keys(given, ("min", "max", "not", "bits"))
    low, high = finite(given, "min", -LARGEST), finite(given, "max", LARGEST)
    barred, bits = listed(given.get("not", [])), int(finite(given, "bits", 0))

    def holds(value: Any) -> bool:
        if not is_real(value):
            return value is not None and given.keys() <= {"not"} and value not in barred
        return bool(low <= value <= high and value not in barred and int(value) & bits == bits)

    return holds
