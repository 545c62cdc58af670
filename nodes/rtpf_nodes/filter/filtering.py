"""Messages in, estimates out. The node, `rtpf run` and a replay all go through this.

It never decides anything by a clock. What depends on one is handed in, and is written to the
`journal` if there is one; the same calls then give the same estimates.
"""

import math
import time
from collections.abc import Callable

from rtpf import ModelError, ParticleFilter, Refused
from rtpf.fields import LARGEST, required
from rtpf_nodes import messages, topics
from rtpf_nodes.commands import action_of
from rtpf_nodes.filter.answers import Answers, Outlet
from rtpf_nodes.filter.calibrations import usable
from rtpf_nodes.filter.door import Door
from rtpf_nodes.filter.fleet import Fleet
from rtpf_nodes.filter.history import Entry
from rtpf_nodes.filter.journal import Journal
from rtpf_nodes.filter.mender import Mender
from rtpf_nodes.filter.position import check_frame, frame_at, origin_of
from rtpf_nodes.filter.settings import Settings
from rtpf_nodes.filter.steps import Pace, Work, complete
from rtpf_nodes.filter.track import Track
from rtpf_nodes.filter.tracking import Tracking
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields


class Filtering:
    """`build` makes a filter with a given clock."""

    def __init__(
        self,
        build: Callable[[Callable[[], float]], ParticleFilter],
        settings: Settings,
        outlet: Outlet,
        tally: Tally,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.pf, self.settings, self.tally, self.clock = build(clock), settings, tally, clock
        self.fleet, self.answers = Fleet(self.pf, settings), Answers(outlet, tally, settings, clock)
        self.mender = Mender(build, clock, self.fleet, self.answers)
        self.journal: Journal | None = None
        self._door = Door(self.fleet, self.answers, settings)
        self.tracking = Tracking(self.fleet, self.mender, self.answers, self._door)
        self.admits = self._door.admits

    def warm_up(self) -> None:
        self.pf.warm_up()
        if self.settings.position:
            frame_at(0.0, 0.0)  # for its imports
        if self.settings.reach:
            self.mender.pf.warm_up()

    def take(self, topic: str, fields: Fields, arrived: float, pace: Pace) -> Work:
        """A message that it `admits`. Any fault in it is counted."""
        vehicle, kind, name, local = topics.parse(topic)
        new = vehicle not in self.fleet.tracks
        try:
            if kind == "calibration":
                self._calibrate(self.fleet.track(vehicle), name, fields)
            elif kind == "origin":
                for track in self.fleet.sharing_origin(vehicle, origin := origin_of(fields)):
                    self.tracking.place(track, origin)
            else:
                t = fields.get("t")
                if type(t) is not float or not -LARGEST <= t <= LARGEST:
                    t = required(fields, "t")
                t -= self.settings.delays.get(name, 0.0)
                track = self.fleet.track(vehicle)
                if self.settings.map_origin and track.origin:
                    check_frame(track.origin, self.settings.map_origin)
                entry = Entry(
                    topic, self._door.trimmed(local, fields), t, name in track.off, arrived
                )
                if track.jumps.ordinary(t):
                    yield from self.tracking.enter(track, entry, pace)
                else:
                    yield from self.tracking.follow(track, track.jumps.rule(local, t, entry), pace)
                    if track.jumps.held and track.jumps.held[-1][1] is entry:
                        self.answers.decline(topic, fields, "held", "its stamp awaits witnesses")
        except (Refused, ModelError) as error:
            self.answers.refuse(error, topic, fields)
        self._door.catch_up()
        if new:
            self._drop_if_blank(vehicle)
        if self.journal:
            self.journal.add("take", pace, topic, fields)

    def _drop_if_blank(self, vehicle: str) -> None:
        """Messages that are refused must not use up the fleet's places."""
        track = self.fleet.tracks.get(vehicle)
        placed = vehicle in self.fleet.origins
        if track and not (track.history.entries or track.calibrations or placed):
            self.tracking.remove(track)

    def _calibrate(self, track: Track, sensor: str, fields: Fields) -> None:
        calibration = usable(self.pf.model, self.settings.ready_made, sensor, fields)
        if calibration and self.fleet.change(track).calibrate(sensor, calibration):
            track.calibrations[sensor] = messages.from_calibration(calibration, 0.0)
            self.tally.counts["calibrations"] += 1

    def obey(self, topic: str, fields: Fields) -> None:
        """Raises `Refused`."""
        action, vehicle = action_of(fields, ("reset", "off", "on")), topics.parse(topic).vehicle
        if action != "reset":
            self.pf.model.sensor(sensor := str(fields.get("sensor")))
        new = vehicle not in self.fleet.tracks
        try:
            for track in [self.fleet.track(vehicle)] if vehicle else self.fleet.tracks.values():
                if action == "reset":
                    self.tracking.reset(track, fields.get("state"), fields.get("std"))
                else:
                    self.tracking.switch(track, sensor, action == "on")
        except Refused:
            if new:
                self._drop_if_blank(vehicle)
            raise
        finally:
            if self.journal:
                self.journal.add("obey", None, topic, fields)

    def settle(self, vehicle: str, final: bool, pace: Pace) -> None:
        """Decide on a vehicle's held messages, as no witness has come."""
        track = self.fleet.tracks[vehicle]
        complete(self.tracking.follow(track, track.jumps.settle(final), pace))
        if self.journal:
            self.journal.add("settle", pace, vehicle, final)

    def finish(self) -> None:
        """The stream has ended."""
        for track in list(self.tracking.holding):
            self.settle(track.vehicle, True, Pace(self.settings.deadline))
        self.mend_all()
        if self.journal:
            self.journal.flush()

    def expire_silent(self, now: float) -> None:
        """`now` is on the clock of the tracks' `heard`."""
        for track in list(self.fleet.tracks.values()):
            if math.isnan(track.heard) or track.prior:  # an operator has said that it will come
                track.heard = now
            elif track.vehicle and now - track.heard > self.settings.expire:
                self.expire(track.vehicle)

    def expire(self, vehicle: str) -> None:
        self.tracking.remove(self.fleet.tracks[vehicle])
        self.tally.counts["expired"] += 1
        if self.journal:
            self.journal.add("expire", None, vehicle)

    def prepare(self) -> None:
        """Do now what the next message would otherwise start with."""
        try:
            self.fleet.prepare()
        except ModelError as error:
            self.tally.refuse(error, "between messages")
        if self.journal:
            self.journal.add("prepare", None)

    @property
    def unmended(self) -> bool:
        return bool(self.mender.track or self.mender.waiting)

    def rewind(self) -> None:
        self.mender.rewind()
        if self.journal:
            self.journal.add("rewind", None)

    def mend(self, pace: Pace) -> Work:
        """One step towards fusing what is `unmended`. Other calls may come between its pieces."""
        if not self.mender.track:
            self.rewind()
        track = self.mender.track
        assert track
        history = track.history
        for _ in self.mender.step(pace):
            yield
            if self.mender.track is not track or track.history is not history:
                return
        if self.journal:
            self.journal.add("mend", pace)

    def mend_all(self) -> None:
        while self.unmended:
            complete(self.mend(Pace(self.settings.deadline)))

    def begin_journal(self, node: str, setup: Fields) -> None:
        """Nothing may be `unmended`."""
        if self.journal:
            self.journal.flush()
        self.answers.scene()
        self.journal = Journal(node, self.answers, setup, self.fleet.states())

    def load(self, tracks: Fields) -> None:
        """Go on from states of the `fleet`. Raises `ValueError`."""
        self.fleet.load(tracks)
        self.mender.track, self.mender.waiting = None, {}
        self.tracking.holding = {t: None for t in self.fleet.tracks.values() if t.jumps.held}

    def resume(self, tracks: Fields) -> None:
        """Like `load`, when messages have been missed since."""
        self.load(tracks)
        for track in self.fleet.tracks.values() if self.pf.model.inputs else ():
            self.tracking.suspect(track)
        if origin := self.settings.origin:  # the rig may have been edited
            for track in self.fleet.sharing_origin("", origin):
                self.tracking.place(track, origin)
        self.tally.counts["resumed"] += 1

    def waiting(self) -> int:
        """Messages that have been taken but not answered."""
        tracks = {*self.mender.waiting, self.mender.track}
        late = sum(len(t.history.late) + len(t.history.unanswered) for t in tracks if t)
        return late + sum(len(track.jumps.held) for track in self.tracking.holding)
