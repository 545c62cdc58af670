"""What stops a command."""

import importlib
from typing import Any


class UsageError(Exception):
    """Something that the user gave is wrong. The text names the cause and the place."""


class NodeFailed(Exception):
    """A supervised node stopped."""


def printable(text: object) -> str:
    """Text from outside, with what a terminal would act on spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(text: object, most: int = 200) -> str:
    """Text from outside, cut to a length that suits an error's one line."""
    whole = str(text)
    return whole if len(whole) <= most else f"{whole[:most]}..."


def extra(module: str, name: str) -> Any:
    """Import a module that comes with the extra `name`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f'in a clone of rtpf, run pip install ".[{name}]"'
        raise UsageError(f"this needs {module} ({error}); {advice}") from None
