"""What the filter says and counts about each message."""

import zlib
from collections.abc import Callable
from typing import Protocol

from rtpf import Estimate, ModelError, ParticleFilter, Refused
from rtpf_nodes import messages, topics
from rtpf_nodes.errors import printable
from rtpf_nodes.filter.history import Entry
from rtpf_nodes.filter.settings import Settings
from rtpf_nodes.filter.steps import Step
from rtpf_nodes.filter.track import Track
from rtpf_nodes.tally import Tally, reason_of
from rtpf_nodes.wire import Fields

_WARNINGS = {  # by the cause of a rejection that the rig's author can mend
    "empty": "has none of the sensor's channels",
    "unmapped": "is not used: its map may not reach",
}


class Outlet(Protocol):
    def wanted(self, topic: str) -> bool: ...

    def send(self, topic: str, fields: Fields) -> object: ...


class Answers:
    """`place` is where the messages come from, for warnings. `t` is the last estimate's stamp.

    `checksum`, unless None, runs over the estimates, for a replay to compare. `publishing`
    is about the longest (s) that it has lately taken to turn a finished update into a message.
    """

    def __init__(
        self, outlet: Outlet, tally: Tally, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self.outlet, self.tally, self._settings, self._clock = outlet, tally, settings, clock
        self.place, self.t = "", 0.0
        self.checksum: int | None = None
        self.publishing = self._began = 0.0

    def verdict(self, track: Track, entry: Entry, step: Step) -> Fields:
        """What became of an entry that a filter has just taken. It goes on the sensor's record."""
        self._began = self._clock()
        (estimate, update), (_, kind, name, _) = step, topics.parse(entry.topic)
        verdict: Fields = {"source": entry.topic, "source_seq": _seq(entry.fields)}
        if kind == "input":
            return verdict
        rejected, before = "disabled" if entry.off else estimate.rejected, track.sensors.get(name)
        rejections = (before["rejections"] if before else 0) + (rejected in ("gated", "impossible"))
        record = {"t": entry.t, "fused": not rejected, "rejections": rejections}
        if update and (surprise := update.surprise()):
            record["innovation"], record["std"], record["ratio"] = surprise
        if update and (left_out := update.left_out):
            record["left_out"] = left_out
        if (
            (landmarks := self._settings.landmarks)
            and not rejected
            and landmarks[0] in entry.fields
        ):
            record["landmark"] = [entry.fields.get(each) for each in landmarks]
        track.sensors[name] = record
        if rejected:
            verdict["rejected"] = rejected
        else:
            verdict["log_likelihood"] = estimate.log_likelihood
        return verdict

    def estimate(
        self, track: Track, entry: Entry, estimate: Estimate, verdict: Fields, strained: bool
    ) -> None:
        if estimate.resets != track.filter_resets:
            track.count_resets(estimate)
        _, kind, name, local = topics.parse(entry.topic)
        message = messages.from_estimate(estimate)
        message |= verdict
        message["resets"], message["sensors"] = track.resets, track.sensors.copy()
        if silent := track.silent(estimate.t, name):
            message["silent"] = silent
        if strained or silent or verdict.get("rejected") == "unmapped":
            message["health"] = max(message["health"], 1)
        if position := self._settings.position:
            if local in position.topics and entry.t == estimate.t:
                position.follow(track.trail, entry.t, entry.fields)
            position.locate(message, track.origin, track.trail)
        deadline = self._settings.deadline
        message["elapsed"] = elapsed = self._clock() - entry.arrived
        message["overran"] = deadline is not None and elapsed > deadline and "late" not in verdict
        self.outlet.send(track.estimate_topic, message)

        if kind == "meas" and "late" not in verdict:
            taken = min(entry.arrived + elapsed - self._began, 2 * self.publishing + 1e-5)
            self.publishing = max(0.99 * self.publishing, taken)  # a stall at most doubles it
        counts = self.tally.counts
        counts[outcome := "inputs" if kind == "input" else verdict.get("rejected", "fused")] += 1
        if outcome in _WARNINGS and counts[outcome] == 1:
            self.tally.warn(f"{entry.topic} at t = {entry.t} {_WARNINGS[outcome]}")
        counts["overran"] += message["overran"]
        self.t, track.health = estimate.t, message["health"]
        if kind == "meas" or name not in self._settings.sporadic:
            track.hear(name, entry.t)
        if self.checksum is not None:
            numbers = estimate.mean.tobytes() + estimate.cov.tobytes()
            self.checksum = zlib.crc32(numbers, self.checksum)

    def innovation(self, track: Track, entry: Entry, pf: ParticleFilter) -> None:
        topic = topics.of(track.vehicle, f"innovation/{topics.parse(entry.topic).name}")
        if self.outlet.wanted(topic) and (innovation := pf.innovation()):
            self.outlet.send(topic, messages.from_innovation(innovation) | {"resets": track.resets})

    def outlook(self, track: Track, pf: ParticleFilter, estimate: Estimate) -> None:
        lag, horizon = self._settings.lag, self._settings.horizon
        if lag and estimate.stop != "predict":
            self.if_wanted(track, "smoothed", pf.smoothed)
        if horizon:
            self.if_wanted(track, "forecast", lambda: pf.forecast(estimate.t + horizon))

    def if_wanted(self, track: Track, kind: str, make: Callable[[], Estimate | None]) -> None:
        topic = topics.of(track.vehicle, kind)
        if self.outlet.wanted(topic) and (estimate := make()):
            health = {"health": max(int(estimate.health), track.health), "resets": track.resets}
            message = messages.from_estimate(estimate) | health
            if position := self._settings.position:
                position.locate(message, track.origin, track.trail)
            self.outlet.send(topic, message)

    def scene(self) -> None:
        self.outlet.send("scene", {"t": self.t, **self._settings.scene})

    def refuse(self, error: Refused | ModelError, topic: str, fields: Fields) -> None:
        self.tally.refuse(error, self.place or topic)
        if topics.parse(topic).kind in topics.FEEDS:
            self.tally.counts["refused"] += 1
            self.decline(topic, fields, reason_of(error), str(error))

    def decline(self, source: str, fields: Fields, reason: str, detail: str) -> None:
        """Tell a source in lock-step that it need not wait for an estimate."""
        if self.outlet.wanted(topic := topics.of(topics.parse(source).vehicle, "refusal")):
            cause = {"reason": reason, "detail": printable(detail[:500])}
            answer = {"t": self.t, "source": source, "source_seq": _seq(fields)}
            self.outlet.send(topic, answer | cause)


def _seq(fields: Fields) -> int | None:
    return seq if type(seq := fields.get("seq")) is int else None
