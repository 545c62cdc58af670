"""Where on Earth an estimate puts the vehicle."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from rtpf import Model, Refused
from rtpf.fields import required
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.wire import Fields

Origin: TypeAlias = tuple[float, float]
"""Latitude and longitude (rad)."""

Trail: TypeAlias = list[Sequence[float]]
"""The stamp and the fields of north and east, in the last two messages that had them."""

_SAME = 1e-9  # rad, or 6 mm: more than a round trip through degrees or text changes
_REACH, _GAPS = 1.0, 2  # a field is carried forward for so many s, or of its own gaps
_SUM = re.compile(r"\s*(?:(\w+)\s*([-+])\s*)?(\w+)\s*")

frame_at = lru_cache(maxsize=4096)(LocalFrame)


def origin_of(fields: Fields) -> Origin:
    """Raises `Refused`."""
    latitude, longitude = required(fields, "latitude"), required(fields, "longitude")
    if abs(latitude) > math.pi / 2 or abs(longitude) > math.tau:
        raise Refused("out_of_range", "an origin's latitude and longitude are in radians")
    return latitude, longitude


def same(one: Origin, other: Origin) -> bool:
    return math.hypot(one[0] - other[0], math.remainder(one[1] - other[1], math.tau)) < _SAME


def check_frame(origin: Origin, of_map: Origin) -> None:
    """Raises `Refused`."""
    if not same(origin, of_map):
        given = "latitude = {!r}, longitude = {!r}".format(*map(math.degrees, origin))
        raise Refused("origin", f"the model's map is in another frame; give [origin] {given}")


class _Axis(NamedTuple):
    field: str | None
    sign: float
    state: str


class Position:
    """`given` has "north" and "east", each as "state", "field + state" or "field - state".

    Raises `ValueError`.
    """

    def __init__(self, given: Mapping[str, str], model: Model) -> None:
        self.axes = {name: _axis(given[name], model) for name in ("north", "east")}
        wanted = {axis.field for axis in self.axes.values() if axis.field}
        offers = {f"meas/{name}": each.context for name, each in model.sensors.items()}
        offers |= {f"input/{name}": each.channels for name, each in model.inputs.items()}
        self.topics = {topic for topic, has in offers.items() if wanted and wanted <= set(has)}
        """Those that bring the fields."""
        if wanted and not self.topics:
            raise ValueError(f"no sensor's context and no input has all of {sorted(wanted)}")

    def follow(self, trail: Trail, t: float, fields: Fields) -> None:
        """Note a message of one of the `topics`."""
        try:
            bases = [required(fields, a.field) if a.field else 0.0 for a in self.axes.values()]
        except Refused:  # an empty reading needs no context
            return
        trail[:] = [*[each for each in trail if each[0] < t][-1:], [t, *bases]]

    def of(self, state: Mapping[str, Any], t: float, trail: Trail) -> Fields | None:
        """North and east (m), for numbers or arrays. None if the fields are too old for `t`."""
        if (bases := _carried(trail, t) if self.topics else (0.0, 0.0)) is None:
            return None
        axes = zip(self.axes.items(), bases, strict=True)
        return {name: base + axis.sign * state[axis.state] for (name, axis), base in axes}

    def locate(self, message: Fields, origin: Origin | None, trail: Trail) -> None:
        """Add its `position` to an estimate and, given an origin, `latitude` and `longitude`."""
        if place := self.of(message["state"], message["t"], trail):
            message["position"] = place
            if origin:
                message["latitude"], message["longitude"] = frame_at(*origin).geodetic(**place)


def _axis(text: str, model: Model) -> _Axis:
    if not (match := _SUM.fullmatch(text)):
        raise ValueError(f"{text!r} should be 'state', 'field + state' or 'field - state'")
    field, sign, state = match.groups()
    if sign == "+" and state not in model.names:
        field, state = state, field
    if state not in model.names:
        raise ValueError(f"{text!r} needs one of the states {list(model.names)}")
    return _Axis(field, -1.0 if sign == "-" else 1.0, state)


def _carried(trail: Trail, t: float) -> Sequence[float] | None:
    """The fields at `t`, on the line through their last two values."""
    if trail and t == trail[-1][0]:
        return trail[-1][1:]
    if len(trail) < 2:
        return None
    (first, *before), (last, *after) = trail
    if not first <= t <= last + max(_REACH, _GAPS * (last - first)):
        return None
    share = (t - last) / (last - first)
    return [new + share * (new - old) for old, new in zip(before, after, strict=True)]
