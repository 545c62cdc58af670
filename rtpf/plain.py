"""Annotated values as plain data: dicts, lists, numbers, text, None and bytes.

Reading follows the annotations, never the data, so the data cannot name a class to be made.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

_SCALARS = bool, int, float, str, bytes, type(None)


def plain(value: Any, special: Mapping[type, Callable[[Any], Any]]) -> Any:
    """`special` gives a simpler stand-in for the values of some classes."""
    kind: type = type(value)
    if kind in _SCALARS:
        return value
    if kind in special:
        return plain(special[kind](value), special)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        stored = value.astype(value.dtype.newbyteorder("<"), copy=False)
        return {"shape": list(value.shape), "type": stored.dtype.str, "data": stored.tobytes()}
    if isinstance(value, Mapping):
        return [plain(pair, special) for pair in value.items()]
    if fields := _fields(kind):
        return {name: plain(getattr(value, name), special) for name in fields}
    return [plain(each, special) for each in value]


def rebuilt(kind: Any, data: Any, special: Mapping[Any, Callable[[Any], Any]]) -> Any:
    """The value of a `kind` that `plain` made `data` from. Raises `ValueError`.

    `special` has a function for some kinds, which is given their data.
    """
    if kind in special:
        return special[kind](data)
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _either(parts, data, special)
    if kind in _SCALARS:
        expect(type(data) is kind or (kind is float and type(data) is int), "of the wrong type")
        expect(type(data) is not int or abs(data) < 2**63, "too large")
        return float(data) if kind is float else data
    if origin is np.ndarray:
        return _array(np.dtype(get_args(parts[1])[0]), data)
    if origin in (dict, Mapping):
        return dict(rebuilt(list[tuple[parts]], data, special))  # type: ignore[valid-type]
    if origin:
        expect(type(data) is list, "not a list")
        parts = parts if origin is tuple and ... not in parts else parts[:1] * len(data)
        expect(len(parts) == len(data), "of the wrong length")
        return origin(rebuilt(*pair, special) for pair in zip(parts, data, strict=True))
    fields, values = _fields(kind), {}
    expect(type(data) is dict and data.keys() == fields.keys(), "without the right fields")
    for name, part in fields.items():
        try:
            values[name] = rebuilt(part, data[name], special)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return kind(**values)


def expect(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


@cache
def _fields(kind: type) -> dict[str, Any]:
    """Of a dataclass or an annotated named tuple; none for any other class."""
    record = dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    return get_type_hints(kind) if record else {}


def _either(kinds: tuple[Any, ...], data: Any, special: Mapping[Any, Any]) -> Any:
    if data is None and type(None) in kinds:
        return None
    errors = []
    for kind in kinds:
        try:
            return rebuilt(kind, data, special)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _array(dtype: np.dtype[Any], data: Any) -> Any:
    stored = dtype.newbyteorder("<")
    expect(type(data) is dict and data.get("type") == stored.str, "not the right kind of array")
    shape, raw = rebuilt(list[int], data.get("shape"), {}), rebuilt(bytes, data.get("data"), {})
    size = math.prod(shape) * stored.itemsize
    expect(min(shape, default=0) >= 0 and len(raw) == size, "not as large as its shape")
    return np.frombuffer(raw, stored).astype(dtype).reshape(shape)
