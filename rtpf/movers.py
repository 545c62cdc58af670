"""Taking a chunk through the prior, a leg of motion or a reading, with every state sampled."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.chunk import Chunk
from rtpf.functions import Step
from rtpf.kernels import batched
from rtpf.model import Model
from rtpf.sensors import Reading
from rtpf.stages import Stage

# The new states will be about mean + spread @ e for standard normal e. Given the chunk, mean,
# spread and a count, this picks the first so many of e, and corrects the chunk's weights.
Steer: TypeAlias = Callable[[Chunk, Floats, Floats, int], Floats]


class Mover:
    linear: list[int] | None = None
    """The marginalised states."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def prior(self) -> Stage:
        return Stage.of_prior(self.model)

    @cached_property
    def motion(self) -> Stage:
        return Stage.of_motion(self.model)

    def begin(self, chunk: Chunk, steer: Steer | None) -> None:
        if steer:
            self._steered(chunk, self.prior, self.model.trial.step, steer)
        else:
            chunk.draw(self.model.prior, chunk.states.array)

    def move(self, chunk: Chunk, step: Step, steer: Steer | None) -> None:
        if steer:
            return self._steered(chunk, self.motion, step, steer)
        states, spare, model = chunk.states, chunk.spare, self.model
        chunk.draw(model.motion.noise, chunk.noise.array)
        model.transition.into(spare.rows, states.named, chunk.noise.named, step)
        chunk.states, chunk.spare = spare, states

    def weigh(self, chunk: Chunk, reading: Reading) -> None:
        reading.sensor.weigh(reading, chunk.states.named, chunk.channels, chunk.log_weights)

    def _steered(self, chunk: Chunk, stage: Stage, step: Step, steer: Steer) -> None:
        noises = stage.noise.gaussian
        points, rows, root = stack(chunk, stage, noises), stage.rows(noises), stage.root(noises)
        if noises:
            mean, slopes = stage.map.jacobian(points, step, rows)
            picked = steer(chunk, mean, batched.product(slopes, root), len(noises))
            gaussians = points[rows]
            batched.add_applied(root, picked, gaussians)
            points[rows] = gaussians
        chunk.states.array[...] = stage.map(points, step)


def stack(chunk: Chunk, stage: Stage, held: list[int]) -> Floats:
    """The chunk's states on top of a draw of the noise, with the `held` noises at their means."""
    points = np.empty((len(stage.scale), chunk.size))
    points[: stage.states], noise = chunk.states.array, points[stage.states :]
    if len(held) < len(noise):
        chunk.draw(stage.noise, noise)
    noise[held] = stage.noise.mean[held, None]
    return points
