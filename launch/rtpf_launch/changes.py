"""Reading TOML within limits, from a file or from `--set key=value`."""

import re
import tomllib
from typing import Any

from rtpf_nodes.errors import UsageError, shortened

DEEPEST = 32  # tables and lists around a value
_TOO_DEEP = f"it is nested more than {DEEPEST} deep"
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:\.{_PART}){{{4 * DEEPEST}}}")


def parse(text: str) -> dict[str, Any]:
    """Raises `ValueError`."""
    if _LONG_KEY.search(text):  # tomllib's time and memory grow as the square of a key's length
        raise ValueError(_TOO_DEEP)
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check(tables, 0)
    return tables


def _check(value: object, depth: int) -> None:
    if depth > DEEPEST:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(each, depth + 1)
    elif isinstance(value, int) and value.bit_length() > 256:
        raise ValueError("a whole number is too large")
    elif isinstance(value, str) and "\0" in value:
        raise ValueError("a text holds a NUL character")


def apply_change(tables: dict[str, Any], change: str) -> None:
    """`change` is `dotted.key=value`, where the value is TOML or else plain text."""
    key, equals, text = change.partition("=")
    place = f"--set {shortened(change)}"
    if not equals:
        raise UsageError(f"{place}: write key=value")
    *parents, last = key.strip().split(".")
    try:
        _check(change, len(parents))
        value = parse(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    for parent in parents:
        tables = tables.setdefault(parent, {})
        if not isinstance(tables, dict):
            raise UsageError(f"{place}: {parent} is not a table")
    tables[last] = value
