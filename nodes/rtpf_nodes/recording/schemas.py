"""JSON Schemas, from which viewers learn the names of a channel's fields."""

from typing import Any

_DEEPEST, _WIDEST = 4, 200


def schema_of(value: Any, depth: int = 0) -> dict[str, Any]:
    """It describes one message. Later ones may have other fields."""
    if isinstance(value, dict):
        items = list(value.items())[:_WIDEST] if depth < _DEEPEST else []
        known = {
            name: schema_of(each, depth + 1)
            for name, each in items
            if isinstance(name, str) and each is not None
        }
        return {"type": "object", "properties": known}
    if isinstance(value, list | tuple):
        first = value[0] if value and depth < _DEEPEST else 0
        return {"type": "array", "items": schema_of(first, depth + 1)}
    if isinstance(value, bool):
        return {"type": "boolean"}
    return {"type": "string" if isinstance(value, str | bytes) else "number"}
