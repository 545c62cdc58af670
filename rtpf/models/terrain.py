"""Terrain-referenced navigation (Bergman 1999): ground clearance corrects inertial drift.

Each radar altimeter reading comes with the inertial position (`north`, `east`) and the
barometric `altitude`. The true position is the inertial one plus the error states.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpf import Gaussian, Grid, Model, Motion, Sensor, State
from rtpf.coverage import Coverage
from rtpf.rotations import checked_triple, mounted, rotate_euler

_REACH = 3.5  # deviations of the position, within which the map must be real
_LEVEL = 0.3  # the least cosine of a beam's angle from the vertical


def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    dt, root = step.dt, step.dt**0.5
    return {
        "north_error": x.north_error + dt * x.north_drift + root * noise.north,
        "east_error": x.east_error + dt * x.east_drift + root * noise.east,
        "north_drift": x.north_drift + root * noise.north_drift,
        "east_drift": x.east_drift + root * noise.east_drift,
        "baro_bias": x.baro_bias + root * noise.baro,
    }


class Terrain(Model):
    """The model above `ground`, which gives elevation (m) by north and east (m).

    `lever_arm` is the antenna's place (m, forward-right-down). With a `mounting` (roll, pitch, yaw;
    deg) its beam is narrow, and ranges along its own down axis; without, it finds the ground
    straight below. With either, readings also bring `roll`, `pitch` and `yaw`.
    `origin` is the latitude and longitude (rad) of the ground's frame.
    """

    def __init__(
        self,
        ground: Grid,
        coverage: Coverage | None = None,
        origin: tuple[float, float] | None = None,
        *,
        lever_arm: Sequence[float] | None = None,
        mounting: Sequence[float] | None = None,
        position_std: float = 300.0,
        radar_std: float = 4.0,
    ) -> None:
        if lever_arm is not None:
            lever_arm = checked_triple(lever_arm, "lever_arm")
        self.ground, self.origin = ground, origin
        self.lever_arm, self.mounting = lever_arm, mounting
        axis = None
        if mounting is not None:
            axis = [*map(float, rotate_euler(mounted(mounting), (0, 0, 1)))]

        def antenna(x: Any, c: Any) -> tuple[Any, Any, Any]:
            arm = rotate_euler((c.roll, c.pitch, c.yaw), lever_arm) if lever_arm else (0, 0, 0)
            north, east = c.north + arm[0], c.east + arm[1]
            return north + x.north_error, east + x.east_error, c.altitude - arm[2]

        def slant(north: Any, east: Any, up: Any, beam: Any) -> tuple[Any, Any]:
            """The range, by the secant method, and the clearance lost with each metre of it."""
            near, above, descent = 0 * up, up - ground(north, east), beam[2]
            for _ in range(4):
                stride = above / descent
                stride = np.where(abs(stride) < 1, 1.0, stride)
                near, before = near + stride, above
                above = up - near * beam[2] - ground(north + near * beam[0], east + near * beam[1])
                descent = np.maximum((before - above) / stride, _LEVEL)
            return near + above / descent, descent

        def radar(x: Any, step: Any) -> dict[str, Any]:
            c, (north, east, up) = step.c, antenna(x, step.c)
            if not axis:
                return {"clearance": step.p.scale * (up - x.baro_bias - ground(north, east))}
            distance, descent = slant(north, east, up, rotate_euler((c.roll, c.pitch, c.yaw), axis))
            return {"clearance": step.p.scale * (distance - x.baro_bias / descent)}

        def mapped(mean: Any, std: Any, step: Any) -> bool:
            c, (north, east, up) = step.c, antenna(mean, step.c)
            if axis:
                beam = rotate_euler((c.roll, c.pitch, c.yaw), axis)
                if beam[2] < _LEVEL:
                    return False
                distance = (up - ground(north, east)) / beam[2]
                north, east = north + distance * beam[0], east + distance * beam[1]
            reach = _REACH * std.north_error, _REACH * std.east_error
            return not coverage or coverage.holds((north, east), reach)

        attitude = ["roll", "pitch", "yaw"] if lever_arm or axis else []
        super().__init__(
            state={
                "north_error": State(Gaussian(0, position_std), unit="m", resolution=10),
                "east_error": State(Gaussian(0, position_std), unit="m", resolution=10),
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
                    noise={"clearance": Gaussian(0, radar_std)},
                    context=["north", "east", "altitude", *attitude],
                    parameters={"scale": Gaussian(1, 0.02)},
                    applies=mapped if coverage or axis else None,
                )
            },
        )
