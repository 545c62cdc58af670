"""What the filter sends for a live page, while one is open."""

import time

from rtpf import ModelError
from rtpf_nodes import topics
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.track import Track
from rtpf_nodes.transport import ONLOOKER, Publisher

_PARTICLES = 500
_PAUSE = 0.2  # s between clouds, for all vehicles together
_SHARE = 0.01  # of the node's time, at most


class Showing:
    """A cloud goes only to those who name its topic, since a recorder takes every topic."""

    def __init__(self, filtering: Filtering, publisher: Publisher) -> None:
        self._filtering, self._publisher = filtering, publisher
        self.onlookers: dict[str, int] = {}
        self._shown: dict[str, float] = {}  # the stamp of each wanted cloud, the longest due first
        self._due = 0.0

    def greet(self) -> None:
        """The subscriptions may have changed."""
        before, self.onlookers = self.onlookers, self._publisher.arrivals(ONLOOKER)
        if self.onlookers.items() - before.items():
            self._filtering.answers.scene()
        named = [each for each in self._publisher.prefixes if each.endswith(b"cloud")]
        wanted = [topics.parse(each.decode(errors="replace")) for each in named]
        vehicles = {each.vehicle for each in wanted if each.local == "cloud"}
        if vehicles != self._shown.keys() or self.onlookers != before:
            self._shown = dict.fromkeys(vehicles, float("-inf"))

    def consider(self, now: float) -> None:
        """Call it when no message waits."""
        if now < self._due:
            return
        for vehicle, stamp in self._shown.items():
            track = self._filtering.fleet.tracks.get(vehicle)
            if track and track.history.latest != stamp:
                del self._shown[vehicle]
                self._shown[vehicle] = track.history.latest
                self._send(track)
                self._due = now + max(_PAUSE, (time.perf_counter() - now) / _SHARE)
                return

    def _send(self, track: Track) -> None:
        filtering, t = self._filtering, track.history.latest
        try:
            sample = filtering.fleet.sample(track, _PARTICLES)
        except ModelError:  # the next step will meet it too, and count it
            return
        cloud = {"t": t, "state": {name: values.tolist() for name, values in sample.items()}}
        position = filtering.settings.position
        if position and (place := position.of(sample, t, track.trail)):
            cloud["position"] = {name: values.tolist() for name, values in place.items()}
        self._publisher.send(topics.of(track.vehicle, "cloud"), cloud)
