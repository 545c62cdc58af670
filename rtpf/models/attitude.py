"""Attitude from a gyroscope, an accelerometer and a magnetometer, with the sensors' errors.

The accelerometer of a turning vehicle shows its speed times its rate of turn as well as gravity
(Euston and others 2008), so the speed is a state. In the hand it comes out as zero.

The magnetometer's whole reading is a state too, whose part beyond the offsets turns against the
body, and the heading follows from that part. Offsets of any size then enter linearly, and only
turning tells anything about them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpf import Gaussian, Input, Model, Motion, Orientation, Sensor, State
from rtpf import rotations as r

GRAVITY = 9.80665
_TINY = 1e-30  # until the first reading there is no field
_SMOOTHING = 0.1  # s, of the rate of turn
_SLIGHT = 0.01  # rad/s; a slower turn may be the gyroscope's error
_BIAS, _LEARNT = 0.02, 10.0  # rad/s of the gyroscope's biases, and the s it takes to find them
_BRIEF = 0.05  # s for which a gyroscope's reading holds; after that the rate is a guess
_GUSTY = 3.0  # s for which an acceleration lasts that no turn explains
_ALIKE = 0.05  # of the field's strength: a change in its parts that is no disturbance
_TILTED, _TURNED, _MOVED = 3.0, 10.0, 60.0  # s of disagreement before a new tilt, heading, field


def triple(x: Any, name: str) -> list[Any]:
    return [getattr(x, f"{name}_{axis}") for axis in "xyz"]


def named(name: str, values: Any) -> dict[str, Any]:
    return {f"{name}_{axis}": value for axis, value in zip("xyz", values, strict=True)}


def model(
    mounting: Sequence[float] = (0, 0, 0),
    magnetometer_mounting: Sequence[float] | None = None,
    lever_arm: Sequence[float] = (0, 0, 0),
    declination: float = 0.0,
    offset: float = 0.1,
    gyro_noise: float = 5e-4,
) -> Model:
    """Mountings (roll, pitch, yaw) and `declination` are in degrees, and `lever_arm` in m.

    `offset` is the deviation of the magnetometer's offsets, as a share of the field's strength.
    `gyro_noise` is in rad per root second.
    """
    imu = [float(x) for x in r.from_euler(*r.mounted(mounting))]
    compass_turn = r.mounted(magnetometer_mounting or mounting, "magnetometer_mounting")
    compass = [float(x) for x in r.from_euler(*compass_turn)]
    arm = r.checked_triple(lever_arm, "lever_arm")
    north = math.cos(math.radians(declination)), math.sin(math.radians(declination))

    def rates(x: Any, step: Any) -> r.Vector:
        return r.rotate(imu, minus(step.u, triple(x, "gyro_bias")))

    def field(x: Any, reading: Any) -> r.Vector:
        """In the body's axes."""
        return r.rotate(compass, minus(reading, triple(x, "mag_offset")))

    def pointed(q: Any, field: Any) -> r.Quaternion:
        """`q`, turned about the vertical until the field points to magnetic north."""
        a, b, _ = r.rotate(q, field)
        half = np.arctan2(a * north[1] - b * north[0], a * north[0] + b * north[1] + _TINY) / 2
        return r.product((np.cos(half), 0.0, 0.0, np.sin(half)), q)

    def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
        dt, root, rate, moving = step.dt, math.sqrt(step.dt), rates(x, step), size(step.u)
        blur = root * math.hypot(gyro_noise, 0.007 * moving)  # with errors of scale
        blur = math.hypot(blur, max(dt - _BRIEF, 0.0) * (0.15 + moving))
        turn = r.from_rotation_vector(plus([a * dt for a in rate], blur, triple(noise, "turn")))
        old = triple(x, "mag_offset")
        centre = [learnt(each, r.dot(rate, rate), 2 * _SLIGHT + x.doubt) for each in old]
        turned = r.unrotate(turn, r.rotate(compass, minus(triple(x, "mag"), centre)))
        wander = root * np.sqrt(r.dot(turned, turned) + _TINY**2)
        mag = plus(centre, 1.0, r.unrotate(compass, turned))
        mag = plus(mag, wander * math.hypot(5e-4, 0.01 * moving), triple(noise, "field"))
        mag, offsets = (plus(a, wander * 2e-4, triple(noise, "offset")) for a in (mag, old))
        share, kept = -math.expm1(-dt / _SMOOTHING), math.exp(-dt / _GUSTY)
        swerving = np.minimum(0.7 * (abs(x.pitch_rate) + abs(x.yaw_rate)), 1.0)
        gust = (0.08 + 0.001 * abs(x.speed) + swerving) * math.sqrt(1 - kept**2)
        return {
            "q": pointed(r.product(x.q, turn), r.rotate(compass, minus(mag, offsets))),
            **named("gyro_bias", plus(triple(x, "gyro_bias"), root * 5e-5, triple(noise, "bias"))),
            **named("mag_offset", offsets),
            **named("mag", mag),
            **named("accel_bias", triple(x, "accel_bias")),
            "accel_gain": x.accel_gain,
            "doubt": x.doubt * math.exp(-dt / _LEARNT),
            "speed": x.speed + dt * x.surge,
            "surge": kept * x.surge + gust * noise.surge,
            "sway": kept * x.sway + gust * noise.sway,
            "pitch_rate": x.pitch_rate + share * (rate[1] - x.pitch_rate),
            "yaw_rate": x.yaw_rate + share * (rate[2] - x.yaw_rate),
        }

    def accelerometer(x: Any, step: Any) -> dict[str, Any]:
        speed = learnt(x.speed, x.pitch_rate**2 + x.yaw_rate**2, _SLIGHT + x.doubt)
        path = x.surge, x.sway + speed * x.yaw_rate, -speed * x.pitch_rate
        rate = r.rotate(imu, step.u)
        whirl, weight = r.cross(rate, r.cross(rate, arm)), r.unrotate(x.q, (0, 0, GRAVITY))
        force = [a + b - c for a, b, c in zip(path, whirl, weight, strict=True)]
        read = plus(triple(x, "accel_bias"), 1 + x.accel_gain, r.unrotate(imu, force))
        return dict(zip("xyz", read, strict=True))

    def shaking(x: Any, reading: Any, step: Any) -> float:
        """m/s²: more when the force is not as strong as expected, and in quick turns."""
        expected = math.hypot(*accelerometer(x, step).values())
        odd = size(reading) - expected if None not in reading else 0.0
        return math.hypot(0.7, 2 * odd, min(10 * size(rates(x, step)), 5.0))

    def level(x: Any, reading: Any, step: Any) -> dict[str, Any] | None:
        if step.dt < _TILTED:
            return None
        forward, right, down = r.rotate(imu, reading)
        tilt = math.atan2(-right, -down), math.atan2(forward, math.hypot(right, down))
        _, pitching, yawing = rates(x, step)  # in a turn, the tilt is as unsure as the speed
        return {
            "q": (r.from_euler(*tilt, r.to_euler(x.q)[2]), (0.5, 0.5, 0.5)),
            "speed": (0, 50),
            "pitch_rate": (pitching, 0),
            "yaw_rate": (yawing, 0),
        }

    def magnetometer(x: Any, step: Any) -> dict[str, Any]:
        return {"x": x.mag_x, "y": x.mag_y, "z": x.mag_z}

    def roughness(x: Any, reading: Any, step: Any) -> float:
        """In the readings' own unit: more in quick turns, as they may be out of step."""
        strength = size(field(x, triple(x, "mag"))) or size(reading) or 1.0
        return strength * math.hypot(0.035, 0.2 * size(step.u))

    def point(x: Any, reading: Any, step: Any) -> dict[str, Any] | None:
        """A field of another strength or dip is a disturbance, unless it stays."""
        new, whole = field(x, reading), size(field(x, reading))
        (a, b, c), (d, e, f) = r.rotate(x.q, new), r.rotate(x.q, field(x, triple(x, "mag")))
        alike = math.hypot(math.hypot(a, b) - math.hypot(d, e), c - f) < _ALIKE * whole
        if not size(reading) or step.dt < (_TURNED if alike else _MOVED):
            return None
        found = {"q": (pointed(x.q, new), (0, 0, 3 * offset))}
        found |= named("mag", [(each, whole) for each in reading])
        offsets = [(each, offset * whole) for each in triple(x, "mag_offset")]
        return found if alike else found | named("mag_offset", offsets)

    unit, axes = Gaussian(0, 1), dict.fromkeys("xyz", Gaussian(0, 1))
    noise = dict.fromkeys(["surge", "sway"], unit)
    for name in ("turn", "bias", "field", "offset"):
        noise |= named(name, [unit] * 3)
    return Model(
        state={
            "q": Orientation(std=1),
            **named("gyro_bias", [state(_BIAS, "rad/s")] * 3),
            **named("mag_offset", [state(0)] * 3),
            **named("mag", [state(0)] * 3),
            **named("accel_bias", [state(0.15, "m/s²")] * 3),
            "accel_gain": state(0.02),
            "doubt": State(Gaussian(2 * _BIAS, 0), unit="rad/s", linearise=True),
            "speed": state(50, "m/s"),
            **dict.fromkeys(["surge", "sway"], state(0.2, "m/s²")),
            **dict.fromkeys(["pitch_rate", "yaw_rate"], state(0, "rad/s")),
        },
        motion=Motion(motion, noise),
        inputs={"gyroscope": Input("x", "y", "z")},
        sensors={
            "accelerometer": Sensor(accelerometer, axes, scale=shaking, align=level),
            "magnetometer": Sensor(magnetometer, axes, scale=roughness, align=point),
            "pitot": Sensor(lambda x, step: {"airspeed": x.speed}, {"airspeed": Gaussian(0, 3)}),
        },
    )


def learnt(value: Any, square: Any, error: Any) -> Any:
    """`value`, of which the filter learns only while a rate with this square exceeds its `error`.

    Otherwise the linearised filter would take the rate's error for a turn, and learn from that.
    """
    fixed = np.rint(value / _TINY) * _TINY  # the same number, without derivatives
    return fixed + (value - fixed) * np.minimum(np.maximum(square / error**2 - 1, 0.0), 1.0)


def state(std: float, unit: str = "") -> State:
    return State(Gaussian(0, std), unit=unit, linearise=True)


def size(vector: Any) -> float:
    return math.hypot(*(each or 0.0 for each in vector))


def minus(a: Any, b: Any) -> list[Any]:
    return [p - q for p, q in zip(a, b, strict=True)]


def plus(a: Any, times: Any, b: Any) -> list[Any]:
    return [p + times * q for p, q in zip(a, b, strict=True)]
