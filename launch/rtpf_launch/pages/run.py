"""All that a page knows of a run: its scene, its nodes, and a story for each vehicle."""

import struct
from collections import Counter
from collections.abc import Callable

from pydantic import BaseModel

from rtpf_launch.pages.curves import Extent
from rtpf_launch.pages.scene import Scene
from rtpf_launch.pages.story import Story
from rtpf_nodes import topics
from rtpf_nodes.wire import Fields

KINDS = ("estimate", "truth", "calibration", "cloud", "scene", "status")
"""What a `Run` takes."""

_MOST_NODES, _MOST_VEHICLES = 256, 10_000
_SILENT = 3.0  # s
_UNFIT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)


class Status(BaseModel):
    state: str = ""
    started: int | None = None
    stale: bool = False
    health: int | None = None
    counters: dict[str, int] = {}
    refused: dict[str, int] = {}
    last_error: str = ""
    roster: dict[str, int] = {}


class Node:
    """`counters` and `refused` are sums over its lives, and `heard` is on the run's clock."""

    def __init__(self, status: Status) -> None:
        self.status, self.heard, self.restarts = status, 0.0, 0
        self.counters, self.refused = Counter(status.counters), Counter(status.refused)

    def hear(self, status: Status, now: float) -> None:
        if status.started == self.status.started:
            self.counters.subtract(self.status.counters)
            self.refused.subtract(self.status.refused)
        else:
            self.restarts += 1
        self.counters.update(status.counters)
        self.refused.update(status.refused)
        self.status, self.heard = status, now

    def summary(self) -> Fields:
        counts = {"counters": dict(+self.counters), "refused": dict(+self.refused)}
        return counts | {"restarts": self.restarts, "stale": self.status.stale}


class Run:
    """`extent` gives that of a new vehicle's curves, and `odd` counts messages that were not fit.

    `unmatched` estimates or truths, of all vehicles together, may wait for each other.
    `now` (s) is when the message that it is given arrived.
    """

    def __init__(self, extent: Callable[[str], Extent], unmatched: int) -> None:
        self.scene, self._extent, self._unmatched = Scene(), extent, unmatched
        self.stories: dict[str, Story] = {}
        self.nodes: dict[str, Node] = {}
        self.odd, self.now = 0, 0.0

    def take(self, topic: str, fields: Fields) -> None:
        vehicle, kind, name, local = topics.parse(topic)
        try:
            if kind == "status":
                self._hear(name, Status.model_validate(fields))
            elif kind == "scene":
                self._set(Scene.model_validate(fields))
            else:
                story = self.stories.get(vehicle) or self._begin(vehicle)
                if local == "estimate":
                    story.estimate(fields, self._unmatched // len(self.stories))
                elif local == "truth":
                    story.truth(fields, self._unmatched // len(self.stories))
                elif kind == "calibration":
                    story.calibration(name, fields)
                elif local == "cloud":
                    story.show_cloud(fields)
        except _UNFIT:
            self.odd += 1

    def _begin(self, vehicle: str) -> Story:
        if len(self.stories) >= _MOST_VEHICLES:
            raise ValueError
        self.stories[vehicle] = Story(self.scene, self._extent(vehicle))
        return self.stories[vehicle]

    def _hear(self, name: str, status: Status) -> None:
        if name in self.nodes or len(self.nodes) < _MOST_NODES:
            self.nodes.setdefault(name, Node(status)).hear(status, self.now)

    def _set(self, scene: Scene) -> None:
        """Another scene is another rig's, which the stories so far do not fit."""
        if scene != self.scene:
            self.scene = scene
            self.stories.clear()

    def silent(self) -> dict[str, float]:
        """For how long (s) each node that should be running has sent no heartbeat."""
        gaps = {n: self.now - e.heard for n, e in self.nodes.items() if e.status.state == "ready"}
        return {name: gap for name, gap in gaps.items() if gap > _SILENT}

    def roster(self) -> dict[str, int]:
        """Each vehicle's health, as the filters tell a live page."""
        return {v: h for node in self.nodes.values() for v, h in node.status.roster.items()}
