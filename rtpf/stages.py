"""A model's prior, motion and sensors as maps that can be linearised in states and noise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpf.derivatives import Differentiable, curved_outputs
from rtpf.functions import Step, UserFunction
from rtpf.kernels.matrices import root
from rtpf.model import Model
from rtpf.noise import Noise


class Stage:
    """new states = `map`(states stacked on noise). The prior is one whose noise is the state."""

    def __init__(self, model: Model, function: UserFunction, noise: Noise, kind: Any) -> None:
        self.noise, self.scale = noise, np.concatenate((model.prior.std, noise.std))
        self.map = Differentiable(function, (model.state_type, kind), self.scale, model.angles)
        self.states = len(model.names)
        draws = np.empty((len(noise.names), model.trial.states.shape[1]))
        noise.draw(draws, 0, 1, 0, 0)
        self.trial_points = np.vstack((model.trial.states, draws))
        self.trial_step = model.trial.step

    @classmethod
    def of_prior(cls, model: Model) -> Stage:
        def prior(x: Any, noise: Any, step: Step) -> Any:
            return noise._asdict()

        function = UserFunction(prior, "the prior", model.names)
        return cls(model, function, model.prior, model.state_type)

    @classmethod
    def of_motion(cls, model: Model) -> Stage:
        return cls(model, model.transition, model.motion.noise, model.motion.noise_type)

    def rows(self, noises: Sequence[int]) -> list[int]:
        """Where some of the noises are in the stack."""
        return [self.states + row for row in noises]

    def root(self, noises: Sequence[int]) -> list[list[float]]:
        """A square root of some noises' covariance."""
        lower: list[list[float]] = root(self.noise.cov[np.ix_(noises, noises)].copy()).tolist()
        return lower

    def curved(self, rows: Sequence[int]) -> list[int]:
        """The new states that are not affine in some rows of the stack."""
        return curved_outputs(
            lambda points: self.map(points, self.trial_step), self.trial_points, rows, self.scale
        )


def sensor_maps(model: Model) -> dict[Any, Differentiable]:
    """For each sensor, the map from states to its function's results."""
    return {
        sensor: Differentiable(sensor.function, (model.state_type,), model.prior.std, sensor.angles)
        for sensor in model.sensors.values()
    }
