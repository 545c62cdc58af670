"""MAVLink, from a link or a ground station's .tlog. Nothing is ever sent."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.mavlink_clock import NEAR, BootClock
from rtpf_nodes.sources.mavlink_frames import Frame, Framer
from rtpf_nodes.sources.records import Record
from rtpf_nodes.tally import Tally

_CHUNK, _TLOG_STAMP = 1 << 16, 8  # bytes
_SPARSEST = 4096  # bytes for each good frame, at the start of a .tlog
_NO_AUTOPILOT, _GROUND_STATION = 8, 255  # a MAV_AUTOPILOT, and the customary system id
_NO_VEHICLES = {5, 6, 18, 26, 27, 30}  # of MAV_TYPE: trackers, gimbals, cameras and such
_UNIX = 1e9  # s; a later stamp is a date
_WRAP = 2**32 / 1e6  # s, after which 32 bits of microseconds start again
_REORDERED = 8  # a number so little behind is of a late frame, and not of 250 lost ones
_IDLE = 5  # heartbeats
_MOST_SAID = 10


class _Autopilot:
    """The numbering and the time of one autopilot's messages."""

    def __init__(self, tally: Tally, system: int) -> None:
        self.clock, self._counts = BootClock(tally, f"system {system}"), tally.counts
        self.heartbeats, self._booted = 0, False
        self._seq: int | None = None
        self._epoch: float | None = None  # the Unix time at which the clock read 0

    def follow(self, seq: int) -> None:
        step = 1 if self._seq is None else (seq - self._seq) % 256
        if 0 < step < 256 - _REORDERED:
            self._counts["lost_frames"] += step - 1
            self._seq = seq
        else:
            self._counts["frames_out_of_order"] += 1

    def place(self, record: Record) -> list[Record]:
        """A stamp of zero stands for none."""
        fields, now = record.fields, self.clock.now
        if boot := fields.get("time_boot_ms", 0) / 1e3:
            if (date := fields.get("time_unix_usec", 0) / 1e6) > _UNIX:
                self._epoch = date - boot
        elif (boot := (fields.get("time_usec") or fields.get("usec", 0)) / 1e6) > _UNIX:
            return self._place_by_date(record, boot)
        elif boot and now and now > _WRAP - NEAR:
            unwrapped = boot + _WRAP * round((now - boot) / _WRAP)
            boot = unwrapped if abs(unwrapped - now) <= NEAR else boot
        if boot and not self._booted:
            self._booted, self.clock.now = True, None
            self._epoch = self._epoch if "time_unix_usec" in fields else None
        return self.clock.place(record, boot or None)

    def _place_by_date(self, record: Record, date: float) -> list[Record]:
        if self._booted:  # a date runs on through a reboot, so it has no say in the clock
            return self.clock.place(record._replace(t=self._epoch and date - self._epoch), None)
        self._epoch = self._epoch or date
        return self.clock.place(record, date - self._epoch)


class Decoder:
    """Records of the autopilot of one `system`, by default the first, have their plain names.

    Another autopilot's are named like `ATTITUDE@2`, and any other sender's like `ATTITUDE@1:154`.
    """

    def __init__(self, tally: Tally, system: int | None = None) -> None:
        if system is not None and (type(system) is not int or system not in range(1, 256)):
            raise UsageError(f"source.system should be a system id from 1 to 255, not {system!r}")
        self._tally, self._system, self._framer = tally, system, Framer(tally)
        self._autopilots: dict[tuple[int, int], _Autopilot] = {}
        self._others: set[tuple[int, int]] = set()
        self._own: _Autopilot | None = None

    def feed(self, data: bytes) -> Iterator[Record]:
        for frame in self._framer.feed(data):
            yield from self.take(frame)

    def finish(self) -> Iterator[Record]:
        for autopilot in self._autopilots.values():
            yield from autopilot.clock.finish()

    def take(self, frame: Frame) -> list[Record]:
        (system, component), message = frame.sender, frame.message
        if message is None:
            self._tally.counts["unknown_frames"] += 1
            if autopilot := self._autopilots.get(frame.sender):
                autopilot.follow(frame.seq)
            return []
        fields, name = message.to_dict(), message.msgname
        del fields["mavpackettype"]
        units = message.fieldunits_by_name
        if (autopilot := self._identify(frame.sender, name, fields)) is None:
            self._tally.counts["other_senders"] += 1
            now = self._own.clock.now if self._own else None
            other = Record(f"{name}@{system}:{component}", fields, now, units)
            return [] if now is None else [other]
        autopilot.follow(frame.seq)
        if autopilot is not self._own:
            self._tally.counts["other_vehicles"] += 1
            name = f"{name}@{system}" if component == 1 else f"{name}@{system}:{component}"
        elif name == "HEARTBEAT":
            self._note_heartbeat(autopilot, system)
        return autopilot.place(Record(name, fields, None, units))

    def _identify(
        self, sender: tuple[int, int], name: str, fields: Mapping[str, Any]
    ) -> _Autopilot | None:
        """A heartbeat says what a sender is. Until one comes, its ids have to."""
        (system, component), known = sender, self._autopilots.get(sender)
        if name == "HEARTBEAT":
            if fields["autopilot"] == _NO_AUTOPILOT or fields["type"] in _NO_VEHICLES:
                self._others.add(sender)
                if self._autopilots.pop(sender, None) is self._own:
                    self._own = None
                return None
        elif not known:
            stamped = "time_boot_ms" in fields or "time_usec" in fields
            likely = system != _GROUND_STATION and (component == 1 or (component == 0 and stamped))
            if not likely or sender in self._others:
                return None
        if known is None:
            known = self._autopilots[sender] = _Autopilot(self._tally, system)
            if self._own or self._system not in (None, system):
                self._note_stranger(sender)
        if self._own is None and self._system in (None, system):
            self._own = known
        return known

    def _note_stranger(self, sender: tuple[int, int]) -> None:
        if len(self._autopilots) <= _MOST_SAID:
            self._tally.warn(
                f"system {sender[0]}, component {sender[1]} is another autopilot, and is left out "
                "(counted in other_vehicles); source.system chooses which is followed"
            )

    def _note_heartbeat(self, autopilot: _Autopilot, system: int) -> None:
        autopilot.heartbeats += 1
        if autopilot.heartbeats == _IDLE and autopilot.clock.now is None:
            self._tally.warn(
                f"system {system} sends heartbeats but no telemetry, and rtpf asks for none; "
                "set its stream rates, or let a ground station ask and forward"
            )


def read(path: Path, tally: Tally, system: int | None = None) -> Iterator[Record]:
    """The ground station's stamps are skipped, so that a file and a link give the same times."""
    framer, decoder = Framer(tally, _TLOG_STAMP), Decoder(tally, system)
    with path.open("rb") as file:
        start = file.read(_CHUNK)
        # One checksum can fit by chance.
        trial = Framer(None, _TLOG_STAMP)
        if _SPARSEST * sum(bool(frame.message) for frame in trial.feed(start)) <= len(start):
            raise UsageError(f"{path.name} is not a MAVLink .tlog: it does not start with frames")
        for data in chain([start], iter(partial(file.read, _CHUNK), b"")):
            for frame in framer.feed(data):
                yield from decoder.take(frame)
    for frame in framer.finish():
        yield from decoder.take(frame)
    yield from decoder.finish()
