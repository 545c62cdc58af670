"""A log through the filter and the calibrators, with no sockets."""

import contextlib
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable

from rtpf import Refused
from rtpf_nodes import topics
from rtpf_nodes.calibrator.fleet import Calibrators
from rtpf_nodes.commands import Acknowledgements
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.steps import Pace, complete
from rtpf_nodes.filter.track import Track
from rtpf_nodes.logs import Line
from rtpf_nodes.results import KINDS, Results
from rtpf_nodes.wire import Fields

Record = Callable[[str, Fields], object]


class Collector:
    """Stands in for the filter's publisher. `innovations` keeps those that are `needed`."""

    def __init__(
        self,
        results: Results,
        record: Record | None = None,
        needed: Callable[[str], bool] = lambda topic: False,
    ) -> None:
        self._results, self._record, self._needed = results, record, needed
        self._sent: Counter[str] = Counter()
        self.innovations = deque[tuple[str, Fields]]()

    def wanted(self, topic: str) -> bool:
        return bool(self._record) or self._needed(topic)

    def send(self, topic: str, fields: Fields) -> None:
        fields["seq"] = self._sent[topic]
        self._sent[topic] += 1
        if self._needed(topic):
            self.innovations.append((topic, fields))
        self.keep(topic, fields)

    def keep(self, topic: str, fields: Fields) -> None:
        if topics.parse(topic).kind in KINDS:
            self._results.take(topic, fields)
        if self._record:
            # What cannot be recorded cannot be read as a message either, and is counted as that.
            with contextlib.suppress(Refused):
                self._record(topic, fields)


class Offline:
    """Each calibration reaches the filter, and each late reading is fused, before the next
    message. So a seed fixes the result, unless there is a deadline."""

    def __init__(
        self, filtering: Filtering | None, calibrators: Calibrators, collector: Collector
    ) -> None:
        self._filtering, self._calibrators, self._collector = filtering, calibrators, collector
        self._place, self._now, self._looked = "", 0.0, 0.0
        self._commands = Acknowledgements()

    def run(self, lines: Iterable[Line], source: str) -> None:
        calibrators, filtering = self._calibrators, self._filtering
        self._pass_on(calibrators.all())  # they may have been resumed
        for number, topic, fields in lines:
            self._place = f"{source} line {number}"
            self._collector.keep(topic, fields)
            if filtering:
                self._filter(filtering, topic, fields)
            self._calibrate(topic, fields)
        if filtering:
            filtering.finish()
        self._calibrate_by_innovations()
        calibrators.settle()
        for topic in calibrators.all():
            self._collector.keep(topic, calibrators.fields(topic))

    def _filter(self, filtering: Filtering, topic: str, fields: Fields) -> None:
        filtering.answers.place, (vehicle, kind, name, _) = self._place, topics.parse(topic)
        try:
            if kind == "command" and name != "calibrator":
                self._commands.carry_out(filtering.obey, filtering.tally, topic, fields)
            elif filtering.admits(topic, fields):
                tracks, pace = filtering.fleet.tracks, Pace(filtering.settings.deadline)
                before = tracks[vehicle].jumps.latest if vehicle in tracks else math.nan
                complete(filtering.take(topic, fields, filtering.clock(), pace))
                filtering.mend_all()
                if vehicle and kind in topics.FEEDS and (track := tracks.get(vehicle)):
                    self._age(filtering, track, track.jumps.latest - before)
        except Refused as error:
            filtering.answers.refuse(error, topic, fields)

    def _age(self, filtering: Filtering, track: Track, step: float) -> None:
        """Vehicles may have clocks of their own, so the time for expiry is a sum of steps."""
        step = min(step, filtering.settings.expire / 10)  # one vehicle's gap is not the others'
        if track.heard + step > self._now:
            self._now = track.heard + step
        track.heard = self._now
        if self._now >= self._looked + filtering.settings.expire / 10:
            self._looked = self._now
            filtering.expire_silent(self._now)

    def _calibrate(self, topic: str, fields: Fields) -> None:
        self._calibrate_by_innovations()
        if topics.parse(topic)[1:3] == ("command", "calibrator"):
            self._attempt(self._command_calibrators, topic, fields)
        elif self._calibrators.wants(topic):
            self._attempt(self._calibrators.take, topic, fields)

    def _command_calibrators(self, topic: str, fields: Fields) -> list[str]:
        calibrators = self._calibrators
        return self._commands.carry_out(calibrators.obey, calibrators.tally, topic, fields) or []

    def _calibrate_by_innovations(self) -> None:
        while self._collector.innovations:
            self._attempt(self._calibrators.take, *self._collector.innovations.popleft())

    def _attempt(self, act: Callable[[str, Fields], list[str]], topic: str, fields: Fields) -> None:
        try:
            self._pass_on(act(topic, fields))
        except Refused as error:
            self._calibrators.tally.refuse(error, self._place)

    def _pass_on(self, changed: Iterable[str]) -> None:
        for topic in changed:
            self._collector.keep(topic, fields := self._calibrators.fields(topic))
            if filtering := self._filtering:
                complete(filtering.take(topic, fields, 0.0, Pace(None)))
