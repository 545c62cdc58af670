"""The calibrators of each vehicle, behind whole topics."""

import math
from collections.abc import Callable, Iterable

from rtpf import Calibration, Refused
from rtpf.innovation import Innovation
from rtpf_nodes import topics
from rtpf_nodes.calibrator.calibrating import Calibrating
from rtpf_nodes.commands import action_of
from rtpf_nodes.wire import Fields


class Calibrators:
    """A `Calibrating` for each of at most `most` vehicles, made by `build` on first sight.

    Outside a fleet the vehicle is "". The methods that change calibrations return their topics,
    and those that take a message raise `Refused`.
    """

    def __init__(
        self, build: Callable[[], Calibrating], most: int = 1000, expire: float = math.inf
    ) -> None:
        self._build, self._most, self._expire = build, most, expire
        self.vehicles = {"": (plain := build())}
        self.tally, self.sensors, self.topics = plain.tally, plain.sensors, plain.topics

    def wants(self, topic: str) -> bool:
        return topics.parse(topic).local in self.topics

    def take(self, topic: str, fields: Fields) -> list[str]:
        vehicle, _, _, local = topics.parse(topic)
        return _topics(vehicle, self._vehicle(vehicle).take(local, fields))

    def take_innovation(self, topic: str, innovation: Innovation) -> list[str]:
        vehicle, _, sensor, _ = topics.parse(topic)
        return _topics(vehicle, self._vehicle(vehicle).take_innovation(sensor, innovation))

    def _vehicle(self, name: str) -> Calibrating:
        if name not in self.vehicles:
            if len(self.vehicles) > self._most:
                raise Refused("too_many_vehicles", f"fleet.most allows {self._most}")
            self.vehicles[name] = self._build()
        return self.vehicles[name]

    def settle(self) -> list[str]:
        """Use all the readings that wait, as at a stream's end."""
        return [t for name, each in self.vehicles.items() for t in _topics(name, each.settle())]

    def obey(self, topic: str, fields: Fields) -> list[str]:
        action_of(fields, ())
        return []

    def all(self) -> list[str]:
        names = [name for name in self.vehicles if name] or [""]
        return [topic for name in names for topic in _topics(name, self.sensors)]

    def calibration(self, topic: str) -> Calibration:
        vehicle, _, sensor, _ = topics.parse(topic)
        return self.vehicles[vehicle].calibration(sensor)

    def fields(self, topic: str) -> Fields:
        vehicle, _, sensor, _ = topics.parse(topic)
        return self.vehicles[vehicle].fields(sensor)


def _topics(vehicle: str, sensors: Iterable[str]) -> list[str]:
    return [topics.of(vehicle, f"calibration/{sensor}") for sensor in sensors]
