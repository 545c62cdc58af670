"""The examples' systems and true runs. Each has a state `x` and a sensor `y`, read at t = k."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtpf import Gamma, Gaussian, Model, Motion, Sensor, State
from rtpf.arrays import Floats
from rtpf.bounds import Bounds
from rtpf_sims.simulation import Simulation


@dataclass(frozen=True)
class System:
    """A model for steps 0 to `steps` - 1. Runs whose state falls to `lowest` are left out."""

    model: Model
    steps: int
    lowest: float = -math.inf

    def run(self, seed: int) -> tuple[Floats, Floats] | None:
        """The true states and the readings, each (steps,); None for a run that is left out."""
        states, readings = [], []
        for topic, fields in self._simulation(seed).messages(self.steps - 1):
            if topic != "truth":
                readings.append(fields["y"])
            elif fields["x"] > self.lowest:
                states.append(fields["x"])
            else:
                return None
        return np.array(states), np.array(readings)

    def bound(self, seeds: list[int]) -> Floats:
        """The Cramér-Rao bound on the filtering error's variance at each step, over these runs."""
        runs = [self._simulation(seed).trajectory(self.steps - 1) for seed in seeds]
        return Bounds(self.model, runs).filtering[:, 0, 0]

    def _simulation(self, seed: int) -> Simulation:
        return Simulation(self.model, {"y": 1.0}, seed=seed)


def quadratic_motion() -> System:
    """Example 1. Once negative, the state can run away to minus infinity, and no filter follows."""

    def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
        return {"x": x.x - 0.2 * x.x * x.x + noise.drive}

    def sensor(x: Any, step: Any) -> dict[str, Any]:
        return {"y": x.x}

    model = Model(
        state={"x": State(Gaussian(0, math.sqrt(1e-3)))},
        motion=Motion(motion, noise={"drive": Gaussian(0, math.sqrt(0.1))}, period=1),
        sensors={"y": Sensor(sensor, noise={"y": Gaussian(0, 0.01)})},
    )
    return System(model, steps=11, lowest=-5.0)


PRIOR_VARIANCE = 12.0
CURVATURE = 0.2


def drift(states: Floats, k: float) -> Floats:
    """Where Example II's states at step `k` go next, before the noise."""
    return 0.5 * states + (1 + math.sin(0.04 * math.pi * k))


def quadratic_sensor(scale: float) -> System:
    """Example II, with a gamma noise of shape 3 and this `scale`."""

    def motion(x: Any, noise: Any, step: Any) -> dict[str, Any]:
        return {"x": drift(x.x, step.t - 1) + noise.drive}

    def sensor(x: Any, step: Any) -> dict[str, Any]:
        return {"y": CURVATURE * x.x * x.x}

    model = Model(
        state={"x": State(Gaussian(0, math.sqrt(PRIOR_VARIANCE)))},
        motion=Motion(motion, noise={"drive": Gamma(3, scale)}, period=1),
        sensors={"y": Sensor(sensor, noise={"y": Gaussian(0, 1)})},
    )
    return System(model, steps=30)
