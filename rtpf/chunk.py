"""The particles being worked on, in buffers that are allocated once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Gaussian, Uniform
from rtpf.functions import Step, read_only_rows
from rtpf.model import Model
from rtpf.noise import Noise


@dataclass(slots=True)
class Block:
    """An array with its rows ready-made, since slicing costs as much as a small kernel."""

    array: Floats
    rows: list[Floats]
    named: Any


class Chunk:
    """The buffers shaped for one size, and which random numbers belong to the particles in them.

    A `quiet` chunk gets every noise at its mean. `root` is a square root of the marginalised
    states' covariance, and `memo` holds what all of a cloud's chunks would work out alike.
    """

    root: Floats
    memo: dict[Step, Any]

    def __init__(self, model: Model, pool: Chunks, size: int) -> None:
        def rows(index: int, count: int) -> Floats:
            return pool.memory[index, : count * size].reshape(count, size)

        def block(index: int, kind: Any) -> Block:
            array = rows(index, len(kind._fields))
            return Block(array, list(array), read_only_rows(kind, array))

        self.states, self.spare = block(0, model.state_type), block(1, model.state_type)
        self.noise = block(2, model.motion.noise_type)
        self.channels = list(rows(3, pool.channels))
        self.log_weights, self.ancestors = pool.memory[4, :size], pool.ancestors[:size]
        self.size, self._pool, self.quiet = size, pool, False
        self.seed = self.key = self.start = self.stream = 0

    def draw(self, noise: Noise, out: Floats) -> None:
        if self.quiet:
            out[...] = noise.mean[:, None]
        else:
            noise.draw(out, self.seed, self.key, self.stream, self.start)

    def normals(self, rows: int) -> Floats:
        """Standard normals, apart from the leg's own noise."""
        out = np.zeros((rows, self.size))
        if not self.quiet:
            self._pool.normal.draw(out, self.seed, self.key, self.stream + STREAMS // 2, self.start)
        return out

    def uniforms(self) -> Floats:
        out = np.empty((1, self.size))
        self._pool.uniform.draw(out, self.seed, self.key, self.stream + STREAMS - 1, self.start)
        return np.asarray(out[0])


STREAMS = 1 << 16  # random streams set aside for each leg


class Chunks(dict[int, Chunk]):
    """Chunks by size. They share their memory, so only one is in use at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.channels = max((len(each.channels) for each in model.sensors.values()), default=1)
        rows = max(len(model.names), len(model.motion.noise.names), self.channels)
        self.most = 12288 if rows <= 2 else 6144 if rows <= 6 else 4096
        """The largest chunk: one that stays in cache."""
        self.memory = np.zeros((5, rows * self.most))
        self.ancestors = np.zeros(self.most, dtype=np.uint32)
        self.normal = Noise({str(row): Gaussian(0, 1) for row in range(rows)}, None, "")
        self.uniform = Noise({"share": Uniform(0, 1)}, None, "")

    def __missing__(self, size: int) -> Chunk:
        if len(self) >= 256:
            del self[next(iter(self))]
        self[size] = Chunk(self._model, self, size)
        return self[size]
