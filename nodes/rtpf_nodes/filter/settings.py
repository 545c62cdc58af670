"""What a rig says about the filter's messages."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rtpf_nodes.filter.position import Origin, Position


@dataclass(frozen=True)
class Settings:
    """Times are in seconds, and the names are those of the rig's keys.

    `passing` are topics for the calibrator alone. It fits the sensors in `ready_made` by their
    kind, so the model need not have them, nor give them the same parameters.
    """

    deadline: float | None
    window: float
    delays: Mapping[str, float]
    lag: int
    horizon: float | None
    vehicles: Sequence[str]
    most: int
    expire: float
    passing: Collection[str]
    ready_made: Collection[str]
    position: Position | None = None
    origin: Origin | None = None
    map_origin: Origin | None = None  # if the model has a map, which serves no other frame
    sporadic: Collection[str] = ()
    landmarks: Sequence[str] = ()
    scene: Mapping[str, object] = field(default_factory=dict)

    @property
    def reach(self) -> float:
        """How far before the latest message a reading may have been taken."""
        return self.window + max(self.delays.values(), default=0.0)
