"""A target with white-noise acceleration of density 1 m²/s³, seen in range and bearing."""

from typing import Any

import numpy as np

from rtpf import Gaussian, Model, Motion, Sensor, State


def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    dt, root = step.dt, step.dt**0.5
    return {
        "x": x.x + dt * (x.vx + root * noise.x),
        "y": x.y + dt * (x.vy + root * noise.y),
        "vx": x.vx + root * noise.vx,
        "vy": x.vy + root * noise.vy,
    }


def radar(x: Any, step: Any) -> dict[str, Any]:
    return {"range": np.sqrt(x.x * x.x + x.y * x.y), "bearing": np.arctan2(x.y, x.x)}


# Over a unit of time, white noise and its integral have variances 1 and 1/3 and covariance 1/2.
_INTEGRATED, _WHITE, _CORRELATION = Gaussian(0, 3**-0.5), Gaussian(0, 1), 3**0.5 / 2

model = Model(
    state={
        "x": State(Gaussian(1000, 10), unit="m", resolution=2),
        "y": State(Gaussian(1000, 10), unit="m", resolution=2),
        "vx": State(Gaussian(10, 2), unit="m/s"),
        "vy": State(Gaussian(-5, 2), unit="m/s"),
    },
    motion=Motion(
        motion,
        noise={"x": _INTEGRATED, "y": _INTEGRATED, "vx": _WHITE, "vy": _WHITE},
        correlation={("x", "vx"): _CORRELATION, ("y", "vy"): _CORRELATION},
    ),
    sensors={
        "radar": Sensor(
            radar,
            noise={"range": Gaussian(0, 5), "bearing": Gaussian(0, 0.005)},
            angles=["bearing"],
        )
    },
)
