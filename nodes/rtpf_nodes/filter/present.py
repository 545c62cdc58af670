"""Estimates at a fixed rate, predicted to the source's present."""

import math

from rtpf import ModelError, Refused
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.track import Track
from rtpf_nodes.silence import Silence

_BASELINE = 0.5  # s over which the source's speed is measured
_STEPS = 16  # of the motion, at most


class SourceClock:
    """Follows a source's time, which may run at any speed, from when its messages arrive.

    It stands still in a long `silence`.
    """

    def __init__(self, t: float, arrived: float) -> None:
        self._mark, self.silence = (t, arrived), Silence(arrived)
        self._speed, self._latest, self._shown = 1.0, t, t

    def hear(self, t: float, arrived: float) -> None:
        if t <= self._latest:
            return
        marked, when = self._mark
        if self.silence.is_long(arrived) and self.silence.gap:
            self._mark = t, arrived
        elif arrived - when >= _BASELINE:
            self._speed, self._mark = (t - marked) / (arrived - when), (t, arrived)
        self._latest = t
        self.silence.hear(arrived)

    def read(self, now: float) -> float:
        """It never falls."""
        if not self.silence.is_long(now):
            self._shown = max(self._shown, self._latest + self._speed * (now - self.silence.heard))
        return max(self._shown, self._latest)


class Present:
    def __init__(self, filtering: Filtering, rate: float) -> None:
        self._filtering, self._period = filtering, 1 / rate
        self._delay = max(filtering.settings.delays.values(), default=0.0)
        self._clocks: dict[Track, tuple[int, SourceClock]] = {}
        self._due = -math.inf

    def hear(self, track: Track, stamp: object, arrived: float) -> None:
        """After a message of the track's has been taken."""
        latest = track.history.latest
        if not math.isfinite(latest):
            return
        # A reading with a stated delay shows that the source is further on than the filter.
        ahead = isinstance(stamp, int | float) and latest < stamp <= latest + self._delay + 1e-9
        t = float(stamp) if ahead else latest  # type: ignore[arg-type]
        resets, clock = self._clocks.get(track, (None, None))
        if clock and resets == track.resets:
            clock.hear(t, arrived)
        else:
            self._clocks[track] = track.resets, SourceClock(t, arrived)

    def publish(self, now: float) -> float:
        """Returns when it is next due. A tick that has been missed is left out."""
        filtering = self._filtering
        for track, (_, clock) in list(self._clocks.items()):
            if filtering.fleet.tracks.get(track.vehicle) is not track:
                del self._clocks[track]
            elif math.isfinite(track.history.latest):
                track.health = max(track.health, int(clock.silence.is_long(now)))
                self._publish(track, max(clock.read(now), track.history.latest))
        self._due += self._period
        if self._due <= now:
            self._due = now + self._period
        return self._due

    def _publish(self, track: Track, t: float) -> None:
        filtering = self._filtering
        step = max((t - track.history.latest) / _STEPS, track.jumps.gap) or None
        try:
            filtering.answers.if_wanted(
                track, "present", lambda: filtering.fleet.look(track).forecast(t, step)
            )
        except (Refused, ModelError) as error:
            filtering.tally.refuse(error, "the present")
