"""Fusing late messages at their own time.

A second filter goes back to before them and runs the history again, in pieces and while no
message waits. When it has caught up, its state becomes the vehicle's.
"""

from collections.abc import Callable

from rtpf import Estimate, ModelError, ParticleFilter, Refused
from rtpf_nodes import messages
from rtpf_nodes.filter.answers import Answers
from rtpf_nodes.filter.fleet import Fleet
from rtpf_nodes.filter.history import Entry, History
from rtpf_nodes.filter.steps import Pace, Work, fuse
from rtpf_nodes.filter.track import Track
from rtpf_nodes.wire import Fields

_PIECE = 1024  # particles, which is what a punctual message may have to wait for


class Mender:
    """`build` makes a filter like the fleet's, with a given clock."""

    def __init__(
        self,
        build: Callable[[Callable[[], float]], ParticleFilter],
        clock: Callable[[], float],
        fleet: Fleet,
        answers: Answers,
    ) -> None:
        self._build, self._clock, self._fleet, self._answers = build, clock, fleet, answers
        self._pf: ParticleFilter | None = None
        self._paused = 0.0
        self.waiting: dict[Track, None] = {}
        """The tracks with late entries that no pass has taken in, in their turns."""
        self.track: Track | None = None
        """Whose pass is under way."""
        self._verdicts: dict[Entry, Fields | None] = {}
        self._estimate: Estimate | None = None

    @property
    def pf(self) -> ParticleFilter:
        """Its deadlines stand still while it gives way."""
        if self._pf is None:
            self._pf = self._build(lambda: self._clock() - self._paused)
        return self._pf

    def defer(self, track: Track, entry: Entry) -> None:
        if track.history.defer(entry):
            self._verdicts[entry] = None
        else:
            self.waiting[track] = None

    def abandon(self, track: Track, cause: Refused | ModelError) -> None:
        """Refuse the track's late entries. It then needs a new history."""
        self.waiting.pop(track, None)
        if track is self.track:
            self.track = None
        for entry in track.history.unanswered + track.history.late:
            self._answers.refuse(cause, entry.topic, entry.fields)

    def rewind(self) -> None:
        """Begin the next pass."""
        self.track = track = next(iter(self.waiting))
        del self.waiting[track]
        self.pf.restore(track.history.rewind())
        self._calibrate(track)
        self._verdicts = dict.fromkeys(track.history.unanswered)
        self._estimate = None

    def step(self, pace: Pace) -> Work:
        """Run the pass's next entry. It must be dropped if the pass is abandoned meanwhile."""
        track, pf = self.track, self.pf
        assert track
        history = track.history
        entry = history.entries[place := history.cursor or 0]
        work = fuse(pf, entry, pace, _PIECE)
        try:
            while True:
                next(work)
                paused = self._clock()
                yield
                self._paused += self._clock() - paused
        except StopIteration as end:
            self._estimate = end.value.estimate
            if entry in self._verdicts:
                self._verdicts[entry] = self._answers.verdict(track, entry, end.value)
                if end.value.update:
                    self._answers.innovation(track, entry, pf)
        except (Refused, ModelError) as error:
            if entry in self._verdicts:
                history.unanswered.remove(entry)
                del self._verdicts[entry]
                self._answers.refuse(error, entry.topic, entry.fields)
        history.cursor = place = place + 1
        if place < len(history.entries):
            history.entries[place].anchor = pf.snapshot() if history.due(entry.t) else None
        else:
            self._hand_over(track, history, pace.strained)

    def _hand_over(self, track: Track, history: History, strained: bool) -> None:
        estimate = self._estimate
        try:
            if not estimate or estimate.t < history.latest:
                estimate = self.pf.predict(history.latest)
        except (Refused, ModelError) as error:
            self.abandon(track, error)
            track.history = History(history.window, self._fleet.snapshot(track), history.latest)
            return
        self._calibrate(track)
        for sensor in track.off:
            self.pf.dismiss(sensor)
        self._fleet.adopt(track, snapshot := self.pf.snapshot())
        answered, history.unanswered = history.unanswered, []
        history.cursor = self.track = None
        history.moor(snapshot)
        for entry in answered:
            verdict = {**(self._verdicts[entry] or {}), "late": True}
            self._answers.estimate(track, entry, estimate, verdict, strained)
        self._answers.tally.counts["mended"] += len(answered)

    def _calibrate(self, track: Track) -> None:
        for sensor, fields in track.calibrations.items():
            self.pf.calibrate(sensor, messages.to_calibration(fields))
