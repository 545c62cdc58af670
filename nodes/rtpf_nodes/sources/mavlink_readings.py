"""The functions of the maps for autopilots. Each takes fields in SI units, and gives a reading.

A field `instead` is from a better record of the same sensor: while that comes, this one is unused.
"""

import math

from rtpf.rotations import to_euler
from rtpf_nodes.sources import courses
from rtpf_nodes.sources.records import Record
from rtpf_nodes.wire import Fields

_ATTITUDE, _QUATERNION, _BODY = ("roll", "pitch", "yaw"), ("qw", "qx", "qy", "qz"), ("x", "y", "z")
_USUAL_TURN, _USUAL_SPEED = 1.5, 20.0  # rad/s and m/s, where they are not known
_TURN_CHANGE = 1.0  # rad/s²
_SKEW = 0.05  # s between two sensors' samples that have the same stamp


def fix(fields: Fields, record: Record) -> Fields | None:
    """The attitude only turns the antenna's lever arm, so a fix does not wait for one."""
    if "latitude" not in fields:
        return None
    dilution = max(1.0, min(fields.get("hdop", 0.0), 20.0) / 3)
    std = math.hypot(2.0 * dilution, 0.1 * fields.get("speed", 0.0))
    kept = {name: fields.get(name) for name in ("latitude", "longitude", "height")}
    attitude = _attitude(fields) or dict.fromkeys(_ATTITUDE, 0.0)
    return kept | attitude | {"north_std": std, "east_std": std, "height_std": 4.0 * dilution}


def position(fields: Fields, record: Record) -> Fields | None:
    """The autopilot's own, whose stamp may be that of the last fix."""
    std = math.hypot(4.0, 0.15 * fields.pop("speed", 0.0))
    return fields | {"north_std": std, "east_std": std} if "latitude" in fields else None


def velocity(fields: Fields, record: Record) -> Fields | None:
    """From `speed` and `course` over the ground, or from `velocity_north` and `velocity_east`."""
    fields = courses.velocity(fields, record)
    north, east, down = map(fields.get, ("velocity_north", "velocity_east", "velocity_down"))
    if north is None or east is None:
        return None
    std = math.hypot(1.0, 0.1 * math.hypot(north, east))
    stds = {"north_std": std, "east_std": std, "down_std": 1.5 * std}
    return {"north": north, "east": east, "down": down} | stds


def barometer(fields: Fields, record: Record) -> Fields | None:
    """The height in the standard atmosphere."""
    if "instead" in fields or fields.get("pressure", 0.0) <= 0:
        return None
    return {"height": 44_330.8 * (1 - (fields["pressure"] / 101_325) ** 0.190263)}


def accelerometer(fields: Fields, record: Record) -> Fields | None:
    """The model follows slow changes of acceleration, so that of a turn counts as noise."""
    turning = fields.get("speed", _USUAL_SPEED) * _turn_rate(fields)
    return _vector(fields, record, 1.0, math.hypot(3.0, turning))


def compass(fields: Fields, record: Record) -> Fields | None:
    """In µT."""
    return _vector(fields, record, 1e6, 4.0)


def magnetometer(fields: Fields, record: Record) -> Fields | None:
    """As it came, in any unit. An absent sensor is sent as zeros."""
    return fields if "instead" not in fields and any(fields.values()) else None


def valid_velocity(fields: Fields, record: Record) -> Fields:
    """A fix, without its velocity unless that is `valid`."""
    valid = fields.pop("valid", 0)
    return {name: x for name, x in fields.items() if valid or not name.startswith("velocity_")}


def euler(fields: Fields, record: Record) -> Fields | None:
    """`roll`, `pitch` and `yaw` from `qw`, `qx`, `qy` and `qz`."""
    return _attitude(fields)


def _vector(fields: Fields, record: Record, scale: float, noise: float) -> Fields | None:
    """With the latest attitude, and a noise that covers how far the body may have turned since."""
    vector, attitude = [scale * fields[name] for name in _BODY if name in fields], _attitude(fields)
    # An absent sensor is sent as zeros.
    if "instead" in fields or len(vector) < 3 or not any(vector) or not attitude:
        return None
    then = fields.get("attitude_t") or fields.get("old_attitude_t") or 0.0
    age = abs((record.t or 0.0) - then) + _SKEW
    turn = age * (_turn_rate(fields) + _TURN_CHANGE * age / 2)
    std = math.hypot(noise, min(turn, 1.5) * math.hypot(*vector))
    return dict(zip(_BODY, vector, strict=True)) | attitude | {f"{n}_std": std for n in _BODY}


def _turn_rate(fields: Fields) -> float:
    rates = [fields[name] for name in ("p", "q", "r") if name in fields]
    return math.hypot(*rates) if rates else _USUAL_TURN


def _attitude(fields: Fields) -> Fields | None:
    if all(name in fields for name in _ATTITUDE):
        return {name: fields[name] for name in _ATTITUDE}
    if all(name in fields for name in _QUATERNION):
        angles = to_euler([fields[name] for name in _QUATERNION])
        return dict(zip(_ATTITUDE, map(float, angles), strict=True))
    return None
