"""A wheeled vehicle with odometry and radio ranges to beacons at known places."""

import math
from typing import Any

import numpy as np

from rtpf import Gaussian, Input, Model, Motion, Sensor, State, StudentT, Uniform


def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    # Errors add up as random walks: in distance, in angle turned, and a little in time.
    distance, turn = step.u.distance, step.u.turn
    slip = np.sqrt(0.1**2 * abs(distance) + 0.01**2 * step.dt)
    swerve = np.sqrt(0.005**2 * abs(distance) + 0.02**2 * abs(turn) + 0.002**2 * step.dt)
    course = x.heading + turn / 2
    return {
        "x": x.x + distance * np.cos(course) + slip * noise.x,
        "y": x.y + distance * np.sin(course) + slip * noise.y,
        "heading": x.heading + turn + swerve * noise.heading,
    }


def radio(x: Any, step: Any) -> dict[str, Any]:
    distance = np.sqrt((x.x - step.c.beacon_x) ** 2 + (x.y - step.c.beacon_y) ** 2)
    return {"range": step.p.scale * distance + step.p.bias}


model = Model(
    state={
        "x": State(Uniform(-100, 100), unit="m", resolution=0.25),
        "y": State(Uniform(-100, 100), unit="m", resolution=0.25),
        "heading": State(Uniform(-math.pi, math.pi), unit="rad", resolution=0.1, angle=True),
    },
    motion=Motion(motion, noise=dict.fromkeys(["x", "y", "heading"], Gaussian(0, 1))),
    inputs={"odometry": Input("distance", "turn", increments=True)},
    sensors={
        "radio": Sensor(
            radio,
            noise={"range": StudentT(0, 0.6, dof=8)},
            context=["beacon_x", "beacon_y"],
            parameters={"scale": Gaussian(1, 0.1), "bias": Gaussian(0, 0.5)},
        )
    },
)
