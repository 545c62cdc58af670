"""All that is known of one vehicle."""

import math
from collections.abc import Iterable
from typing import Any

from rtpf import Estimate, ParticleFilter
from rtpf.snapshot import Snapshot
from rtpf_nodes import topics
from rtpf_nodes.filter.history import Entry, History
from rtpf_nodes.filter.position import Origin, Trail
from rtpf_nodes.jumps import Jumps
from rtpf_nodes.wire import Fields

_SILENCE, _GAPS = 2.0, 5  # a sensor is silent after so many seconds, and of its longest recent gaps


class Track:
    """`saved` is its filter's state, or None while that is in the fleet's filter alone.

    `sensors` is as estimates carry it, and `calibrations` has the messages in force. `prior` is the
    `state` and `std` of a reset that no message has followed. `heard` is on the clock by which
    vehicles expire.
    """

    def __init__(self, vehicle: str, start: Snapshot, window: float, off: Iterable[str]) -> None:
        self.vehicle, self.estimate_topic = vehicle, topics.of(vehicle, "estimate")
        self.saved: Snapshot | None = start
        self.history, self.jumps = History(window, start), Jumps[Entry](window)
        self.off, self.heard = set(off), math.nan
        self.sensors: dict[str, Fields] = {}
        self.calibrations: dict[str, Fields] = {}
        self.prior: list[Any] = []
        self.resets = self.filter_resets = self.health = 0
        self.origin: Origin | None = None
        self.trail: Trail = []
        self.rhythms: dict[str, tuple[float, float]] = {}
        """By sensor or input, when it was last heard and its longest recent gap."""

    def count_resets(self, estimate: Estimate) -> None:
        """The filter's own count may fall, when a late reading shows that there was no need."""
        self.resets += abs(estimate.resets - self.filter_resets)
        self.filter_resets = estimate.resets

    def hear(self, sensor: str, t: float) -> None:
        last, gap = self.rhythms.get(sensor, (t, 0.0))
        if t >= last:
            self.rhythms[sensor] = t, max(0.98 * gap, t - last)

    def silent(self, t: float, speaker: str) -> list[str]:
        """The sensors and inputs that have dropped out."""
        return [
            name
            for name, (last, gap) in self.rhythms.items()
            if t - last > _SILENCE + self.history.window
            and 0 < _GAPS * gap < t - last
            and name != speaker
            and name not in self.off
        ]

    def state(self, pf: ParticleFilter, whole: bool) -> Fields:
        """As plain data. Unless `whole`, it leaves out the messages that have been kept."""
        assert self.saved
        state = {
            "filter": pf.state(self.saved),
            "jumps": self.jumps.state(),
            "latest": self.history.latest,
            "off": sorted(self.off),
            "sensors": dict(self.sensors),
            "calibrations": dict(self.calibrations),
            "rhythms": dict(self.rhythms),
            "prior": self.prior,
            "resets": [self.resets, self.filter_resets],
            "origin": self.origin,
            "trail": list(self.trail),
        }
        if whole:
            anchor = self.history.keep_one_anchor()
            state["history"], state["anchor"] = self.history.state(), anchor and pf.state(anchor)
            state["held"] = [[e.topic, e.fields, e.t, e.off] for _, e in self.jumps.held]
        return state

    @classmethod
    def load(cls, vehicle: str, state: Fields, pf: ParticleFilter, window: float) -> "Track":
        """Raises `ValueError`, `LookupError` or `TypeError` if the state is not fit."""
        track = cls(vehicle, saved := pf.load(state["filter"]), window, state["off"])
        track.jumps.restore(state["jumps"])
        track.sensors, track.calibrations = dict(state["sensors"]), dict(state["calibrations"])
        track.rhythms = {name: (t, gap) for name, (t, gap) in state["rhythms"].items()}
        track.resets, track.filter_resets = map(int, state["resets"])
        track.prior = list(state["prior"])
        if origin := state.get("origin"):
            track.origin, track.trail = (float(origin[0]), float(origin[1])), list(state["trail"])
        anchor = pf.load(state["anchor"]) if state.get("anchor") else saved
        track.history = History(window, anchor, float(state["latest"]))
        if "history" in state:
            track.history.restore(state["history"])
            track.jumps.held = [(each[2], Entry(*each)) for each in state["held"]]
        return track
