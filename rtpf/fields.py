"""Reading numbers from a message's fields."""

import math
import reprlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

from rtpf.errors import Refused

Fields: TypeAlias = Mapping[str, Any]

LARGEST = 1e30  # above any SI quantity, and low enough that its powers do not overflow


def number(value: Any, name: str) -> float:
    """`value` as a finite float, or `Refused`."""
    if type(value) is float and -LARGEST <= value <= LARGEST:
        return value
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Real)):
        raise Refused("not_a_number", f"{name!r} must be a number, not {reprlib.repr(value)}")
    size: Any = abs(value)
    if size <= LARGEST:
        return float(value)
    if size != size or size == math.inf:
        raise Refused("not_finite", f"{name!r} is {value}")
    raise Refused("out_of_range", f"{name!r} is beyond the limit of {LARGEST:g}")


def optional(fields: Fields, name: str) -> float | None:
    """The field, or None if it is absent or nil."""
    value = fields.get(name)
    if value is not None:
        return number(value, name)
    if name not in fields:
        for key in fields:
            if str(key).strip().lower() == name.lower():
                raise Refused("misspelt_field", f"the field {key!r} must be spelt {name!r}")
    return None


def required(fields: Fields, name: str) -> float:
    value = optional(fields, name)
    if value is None:
        raise Refused("missing_field", f"the field {name!r} is missing")
    return value
