"""A filter's state, set aside."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rtpf.acquisition import Progress
from rtpf.belief import Belief
from rtpf.calibration.result import Calibration
from rtpf.model import Model


@dataclass(frozen=True)
class Snapshot:
    """A filter's state in memory, for `ParticleFilter.restore`."""

    model: Model
    layout: tuple[frozenset[str], int]
    seed: int
    belief: Belief
    calibrations: Mapping[str, Calibration]
    progress: Progress | None
