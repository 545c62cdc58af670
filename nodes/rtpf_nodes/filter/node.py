"""The filter on sockets. Here the clock decides: deadlines, what waits, and what expires."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable

from rtpf import ModelError, Refused
from rtpf_nodes import topics
from rtpf_nodes.consumer import Consumer, Feed
from rtpf_nodes.filter.checkpoint import Checkpoint
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.merging import thin
from rtpf_nodes.filter.present import Present
from rtpf_nodes.filter.showing import Showing
from rtpf_nodes.filter.steps import Pace, Work, complete
from rtpf_nodes.inbox import Waiting
from rtpf_nodes.node import TURN
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Fields

_MOST_KEPT_BACK = 0.3  # of a deadline, for turning an estimate into a message
# A deadline shrinks to no less than this share and so many seconds: a cloud of a few dozen
# particles loses the track, which shedding a reading does not.
_LEAST_SHARE, _LEAST_SECONDS = 0.25, 0.0005
_MENDING_WAIT = 0.1  # s that late readings wait for idle time
_CATCHING_UP = 3  # steps of mending for each message, after that
_MENDING_TURN = 0.01  # s of it for each message, under overload
_TIGHT = 1.0  # s for which a message that came near its deadline is remembered
_WITNESS_WAIT = 1.0  # s


class FilterNode(Consumer):
    """`setup` is for the journal. `rate` (Hz) is that of the `present` topic."""

    def __init__(
        self,
        name: str,
        filtering: Filtering,
        publisher: Publisher,
        feed: Feed,
        *,
        setup: Fields,
        max_age: float,
        rate: float | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        super().__init__(name, publisher, filtering.tally, feed, max_age)
        self.filtering, self._setup, self._checkpoint = filtering, setup, checkpoint
        self._present = Present(filtering, rate) if rate else None
        self._showing = Showing(filtering, publisher)
        self._mending: Work | None = None
        self._mended, self._tight_until = math.inf, -math.inf
        self._recorders: set[str] = set()
        self.due = 0.0 if rate else math.inf

    def topics(self) -> Iterable[str]:
        """Also the longer prefixes, by which a source knows that a filter listens."""
        prefixes = topics.prefixes(self.filtering.settings.vehicles)
        return [*prefixes, "meas/", "input/"] if prefixes == [""] else prefixes

    def admits(self, topic: str, fields: Fields) -> bool:
        return self.filtering.admits(topic, fields)

    def refuse(self, error: Refused | ModelError, topic: str, fields: Fields) -> None:
        self.filtering.answers.refuse(error, topic, fields)

    def thin(self, overdue: list[Waiting], is_newest: Callable[[Waiting], bool]) -> list[Waiting]:
        return thin(self.filtering.pf.model, overdue, is_newest, self.tally.counts)

    def obey(self, topic: str, fields: Fields) -> None:
        self.filtering.obey(topic, fields)
        if self._checkpoint:  # what is acknowledged must outlast a crash
            self._checkpoint.try_to_save()

    async def take(self, topic: str, fields: Fields, arrived: float) -> None:
        filtering, alone = self.filtering, len(self.filtering.fleet.tracks) == 1
        pace = self._pace(now := time.perf_counter(), now - arrived)
        for _ in filtering.take(topic, fields, arrived, pace):
            if time.perf_counter() > now + TURN:
                await self.turns.take()

        vehicle, kind, _, _ = topics.parse(topic)
        if deadline := filtering.settings.deadline:  # a burst must share one that it comes near
            if time.perf_counter() - arrived > _LEAST_SHARE * deadline:
                self._tight_until = arrived + _TIGHT
            self.pressed = arrived < self._tight_until
        if kind not in ("calibration", "origin"):
            self.silence.hear(arrived)
            if track := filtering.fleet.tracks.get(vehicle):
                track.heard = arrived
                if self._present:
                    self._present.hear(track, fields.get("t"), arrived)
        if not self.inbox.count:
            filtering.prepare()
        if self._checkpoint:
            self._checkpoint.unsaved = True
        if alone and len(filtering.fleet):
            self.report()  # so that a calibrator widens its subscriptions
        if filtering.unmended:
            await self._keep_up(now)

    def _pace(self, now: float, waited: float) -> Pace:
        """What is left of the deadline is shared with the messages that wait."""
        deadline = self.filtering.settings.deadline
        if deadline is not None:
            deadline -= min(self.filtering.answers.publishing, _MOST_KEPT_BACK * deadline)
            least = min(max(_LEAST_SHARE * deadline, _LEAST_SECONDS), deadline)
            share = (deadline - waited) / (1 + self.inbox.count)
            deadline = max(share, least if self.inbox.count or waited > least else 0.0, 0.0)
        return Pace(deadline, now, now < self.inbox.overloaded_until)

    async def _keep_up(self, now: float) -> None:
        """A node that is never idle must mend all the same, and a lossless one does so first."""
        self._mended = min(self._mended, now)
        if not (self.lossless or now > self._mended + _MENDING_WAIT):
            return
        # Under overload a turn costs only readings that would be shed, and shortens the history.
        steps = math.inf if self.lossless else _CATCHING_UP
        until = now + _MENDING_TURN * (now < self.inbox.overloaded_until)
        while self.filtering.unmended and (steps > 0 or time.perf_counter() < until):
            steps -= not self._mend()
            await self.turns.take()

    def _mend(self) -> bool:
        """Draw one piece. Returns whether its step goes on."""
        if self._mending is None:
            pace = self._pace(time.perf_counter(), 0.0)
            pace.began, self._mending = None, self.filtering.mend(pace)
        for _ in self._mending:
            return True
        self._mending = None
        if not self.filtering.unmended:
            self._mended = math.inf
        return False

    def _mend_all(self) -> None:
        if self._mending:
            complete(self._mending)
        self._mending, self._mended = None, math.inf
        self.filtering.mend_all()

    def idle(self) -> bool:
        filtering = self.filtering
        if self._mending or filtering.unmended:
            self._mend()
            return True
        if filtering.journal:
            filtering.journal.flush()
        return bool(self._checkpoint and self._checkpoint.advance())

    def tick(self, now: float) -> None:
        assert self._present
        self.due = self._present.publish(now)

    def chores(self, now: float) -> None:
        filtering, settings = self.filtering, self.filtering.settings
        for track in list(filtering.tracking.holding):
            if now - track.heard > _WITNESS_WAIT and self.silence.is_long(now):
                filtering.settle(track.vehicle, False, Pace(settings.deadline))
        if len(filtering.fleet):
            filtering.expire_silent(now)
        if not (self.inbox.count or self.subscriber.readable()):
            self._showing.consider(time.perf_counter())
        if checkpoint := self._checkpoint:
            checkpoint.consider(now)
            while self.inbox.count and checkpoint.advance() and time.perf_counter() < now + TURN:
                pass

    def greet(self) -> None:
        self._showing.greet()
        recorders = self.publisher.marks("journal")
        if recorders - self._recorders:
            self._mend_all()
            self.filtering.begin_journal(self.name, self._setup)
        elif not recorders:
            self.filtering.journal = self.filtering.answers.checksum = None
        self._recorders = recorders

    def finish(self) -> None:
        self._mend_all()
        self.filtering.finish()

    async def work(self) -> None:
        try:
            await super().work()
        except asyncio.CancelledError:
            if self.filtering.journal:
                self.filtering.journal.flush()
            if self._checkpoint:
                self._checkpoint.save()
            raise

    def summary(self) -> Fields:
        self.tally.note_unfused(self.filtering.pf.unfused)
        return super().summary()

    def status(self) -> Fields:
        filtering, self.t = self.filtering, self.filtering.answers.t
        self.tally.note_unfused(filtering.pf.unfused)
        status, tracks = super().status(), filtering.fleet.tracks.values()
        status["waiting"] += filtering.waiting()
        status["health"] = int(max(status["stale"], *(track.health for track in tracks)))
        if self._showing.onlookers:
            status["roster"] = {track.vehicle: track.health for track in tracks if track.vehicle}
        return status | {"vehicles": len(filtering.fleet)}
