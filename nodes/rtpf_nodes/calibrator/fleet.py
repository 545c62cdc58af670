"""The calibrators of each vehicle, behind whole topics."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from rtpf import Calibration, Refused
from rtpf_nodes import topics
from rtpf_nodes.calibrator.calibrating import Calibrating
from rtpf_nodes.commands import action_of
from rtpf_nodes.wire import Fields

_FEW = 20  # vehicles that can be settled between two heartbeats
_QUIET = 0.4  # s without a message, after which readings stop waiting for others


class Calibrators:
    """A `Calibrating` for each of at most `most` vehicles, made by `build` on first sight.

    Outside a fleet the vehicle is "". Only vehicles that match the `patterns` are taken, if there
    are any. `age` drops those that have been silent for `expire` seconds, unless they are frozen.
    The methods that change calibrations return their topics, and those that take a message raise
    `Refused`.
    """

    def __init__(
        self,
        build: Callable[[], Calibrating],
        most: int = 1000,
        expire: float = math.inf,
        patterns: Sequence[str] = (),
    ) -> None:
        self._build, self._most, self._expire = build, most, expire
        self._prefixes = tuple(topics.prefixes(patterns))
        self.vehicles = {"": (plain := build())}
        self.tally, self.sensors, self.topics = plain.tally, plain.sensors, plain.topics
        self.identity = plain.fits.identity()
        self._floor = 0  # above every version that a vehicle which we no longer know has had
        self._frozen: set[str] = set()  # the sensors that a newcomer starts with frozen
        self._now, self._saved = 0.0, dict[str, Fields]()
        # When each vehicle was last heard, the longest ago first.
        self._heard, self._unsettled = dict[str, float](), dict[str, float]()
        self.unsaved = False

    def wants(self, topic: str) -> bool:
        vehicle, _, _, local = topics.parse(topic)
        return local in self.topics and (not vehicle or topic.startswith(self._prefixes))

    def is_reading(self, topic: str) -> bool:
        return self.vehicles[""].is_reading(topics.parse(topic).local)

    def take(self, topic: str, fields: Fields) -> list[str]:
        vehicle, _, _, local = topics.parse(topic)
        self.tally.counts["received"] += 1
        return _topics(vehicle, self._hear(vehicle).take(local, fields))

    def shed(self, topic: str) -> None:
        """Count a message that there is no time for. Those that follow it are yet to be taken."""
        vehicle, _, _, local = topics.parse(topic)
        self.tally.counts["received"] += 1
        self.tally.counts["shed"] += 1
        if vehicle in self.vehicles:
            self.vehicles[vehicle].shed(local)

    def overtake(self, vehicle: str, held: object) -> list[str]:
        """`held` has the versions that the vehicle's filter uses, by sensor."""
        if not isinstance(held, Mapping):
            return []
        changed, fits = [], self.vehicles[vehicle].fits
        for name in self.sensors:
            if type(version := held.get(name)) is int:
                changed += fits.overtake(name, version)
        if changed:
            self._change(vehicle)
        return _topics(vehicle, changed)

    def _hear(self, name: str) -> Calibrating:
        if name not in self.vehicles:
            if len(self.vehicles) > self._most:
                raise Refused("too_many_vehicles", f"fleet.most allows {self._most}")
            self.vehicles[name] = new = self._build()
            new.fits.follow(self._floor)
            new.fits.freeze(sorted(self._frozen))
        for times in (self._heard, self._unsettled):
            times.pop(name, None)
            times[name] = self._now
        return self._change(name)

    def _change(self, name: str) -> Calibrating:
        """A vehicle's calibrators, whose state must then be saved anew."""
        self._saved.pop(name, None)
        self.unsaved = True
        return self.vehicles[name]

    @property
    def waiting(self) -> int:
        return sum(each.waiting for each in self.vehicles.values())

    def settle(self) -> list[str]:
        """Use all the readings that wait, as at a stream's end."""
        return [t for name in self.vehicles for t in _topics(name, self._change(name).settle())]

    def settle_some(self, before: float = math.inf) -> list[str]:
        """Like `settle`, for a few vehicles that were last heard `before` then."""
        changed = []
        for name in _overdue(self._unsettled, before):
            changed += _topics(name, self._change(name).settle(final=False))
        return changed

    def age(self, now: float) -> list[str]:
        """Settle a few vehicles that have paused, and drop a few. `now` (s) starts from 0."""
        changed, self._now = self.settle_some(now - _QUIET), now
        for name in _overdue(self._heard, now - max(self._expire, _QUIET)):
            if name and self.vehicles[name].fits.frozen.keys() <= self._frozen:
                self._drop(name)
        return [topic for topic in changed if topics.parse(topic).vehicle in self.vehicles]

    def _drop(self, name: str) -> None:
        gone = self._change(name)
        del self.vehicles[name]
        self._unsettled.pop(name, None)
        self._floor = max(self._floor, gone.fits.top)
        self.tally.forget(topics.of(name, topic) for topic in self.topics)
        self.tally.counts["no_truth"] += gone.waiting
        self.tally.counts["expired"] += 1

    def obey(self, topic: str, fields: Fields, live: bool = False) -> list[str]:
        """If `live`, there is no time to fit what waits for a whole crowd of vehicles first."""
        action = action_of(fields, ("freeze", "thaw", "reset"))
        vehicle, sensor = topics.parse(topic).vehicle, fields.get("sensor")
        if sensor is not None and sensor not in self.sensors:
            raise Refused("unknown_command", f"'sensor' must be in {self.sensors}, not {sensor!r}")
        if vehicle not in self.vehicles:
            raise Refused("unknown_command", f"there is no vehicle {vehicle!r}")
        sensors, changed = self.sensors if sensor is None else [sensor], []
        if not vehicle and action == "freeze":
            self._frozen.update(sensors)
        elif not vehicle and action == "thaw":
            self._frozen.difference_update(sensors)
        hurry = live and not vehicle and len(self.vehicles) > _FEW
        for name in [vehicle] if vehicle else self.vehicles:
            if name:  # one that was kept for being frozen may now expire
                self._heard.setdefault(name, self._now)
            changed += _topics(name, self._change(name).obey(action, sensors, hurry))
        return changed

    def all(self) -> list[str]:
        """In a fleet, "" is left out unless it has had a message."""
        plain = len(self.vehicles) == 1 or "" in self._heard or self.vehicles[""].t
        return [t for name in self.vehicles if name or plain for t in _topics(name, self.sensors)]

    def calibration(self, topic: str) -> Calibration:
        vehicle, _, sensor, _ = topics.parse(topic)
        return self.vehicles[vehicle].calibration(sensor)

    def fields(self, topic: str) -> Fields:
        vehicle, _, sensor, _ = topics.parse(topic)
        return self.vehicles[vehicle].fields(sensor)

    def state(self) -> Fields:
        for name in self.vehicles.keys() - self._saved.keys():
            self._saved[name] = self.vehicles[name].state()
        vehicles = {name: self._saved[name] for name in self.vehicles}
        return {"floor": self._floor, "frozen": sorted(self._frozen), "vehicles": vehicles}

    def restore(self, state: Fields, leap: int) -> None:
        """Versions go on from `leap` above those saved."""
        self._floor = int(state["floor"]) + leap
        for name, saved in state["vehicles"].items():
            self._hear(name).restore(saved, leap)
        self._heard.pop("", None)
        self._frozen = set(state["frozen"])


def _overdue(times: dict[str, float], limit: float) -> list[str]:
    """Takes out the first few that are before `limit`, so that no call takes long."""
    names = [name for name in islice(times, _FEW) if times[name] < limit]
    for name in names:
        del times[name]
    return names


def _topics(vehicle: str, sensors: Iterable[str]) -> list[str]:
    return [topics.of(vehicle, f"calibration/{sensor}") for sensor in sensors]
