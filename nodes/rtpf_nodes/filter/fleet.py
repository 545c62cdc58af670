"""Vehicles that take turns in one particle filter, so that a new one costs no buffers."""

from dataclasses import replace

from rtpf import ParticleFilter, Refused
from rtpf.arrays import Floats
from rtpf.snapshot import Snapshot
from rtpf_nodes.filter.position import Origin
from rtpf_nodes.filter.settings import Settings
from rtpf_nodes.filter.track import Track
from rtpf_nodes.wire import Fields


class Fleet:
    """The track named "" is for topics with no vehicle. It is always there, and is not counted."""

    def __init__(self, pf: ParticleFilter, settings: Settings) -> None:
        self.pf, self._settings, self._blank = pf, settings, pf.snapshot()
        self._current = Track("", self._blank, settings.reach, ())
        self._current.origin = settings.origin
        self.tracks = {"": self._current}
        self.origins: dict[str, Origin] = {}
        """The vehicles' own. They outlast a track, since a log may state one only once."""

    def __len__(self) -> int:
        return len(self.tracks) - 1

    def track(self, vehicle: str) -> Track:
        """It is made on first sight. Raises `Refused`."""
        if track := self.tracks.get(vehicle):
            return track
        self.check_room(vehicle)
        track = Track(vehicle, self._blank, self._settings.reach, self.tracks[""].off)
        track.origin = self.origins.get(vehicle, self.tracks[""].origin)
        self.tracks[vehicle] = track
        return track

    def sharing_origin(self, vehicle: str, origin: Origin) -> list[Track]:
        """The tracks that an origin is for: one with no vehicle is for all that have no other."""
        if not vehicle:
            return [track for name, track in self.tracks.items() if name not in self.origins]
        track = self.track(vehicle)
        self.origins.pop(vehicle, None)
        self.origins[vehicle] = origin
        if len(self.origins) > 2 * self._settings.most:
            del self.origins[next(name for name in self.origins if name not in self.tracks)]
        return [track]

    def check_room(self, vehicle: str) -> None:
        if vehicle not in self.tracks and len(self) >= (most := self._settings.most):
            raise Refused("too_many_vehicles", f"there are {most} already, which is fleet.most")

    def look(self, track: Track) -> ParticleFilter:
        """The filter at the track's state, not to be changed."""
        if track is not self._current:
            self.snapshot(self._current)
            self.pf.restore(self.snapshot(track))
            self._current = track
        return self.pf

    def sample(self, track: Track, most: int) -> dict[str, Floats]:
        """It is in no journal, so it leaves the same track in the filter."""
        current = self._current
        try:
            return self.look(track).sample(most)
        finally:
            self.look(current)

    def change(self, track: Track) -> ParticleFilter:
        if track is not self._current:
            self.look(track)
        track.saved = None
        return self.pf

    def snapshot(self, track: Track) -> Snapshot:
        if track.saved is None:
            track.saved = self.pf.snapshot()
        return track.saved

    def adopt(self, track: Track, snapshot: Snapshot) -> None:
        track.saved = snapshot
        if track is self._current:
            self.pf.restore(snapshot)

    def prepare(self) -> None:
        """Only for a lone vehicle: in a fleet the next message is likely another's."""
        if len(self.tracks) <= 2:
            self.change(self._current).prepare()

    def state(self, track: Track, whole: bool) -> Fields:
        self.snapshot(track)
        return track.state(self.pf, whole) | {"own_origin": track.vehicle in self.origins}

    def states(self) -> Fields:
        return {vehicle: self.state(track, whole=True) for vehicle, track in self.tracks.items()}

    def load(self, states: Fields) -> None:
        """Replace every track. Raises `ValueError`."""
        try:
            tracks = {
                vehicle: Track.load(vehicle, state, self.pf, self._settings.reach)
                for vehicle, state in states.items()
            }
            self.look(tracks[""])
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"the state is damaged ({error!r})") from None
        self.tracks = tracks
        self.origins = {
            name: track.origin
            for name, track in tracks.items()
            if track.origin and states[name].get("own_origin")
        }
        self._blank = replace(self._blank, seed=self.snapshot(tracks[""]).seed)
