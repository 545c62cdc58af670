"""Sensor errors, put into the messages that a map has made of perfect readings."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping

from rtpf_nodes import topics
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.jsbsim_plan import ChannelError
from rtpf_nodes.sources.values import named
from rtpf_nodes.wire import Message


class _Channel:
    def __init__(self, stated: ChannelError, seed: str) -> None:
        self.stated, self.offset = stated, stated.bias
        self._rng, self._t = random.Random(seed), 0.0

    def read(self, true: float, t: float) -> float:
        stated, dt, self._t = self.stated, max(t - self._t, 0.0), t
        self.offset += stated.drift * dt + self._rng.gauss(0, stated.walk * math.sqrt(dt))
        return stated.scale * true + self.offset + self._rng.gauss(0, stated.noise)


class SensorErrors:
    """`stated` is by topic and channel. Each channel has random numbers of its own."""

    def __init__(self, stated: Mapping[str, Mapping[str, ChannelError]], seed: int) -> None:
        self._channels = {
            topic: {name: _Channel(each, f"{seed} {topic} {name}") for name, each in own.items()}
            for topic, own in stated.items()
        }
        channels = (each for own in self._channels.values() for each in own.values())
        self._told = {each.stated.truth: each for each in channels if each.stated.truth}

    def check(self, mapped: Mapping[str, set[str] | None]) -> None:
        """`mapped` has each topic's fields, or None if they cannot be known beforehand."""
        for topic, channels in self._channels.items():
            if topic not in mapped or topic == "truth":
                known = named(each for each in mapped if each != "truth")
                raise UsageError(f"errors: the map has no sensor {topic!r}; it has {known}")
            if (fields := mapped[topic]) and (strangers := channels.keys() - fields):
                known = named(sorted(fields))
                raise UsageError(f"errors: {topic} has no {min(strangers)!r}; it has {known}")

    def apply(self, messages: Iterable[Message]) -> Iterator[Message]:
        for topic, fields in messages:
            if (local := topics.parse(topic).local) == "truth":
                fields |= {name: channel.offset for name, channel in self._told.items()}
            for name, channel in self._channels.get(local, {}).items():
                if name in fields:
                    fields[name] = channel.read(fields[name], fields["t"])
            yield topic, fields
