"""Position and wind from attitude, airspeed and GNSS, by the wind triangle.

The velocity over ground is the airspeed along the nose, plus wind, plus what that leaves out:
gusts, the angles of attack and sideslip, and the attitude source's error in heading. Each is a
state, so that the error bar grows as it should when GNSS is lost. Axes are north-east-down and
forward-right-down.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpf import Gaussian, Input, Model, Motion, Sensor, State
from rtpf.rotations import checked_triple, from_euler, mounted, rotate, rotate_euler, unrotate_euler

AXES = ("north", "east", "down")
# Errors that come and go: each one's deviation, and the seconds for which it lasts.
# The first three are angles (rad). Their states are the speeds that they cause, which are linear.
ASIDE = {"attack_speed": (0.08, 5.0), "slip_speed": (0.04, 2.0), "heading_speed": (0.06, 60.0)}
GNSS = {"gnss_north": (1.5, 100.0), "gnss_east": (1.5, 100.0), "gnss_up": (3.0, 100.0)}  # m
WIND, WIND_WALK = 15.0, 0.1  # m/s at first, and its change in a root second
GUST_LASTS, GROUND_WIND_LASTS = 8.0, 3.0  # s
GROUND_GUST = 5.0  # m/s
SURGE = 2.0  # m/s of airspeed in a root second
SLOW, QUICK = 60.0, 2.0  # s in which the usual airspeed follows gusts, and greater changes
TURN = 0.2  # rad/s, which an attitude misses while it is held
LAG = 0.15 * 9.81  # m/s: an error of the GNSS delay (s) at 1 g
FAST, FAR = 100.0, 1e6  # m/s and m: as good as unknown
PATIENCE = 15.0  # s of dead reckoning before a GNSS jump is believed
UNHEARD = 99.0  # the attitude before its first message


def fade(value: Any, noise: Any, std: Any, lasts: float, dt: float) -> Any:
    """A step of a first-order Gauss-Markov process."""
    kept = math.exp(-dt / lasts)
    return kept * value + math.sqrt(1 - kept * kept) * std * noise


def thinness(altitude: Any) -> Any:
    """True over indicated airspeed in the standard atmosphere, to 1% up to 12 km."""
    return np.exp(altitude * (4.75e-5 + 8e-10 * altitude))


def pitot(x: Any, step: Any) -> dict[str, Any]:
    # The scale acts on the usual airspeed. On every gust, it would be fitted to the turbulence.
    return {"airspeed": x.airspeed + (step.p.scale - 1) * x.usual_airspeed}


def model(
    mounting: Sequence[float] = (0.0, 0.0, 0.0),
    lever_arm: Sequence[float] = (0.0, 0.0, 0.0),
    gust: float = 1.5,
    flying_speed: float = 8.0,
    true_airspeed: bool = False,
) -> Model:
    """`mounting` is the roll, pitch and yaw of the attitude source in the airframe (deg), and
    `lever_arm` the GNSS antenna's place in it (m). `gust` is the turbulence's deviation (m/s).
    Below `flying_speed` (m/s) the aircraft is on the ground. The pitot reads indicated airspeed,
    unless `true_airspeed`.
    """
    if not (gust > 0 and flying_speed > 0):
        raise ValueError("'gust' and 'flying_speed' must be positive")
    turn = mounted(mounting)
    arm = checked_triple(lever_arm, "lever_arm")
    *body, antenna = ([*map(float, unrotate_euler(turn, v))] for v in (*np.eye(3), arm))
    velocities, gusts = ([f"{kind}_{axis}" for axis in AXES] for kind in ("velocity", "gust"))
    winds = ["wind_north", "wind_east"]

    def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
        old, push, dt = x._asdict(), noise._asdict(), step.dt
        heard, attitude = float(step.u.pitch != UNHEARD), [*map(float, from_euler(*step.u))]
        forward, right, down = (rotate(attitude, axis) for axis in body)
        across = -forward[1], forward[0], 0.0
        thin = 1.0 if true_airspeed else thinness(x.altitude)
        speed = np.maximum(thin * x.airspeed, 2 * flying_speed)
        # In manoeuvres the wing is loaded, attitude sources err, and any delay matters.
        tilt = 1 - max(down[2], 0.0) ** 2
        new = {name: fade(old[name], push[name], *each, dt) for name, each in GNSS.items()}
        for name, (std, lasts) in ASIDE.items():
            new[name] = fade(old[name], push[name], std * (1 + tilt) * speed, lasts, dt)

        # Wheels or a hand, not the air, move it on the ground: there the wind stays unknown.
        flying = heard * x.airspeed > flying_speed
        for name in winds:
            forgotten = fade(old[name], push[name], WIND, GROUND_WIND_LASTS, dt)
            new[name] = np.where(flying, old[name] + WIND_WALK * dt**0.5 * push[name], forgotten)
        rough = np.where(flying, gust, GROUND_GUST)

        # A gust changes the airspeed at once, and the velocity over ground only later.
        airspeed = x.airspeed + SURGE * dt**0.5 * noise.airspeed
        for name, along in zip(gusts, forward, strict=True):
            new[name] = fade(old[name], push[name], rough, GUST_LASTS, dt)
            airspeed = airspeed - along * (new[name] - old[name])
        apart = x.usual_airspeed - x.airspeed
        kept = np.where(abs(apart) > 2 + 2 * gust, math.exp(-dt / QUICK), math.exp(-dt / SLOW))

        # Near standstill a pitot reads only its noise.
        ahead = thin * airspeed * np.clip(2 * heard * x.airspeed / flying_speed - 1, 0.0, 1.0)
        blur = min(TURN * dt, 1.0) * speed + LAG * abs(tilt) ** 0.5 + (1 - heard) * FAST
        for k, axis in enumerate(AXES):
            aside = new["attack_speed"] * down[k] + new["slip_speed"] * right[k]
            aside = aside + new["heading_speed"] * across[k] + blur * push[axis]
            air = new.get(f"wind_{axis}", 0.0) + new[f"gust_{axis}"]
            new[f"velocity_{axis}"] = ahead * forward[k] + aside + air
        return new | {
            "north": x.north + dt * new["velocity_north"],
            "east": x.east + dt * new["velocity_east"],
            "altitude": x.altitude - dt * new["velocity_down"],
            "airspeed": airspeed,
            "usual_airspeed": x.airspeed + kept * apart,
        }

    def gnss(x: Any, step: Any) -> dict[str, Any]:
        north, east, down = rotate_euler(step.u, antenna)
        return {
            "north": x.north + x.gnss_north + north,
            "east": x.east + x.gnss_east + east,
            "altitude": x.altitude + x.gnss_up - down,
            **{name: getattr(x, name) for name in velocities},
        }

    any_airspeed = State(Gaussian(2 * flying_speed, FAST), unit="m/s", linearise=True)
    fix = {"north": 2.0, "east": 2.0, "altitude": 4.0, **dict.fromkeys(velocities, 0.5)}
    noises = [*ASIDE, *GNSS, *winds, *gusts, "airspeed", *AXES]
    return Model(
        state={
            **dict.fromkeys(["north", "east"], State(Gaussian(0, FAR), unit="m")),
            "altitude": State(Gaussian(0, 3000), unit="m", linearise=True),
            **dict.fromkeys(velocities, State(Gaussian(0, FAST), unit="m/s")),
            **dict.fromkeys(winds, State(Gaussian(0, WIND), unit="m/s")),
            **dict.fromkeys(["airspeed", "usual_airspeed"], any_airspeed),
            **dict.fromkeys(gusts, State(Gaussian(0, gust), unit="m/s")),
            **{name: State(Gaussian(0, 50 * std), unit="m/s") for name, (std, _) in ASIDE.items()},
            **{name: State(Gaussian(0, std), unit="m") for name, (std, _) in GNSS.items()},
        },
        correlation={("airspeed", "usual_airspeed"): 0.9999},
        motion=Motion(motion, dict.fromkeys(noises, Gaussian(0, 1))),
        inputs={"attitude": Input("roll", "pitch", "yaw", initial=UNHEARD)},
        sensors={
            "gnss": Sensor(
                gnss, {name: Gaussian(0, std) for name, std in fix.items()}, patience=PATIENCE
            ),
            "pitot": Sensor(
                pitot, {"airspeed": Gaussian(0, 1)}, parameters={"scale": Gaussian(1, 0.1)}
            ),
        },
    )
