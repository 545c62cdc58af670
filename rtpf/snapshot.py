"""A filter's state, set aside."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from operator import attrgetter

from rtpf.acquisition import Progress
from rtpf.belief import Belief
from rtpf.calibration.result import Calibration
from rtpf.model import Model


@dataclass(slots=True)
class Snapshot:
    """For `restore` of any filter with the same model and settings. Nothing changes it.

    `layout` is the filter's `marginalise` and `lag`. `joint` is the model of its acquisition, if it
    has one, whose sensors the readings of that time name.
    """

    model: Model
    joint: Model
    layout: tuple[frozenset[str], int]
    seed: int
    belief: Belief
    calibrations: Mapping[str, Calibration]
    progress: Progress | None


def set_aside(belief: Belief) -> Belief:
    """The same belief, in memory that no engine will write to."""
    if not (cloud := belief.cloud):
        return belief
    # Its ancestors serve only a further reading at the same instant.
    kept = cloud.kept(ancestors=not belief.legs)
    if kept is cloud:
        return belief
    twin = Belief(*_values(belief))
    twin.cloud = kept
    return twin


_values = attrgetter(*(field.name for field in fields(Belief)))  # `replace` is slow
