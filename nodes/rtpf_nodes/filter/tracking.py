"""What happens to a track: punctual and late entries, resets, and its end."""

import math
from typing import Any

from rtpf import ModelError, Refused
from rtpf_nodes import topics
from rtpf_nodes.filter.answers import Answers
from rtpf_nodes.filter.door import Door
from rtpf_nodes.filter.fleet import Fleet
from rtpf_nodes.filter.history import Entry, History
from rtpf_nodes.filter.mender import Mender
from rtpf_nodes.filter.position import Origin, same
from rtpf_nodes.filter.steps import Pace, Work, fuse
from rtpf_nodes.filter.track import Track
from rtpf_nodes.jumps import Ruling


class Tracking:
    """`holding` has the tracks that await witnesses."""

    def __init__(self, fleet: Fleet, mender: Mender, answers: Answers, door: Door) -> None:
        self._fleet, self._mender, self._answers, self._door = fleet, mender, answers, door
        self._tally = answers.tally
        self.holding: dict[Track, None] = {}

    def follow(self, track: Track, ruling: Ruling[Entry], pace: Pace) -> Work:
        for entry, error in ruling.refused:
            self._answers.refuse(error, entry.topic, entry.fields)
        if ruling.restart:
            self._restart(track, f"time has gone back to {ruling.taken[0].t}")
        for entry in ruling.taken:
            yield from self.enter(track, entry, pace)
        if track.jumps.held:
            self.holding[track] = None
        else:
            self.holding.pop(track, None)

    def enter(self, track: Track, entry: Entry, pace: Pace) -> Work:
        history, answers = track.history, self._answers
        try:
            if entry.t < history.latest:
                history.check(entry)
                self._mender.defer(track, entry)
                track.jumps.note(topics.parse(entry.topic).local, entry.t)
                return
            step = yield from fuse(pf := self._fleet.change(track), entry, pace)
        except (Refused, ModelError) as error:
            if isinstance(error, Refused) and error.reason == "gap":  # too long for the model
                self._restart(track, error)
                yield from self.enter(track, entry, pace)
            else:
                answers.refuse(error, entry.topic, entry.fields)
            return
        try:
            verdict = answers.verdict(track, entry, step)
            answers.estimate(track, entry, step.estimate, verdict, pace.strained)
            if step.update:
                answers.innovation(track, entry, pf)
            answers.outlook(track, pf, step.estimate)
        except (Refused, ModelError) as error:
            self._tally.refuse(error, f"after {entry.topic}")
        track.jumps.note(topics.parse(entry.topic).local, entry.t)
        if track.prior:
            track.prior = []
        if history.append(entry):
            history.moor(self._fleet.snapshot(track))

    def _restart(self, track: Track, cause: object) -> None:
        if not self._tally.counts["time_restarts"]:
            self._tally.warn(f"{track.vehicle or 'the filter'} starts again: {cause}")
        self._tally.counts["time_restarts"] += 1
        self._fleet.change(track).reset(*track.prior, time=True)
        self._begin_history(track, -math.inf)
        self._door.forget(track.vehicle)
        track.rhythms.clear()
        track.trail.clear()

    def place(self, track: Track, origin: Origin) -> None:
        """What is known in one frame says nothing in another, so a new origin is a new start."""
        if track.origin and not same(track.origin, origin):
            begun = math.isfinite(track.history.latest)
            if begun or not track.vehicle:
                self._note_move(track, track.origin, origin)
            if begun:
                self._restart(track, "its origin has changed")
        track.origin = origin

    def _note_move(self, track: Track, *origins: Origin) -> None:
        self._tally.counts["origin_changes"] += 1
        if self._tally.counts["origin_changes"].bit_count() == 1:
            old, new = ("{:.7f}°, {:.7f}°".format(*map(math.degrees, each)) for each in origins)
            self._tally.warn(f"{topics.of(track.vehicle, 'origin')} has moved from {old} to {new}")

    def _begin_history(self, track: Track, floor: float) -> None:
        self._mender.abandon(track, Refused("late", "it is from before a reset"))
        track.history = History(track.history.window, self._fleet.snapshot(track), floor)

    def reset(self, track: Track, state: Any, std: Any) -> None:
        """Raises `Refused`."""
        self._fleet.change(track).reset(state, std)
        track.prior = [state, std]
        self._begin_history(track, track.history.latest)

    def switch(self, track: Track, sensor: str, on: bool) -> None:
        track.rhythms.pop(sensor, None)
        if on:
            track.off.discard(sensor)
        else:
            track.off.add(sensor)
            self._fleet.change(track).dismiss(sensor)

    def suspect(self, track: Track) -> None:
        self._fleet.change(track).suspect()
        self._begin_history(track, track.history.latest)

    def remove(self, track: Track) -> None:
        self._mender.abandon(track, gone := Refused("expired", "the vehicle has fallen silent"))
        for _, entry in track.jumps.held:
            self._answers.refuse(gone, entry.topic, entry.fields)
        self.holding.pop(track, None)
        self._door.forget(track.vehicle)
        del self._fleet.tracks[track.vehicle]
