"""The nonlinear growth benchmark (Gordon, Salmond and Smith 1993). The sign of x is ambiguous."""

import math
from typing import Any

from rtpf import Gaussian, Model, Motion, Sensor, State


def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
    return {"x": x.x * (0.5 + 25.0 / (1.0 + x.x * x.x)) + 8 * math.cos(1.2 * step.t) + noise.drive}


def sensor(x: Any, step: Any) -> dict[str, Any]:
    return {"z": x.x * x.x * 0.05}


model = Model(
    state={"x": State(Gaussian(0, math.sqrt(5)), resolution=0.5)},
    motion=Motion(motion, noise={"drive": Gaussian(0, math.sqrt(10))}, period=1),
    sensors={"sensor": Sensor(sensor, noise={"z": Gaussian(0, 1)})},
)
