"""Drawing one chunk of particles: pick ancestors, move them, weigh them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import EVEN, Cloud
from rtpf.distributions import Gaussian
from rtpf.errors import ModelError
from rtpf.functions import Step, read_only_rows
from rtpf.kernels import affine
from rtpf.legs import Jitter, Legs
from rtpf.model import Model
from rtpf.noise import Noise
from rtpf.sensors import Reading

_STREAMS = 1 << 16  # random streams set aside for each leg


@dataclass(slots=True)
class _Block:
    """An array with its rows ready-made, since slicing costs as much as a small kernel."""

    array: Floats
    rows: list[Floats]
    named: Any


class _Views:
    """The sampler's memory, shaped for chunks of one size."""

    def __init__(self, model: Model, memory: Floats, size: int) -> None:
        def block(index: int, kind: Any) -> _Block:
            array = memory[index, : len(kind._fields) * size].reshape(-1, size)
            return _Block(array, list(array), read_only_rows(kind, array))

        self.states, self.spare = block(0, model.state_type), block(1, model.state_type)
        self.noise = block(2, model.motion.noise_type)
        self.channels = list(memory[3, : _most_channels(model) * size].reshape(-1, size))
        self.log_weights = memory[4, :size]


def _most_channels(model: Model) -> int:
    return max((len(sensor.channels) for sensor in model.sensors.values()), default=1)


class Sampler:
    """Holds one chunk at a time, in buffers that are allocated once."""

    def __init__(self, model: Model, seed: int) -> None:
        self.model, self.seed = model, seed
        rows = max(len(model.names), len(model.motion.noise.names), _most_channels(model))
        self.most = 12288 if rows <= 2 else 6144 if rows <= 6 else 4096
        """The largest chunk: one that stays in cache."""
        self._memory = np.zeros((5, rows * self.most))
        self._standard = Noise(dict.fromkeys(model.names, Gaussian(0, 1)), None, "jitter")
        self._views: dict[int, _Views] = {}

    def _shape(self, size: int) -> _Views:
        if size not in self._views:
            if len(self._views) >= 256:
                del self._views[next(iter(self._views))]
            self._views[size] = _Views(self.model, self._memory, size)
        return self._views[size]

    def draw_into(self, cloud: Cloud, size: int, resample: bool = False) -> None:
        """Add `size` new particles to a cloud. Unless told to, resample only uneven weights."""
        chunk = self._draw(cloud, cloud.legs, cloud.n, size, resample)
        self._weigh_into(chunk, cloud, cloud.readings)

    def parents(self, cloud: Cloud, start: int, size: int) -> Floats:
        """Where some of a cloud's particles were before its last leg, (states, size)."""
        return self._draw(cloud, cloud.legs[:-1], start, size, False).states.array.copy()

    def _draw(self, cloud: Cloud, legs: Legs, start: int, size: int, resample: bool) -> _Views:
        chunk, origin = self._views.get(size) or self._shape(size), cloud.origin
        if origin:
            pick = origin.gather if resample or origin.ess < EVEN * origin.n else origin.carry
            pick(self.seed, cloud.key, start, chunk.states.array, chunk.log_weights)
        else:
            self.model.prior.draw(chunk.states.array, self.seed, cloud.key, 0, start)
            chunk.log_weights.fill(0.0)
        self._move(chunk, legs, 0, cloud.key, start)
        return chunk

    def reweigh_into(self, cloud: Cloud, earlier: Cloud, size: int) -> None:
        """Add the next particles of `earlier`, which lacks only the cloud's last reading."""
        self._weigh_into(self._load(earlier, cloud.n, size), cloud, cloud.readings[-1:])

    def extend(self, cloud: Cloud, legs: Legs) -> None:
        """Move a cloud of one chunk on, along those of `legs` that it has not yet taken."""
        chunk = self._load(cloud, 0, cloud.n)
        self._move(chunk, legs, len(cloud.legs), cloud.key, 0)
        cloud.begin(cloud.serial, cloud.origin, legs, (), cloud.key)
        self._weigh_into(chunk, cloud, ())

    def _load(self, cloud: Cloud, start: int, size: int) -> _Views:
        chunk = self._shape(size)
        chunk.states.array[...] = cloud.particles[:, start : start + size]
        chunk.log_weights[...] = cloud.log_weights[start : start + size]
        return chunk

    def _move(self, chunk: _Views, legs: Legs, first: int, key: int, start: int) -> None:
        motion, stream = self.model.motion, first * _STREAMS
        for leg in legs[first:]:
            stream += _STREAMS
            if isinstance(leg, Step):
                motion.noise.draw(chunk.noise.array, self.seed, key, stream, start)
                self.model.transition.into(
                    chunk.spare.rows, chunk.states.named, chunk.noise.named, leg
                )
                chunk.states, chunk.spare = chunk.spare, chunk.states
            elif isinstance(leg, Jitter):
                states, spare = chunk.states.array, chunk.spare.array
                affine.deviations(states, leg.centre, self.model.angles, spare)
                affine.add_product(leg.pull, spare, states)
                self._standard.draw(spare, self.seed, key, stream, start)
                affine.add_product(leg.spread, spare, states)
            else:
                chunk.states.array[...] += leg.offset[:, None]

    def scatter(self, state: Floats, legs: Legs, size: int) -> Floats:
        """Where copies of one state are after `legs`, (states, size)."""
        chunk = self._shape(size)
        chunk.states.array[...] = state[:, None]
        self._move(chunk, legs, 0, 0, 0)
        return chunk.states.array

    def _weigh_into(self, chunk: _Views, cloud: Cloud, readings: tuple[Reading, ...]) -> None:
        states, log_weights = chunk.states, chunk.log_weights
        for reading in readings:
            reading.sensor.weigh(reading, states.named, chunk.channels, log_weights)
        cloud.append(states.array, log_weights)
        if cloud.ess != cloud.ess:
            self.model.transition.check_finite(states.array)
            if np.all(log_weights < np.inf):
                raise ModelError(f"{self.model.transition.label} returns states too large to sum")
            labels = " or ".join(reading.sensor.function.label for reading in readings)
            raise ModelError(f"{labels} gives a NaN or infinite likelihood for some particles")
