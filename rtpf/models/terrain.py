"""Terrain-referenced navigation (Bergman 1999): ground clearance corrects inertial drift.

Each radar altimeter reading comes with the inertial position (`north`, `east`) and the
barometric `altitude`. The true position is the inertial one plus the error states.
"""

from typing import Any

from rtpf import Gaussian, Grid, Model, Motion, Sensor, State


def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    dt, root = step.dt, step.dt**0.5
    return {
        "north_error": x.north_error + dt * x.north_drift + root * noise.north,
        "east_error": x.east_error + dt * x.east_drift + root * noise.east,
        "north_drift": x.north_drift + root * noise.north_drift,
        "east_drift": x.east_drift + root * noise.east_drift,
        "baro_bias": x.baro_bias + root * noise.baro,
    }


def over(ground: Grid) -> Model:
    """The model above `ground`, which gives elevation (m) by north and east (m)."""

    def radar(x: Any, step: Any) -> dict[str, Any]:
        elevation = ground(step.c.north + x.north_error, step.c.east + x.east_error)
        return {"clearance": step.p.scale * (step.c.altitude - x.baro_bias - elevation)}

    return Model(
        state={
            "north_error": State(Gaussian(0, 300), unit="m", resolution=10),
            "east_error": State(Gaussian(0, 300), unit="m", resolution=10),
            "north_drift": State(Gaussian(0, 1), unit="m/s"),
            "east_drift": State(Gaussian(0, 1), unit="m/s"),
            "baro_bias": State(Gaussian(0, 20), unit="m"),
        },
        motion=Motion(
            motion,
            noise={
                "north": Gaussian(0, 1),
                "east": Gaussian(0, 1),
                "north_drift": Gaussian(0, 0.05),
                "east_drift": Gaussian(0, 0.05),
                "baro": Gaussian(0, 0.2),
            },
        ),
        sensors={
            "radar": Sensor(
                radar,
                noise={"clearance": Gaussian(0, 4)},
                context=["north", "east", "altitude"],
                parameters={"scale": Gaussian(1, 0.02)},
            )
        },
    )
