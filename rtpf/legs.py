"""The moves that take a particle from its ancestor to the present."""

from typing import NamedTuple, TypeAlias

from rtpf.arrays import Floats
from rtpf.functions import Step


class Jitter(NamedTuple):
    """x += pull @ (x - centre) + spread @ z, for standard normal z."""

    centre: Floats
    pull: Floats
    spread: Floats


class Shift(NamedTuple):
    """x += offset, after a new calibration."""

    offset: Floats


Legs: TypeAlias = tuple[Step | Jitter | Shift, ...]
