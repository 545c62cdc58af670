"""Checks of the arguments that several rules take."""

import math
from collections.abc import Iterable

from rtpf.model import Model


def positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return value


def probability(name: str, value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value}")
    return value


def state_rows(title: str, names: Iterable[str], model: Model) -> list[int]:
    """The rows of the named states in a cloud."""
    for name in (names := list(names)):
        if name not in model.state:
            raise ValueError(f"{title}: {name!r} must be one of {model.names}")
    return [model.names.index(name) for name in names]
