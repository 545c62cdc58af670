"""A reading's prediction from a few particles, cheap enough to go with every estimate."""

from __future__ import annotations

import math

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.cloud import Cloud
from rtpf.kernels.blocks import FRESH, INHERIT, PICK, QUASI, TABLE, WALK
from rtpf.kernels.compiler import bare, wrap
from rtpf.legs import Legs
from rtpf.routines import Program
from rtpf.sampler import Sampler
from rtpf.sensors import Reading
from rtpf.workspace import NOWHERE, Source

_QUASI_SIZE, _SIZE = 128, 256  # for a mean within about a twentieth of a deviation


class Glimpse:
    """It uses random numbers of its own, so it changes no other result."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._spare = sampler, sampler.new_cloud(_SIZE)
        self._size, self._quasi = (_QUASI_SIZE, QUASI) if sampler.quasi else (_SIZE, 0)
        self._sensors = {
            sensor: (np.array(sensor.angles), np.zeros((2, len(sensor.angles))))
            for sensor in sampler.model.sensors.values()
        }

    def __call__(self, cloud: Cloud, origin: Cloud | None, legs: Legs) -> list[list[float]]:
        """Each channel's mean, then its variance, without noise, for a cloud's last reading.

        `origin` and `legs` are the belief from before that reading.
        """
        sampler, reading = self._sampler, cloud.readings[-1]
        alone = len(cloud.readings) == 1 and cloud.origin is origin
        unguided = not (sampler.proposal and cloud.lead and cloud.lead[0] is reading)
        # A function that runs in NumPy may cost as much for a few particles as for all. So the
        # step's own particles serve, with the weights that they had before the reading.
        if cloud.noted and unguided:
            if cloud.noted > 1:
                return self._moments(reading, cloud.notes, 1, cloud.notes[0].copy(), cloud.n)
            if alone:
                source = cloud.rows, cloud.notes[0], cloud.order, cloud.n, 0, 0.0
                program = sampler.composer.expecting(False, (), reading)
                return self._run(program, reading, PICK | INHERIT | WALK, source, cloud, _SIZE)

        own = cloud.program if alone and unguided else None
        program = sampler.composer.expecting(origin.varied if origin else None, legs, reading, own)
        if origin is None:
            how, source = FRESH, NOWHERE
        elif origin.even:
            how, source = PICK | INHERIT, sampler.ancestry.kept(origin, sampler.seed)
            how |= TABLE * sampler.quasi
        else:
            how, source = PICK | TABLE, sampler.ancestry.resampled(origin, sampler.seed)
        if origin and sampler.linear:
            self._spare.shared[0] = origin.shared[1]
        return self._run(program, reading, how | self._quasi, source, cloud, self._size)

    def _run(
        self, program: Program, reading: Reading, how: int, source: Source, cloud: Cloud, size: int
    ) -> list[list[float]]:
        spare, workspace = self._spare, self._sampler.workspace
        spare.key = -(2**61) - cloud.serial
        workspace.run(program, how, source, spare, 0, size, (0, size), self._sampler.seed)
        results = workspace.scratch_of(program)
        return self._moments(reading, results, program.outputs, spare.log_weights, size)

    def _moments(
        self, reading: Reading, rows: Floats, first: int, logs: Floats, n: int
    ) -> list[list[float]]:
        angles, out = self._sensors[reading.sensor]
        _weighted_moments(rows, first, logs, n, angles, out)
        return out.tolist()

    def warm_up(self, reading: Reading) -> None:
        for varied in {False, bool(self._sampler.linear)}:
            self._sampler.composer.expecting(varied, (), reading)
        self._moments(reading, self._spare.rows, 0, self._spare.log_weights, 0)


@bare
def _weighted_moments(
    rows: Floats, first: int, logs: Floats, n: int, angles: Flags, out: Floats
) -> None:
    """Of the rows from `first` on. It spoils `logs`, and passes over values that are not finite."""
    peak = -math.inf
    for i in range(n):
        peak = logs[i] if logs[i] > peak else peak
    for i in range(n):
        logs[i] = 1.0 if logs[i] == peak else math.exp(logs[i] - peak)
    for row in range(angles.size):
        # Around one of their own, so that angles do not split across +-pi.
        centre = total = gaps = squares = 0.0
        for i in range(n):
            value, weight = rows[first + row, i], logs[i]
            if weight > 0.0 and abs(value) < math.inf:
                if total == 0.0:
                    centre = value
                gap = wrap(value - centre) if angles[row] else value - centre
                total += weight
                gaps += weight * gap
                squares += weight * gap * gap
        out[0, row] = centre + gaps / total
        out[1, row] = max(squares / total - (gaps / total) ** 2, 0.0)
