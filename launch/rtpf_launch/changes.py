"""`--set key=value`."""

import tomllib
from typing import Any

from rtpf_nodes.errors import UsageError


def apply_change(tables: dict[str, Any], change: str) -> None:
    """`change` is `dotted.key=value`, where the value is TOML or else plain text."""
    key, equals, text = change.partition("=")
    if not equals:
        raise UsageError(f"--set {change}: write key=value")
    *parents, last = key.strip().split(".")
    for parent in parents:
        tables = tables.setdefault(parent, {})
        if not isinstance(tables, dict):
            raise UsageError(f"--set {change}: {parent} is not a table")
    try:
        tables[last] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        tables[last] = text
