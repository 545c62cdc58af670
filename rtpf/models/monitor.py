"""An autopilot's sensors, each tested against what the others predict.

Nothing is assumed of the airframe: the acceleration is a Gauss-Markov process (Singer 1970). The
autopilot's attitude comes with a reading as context, so every state enters linearly. Axes are
north, east and down, and forward, right and down.
"""

import math
from collections.abc import Sequence
from typing import Any

from rtpf import Gaussian, Model, Motion, Sensor, State
from rtpf.rotations import checked_triple, dot, from_euler, mounted, product, rotate, rotate_euler

GRAVITY = 9.80665  # m/s²
_AXES, _ATTITUDE = ("north", "east", "down"), ("roll", "pitch", "yaw")
_BODY = {"x": (1.0, 0.0, 0.0), "y": (0.0, 1.0, 0.0), "z": (0.0, 0.0, 1.0)}
_MANOEUVRE, _MANOEUVRE_TIME = 2.0, 2.0  # m/s², s
_UNSEEN = 4.0  # m/s per root second: brisk manoeuvres, which telemetry is too slow to show
_GNSS_ERROR, _GNSS_TIME = {"north": 2.0, "east": 2.0, "down": 5.0}, 60.0  # m, s
_GNSS_LAG = 0.2  # s by which a fix trails its stamp


def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    """Exact in its spread for any gap, as telemetry may stop for minutes."""
    dt, root, new = step.dt, math.sqrt(step.dt), dict[str, Any]()
    fading, lasting = math.exp(-dt / _MANOEUVRE_TIME), math.exp(-dt / _GNSS_TIME)
    reach = _MANOEUVRE_TIME * math.tanh(dt / (2 * _MANOEUVRE_TIME))
    between = math.sqrt(2 * _MANOEUVRE**2 * _MANOEUVRE_TIME * abs(dt - 2 * reach) + _UNSEEN**2 * dt)
    for axis in _AXES:
        names = (axis, f"{axis}_speed", f"{axis}_accel", f"gnss_{axis}_error", f"field_{axis}")
        place, speed, accel, error, field = (getattr(x, name) for name in names)
        kicks = [getattr(noise, name) for name in names]
        new_accel = fading * accel + _MANOEUVRE * math.sqrt(1 - fading**2) * kicks[2]
        new_speed = speed + reach * (accel + new_accel) + between * kicks[1]
        new_place = place + dt * ((speed + new_speed) / 2 + between * 12**-0.5 * kicks[0])
        new_error = lasting * error + _GNSS_ERROR[axis] * math.sqrt(1 - lasting**2) * kicks[3]
        new_field = field + 0.3 * root * kicks[4]
        new |= zip(names, (new_place, new_speed, new_accel, new_error, new_field), strict=True)
    return new | {
        "baro_bias": x.baro_bias + 0.3 * root * noise.baro_bias,
        "accel_bias": x.accel_bias + 0.01 * root * noise.accel_bias,
    }


def model(
    antenna: Sequence[float] = (0, 0, 0),
    accelerometer_mounting: Sequence[float] = (0, 0, 0),
    compass_mounting: Sequence[float] = (0, 0, 0),
) -> Model:
    """`antenna` (m) is the GNSS antenna's place in the body. A mounting is a sensor's roll, pitch
    and yaw (deg) in the body, if the autopilot has not allowed for that."""
    arm = checked_triple(antenna, "antenna")
    accelerometer_turn = mounted(accelerometer_mounting, "accelerometer_mounting")
    compass_turn = mounted(compass_mounting, "compass_mounting")

    def gnss(x: Any, step: Any) -> dict[str, Any]:
        north, east, down = map(float, rotate_euler(step.c, arm))
        return {
            "north": x.north + north + x.gnss_north_error - _GNSS_LAG * x.north_speed,
            "east": x.east + east + x.gnss_east_error - _GNSS_LAG * x.east_speed,
            "height": _GNSS_LAG * x.down_speed - (x.down + down + x.gnss_down_error),
        }

    def gnss_velocity(x: Any, step: Any) -> dict[str, Any]:
        return {a: getattr(x, f"{a}_speed") - _GNSS_LAG * getattr(x, f"{a}_accel") for a in _AXES}

    def autopilot(x: Any, step: Any) -> dict[str, Any]:
        """Its own position shares the receiver's error, but not its lag."""
        return {
            "north": x.north + x.gnss_north_error,
            "east": x.east + x.gnss_east_error,
        }

    def barometer(x: Any, step: Any) -> dict[str, Any]:
        return {"height": x.baro_bias - x.down}

    def accelerometer(x: Any, step: Any) -> dict[str, Any]:
        force = x.north_accel, x.east_accel, x.down_accel + x.accel_bias - GRAVITY
        return _as_seen(force, step.c, accelerometer_turn)

    def compass(x: Any, step: Any) -> dict[str, Any]:
        return _as_seen((x.field_north, x.field_east, x.field_down), step.c, compass_turn)

    def sensor(function: Any, context: Sequence[str] = (), **stds: float) -> Sensor:
        noise = {name: Gaussian(0, std) for name, std in stds.items()}
        return Sensor(function, noise=noise, context=context)

    priors = {axis: (1e4 if axis == "down" else 1e6, "m") for axis in _AXES}
    priors |= {f"{axis}_speed": (30.0, "m/s") for axis in _AXES}
    priors |= {f"{axis}_accel": (_MANOEUVRE, "m/s²") for axis in _AXES}
    priors |= {f"gnss_{axis}_error": (_GNSS_ERROR[axis], "m") for axis in _AXES}
    priors |= {f"field_{axis}": (50.0, "µT") for axis in _AXES}
    priors |= {"baro_bias": (300.0, "m"), "accel_bias": (0.5, "m/s²")}
    return Model(
        state={name: State(Gaussian(0, std), unit=unit) for name, (std, unit) in priors.items()},
        motion=Motion(motion, noise=dict.fromkeys(priors, Gaussian(0, 1))),
        sensors={
            "gnss": sensor(gnss, _ATTITUDE, north=2, east=2, height=4),
            "gnss_velocity": sensor(gnss_velocity, north=1, east=1, down=1.5),
            "autopilot": sensor(autopilot, north=4, east=4),
            "barometer": sensor(barometer, height=1.5),
            "accelerometer": sensor(accelerometer, _ATTITUDE, x=3, y=3, z=3),
            "compass": sensor(compass, _ATTITUDE, x=4, y=4, z=4),
        },
    )


def _as_seen(vector: Sequence[Any], attitude: Any, mounting: Sequence[float]) -> dict[str, Any]:
    """A vector of the world along a sensor's axes."""
    turn = [float(part) for part in product(from_euler(*attitude), from_euler(*mounting))]
    return {name: dot(vector, rotate(turn, axis)) for name, axis in _BODY.items()}
