"""Readings and moves set against the truth, as functions of the uncertain parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.layout import Layout
from rtpf.cloud import wrapped
from rtpf.errors import Refused
from rtpf.fields import Fields, number, optional
from rtpf.functions import Step
from rtpf.innovation import noise_reach
from rtpf.kernels.kalman import carried
from rtpf.linearise import mean_move
from rtpf.model import MOTION, Model
from rtpf.sensors import Sensor

_STEP_ERROR = 0.01  # of a move, for states that the motion's noise does not reach


class Comparison(NamedTuple):
    """observed = expect(parameters) + noise, which has the covariance `cov`.

    `expect` maps columns to columns. `reach` is how far the noise goes within the gate: a row for
    below, and one for above.
    """

    observed: Floats
    expect: Callable[[Floats], Floats]
    cov: Floats
    reach: Floats

    def linearised(self, mean: Floats, out: Floats) -> tuple[Floats, Floats]:
        """The gap at `mean`, and the steeper slopes to either side by each column of `out`.

        A derivative in their place would shut a curved sensor out at the gate.
        """
        size = len(mean)
        with np.errstate(all="ignore"):
            points = np.concatenate((np.zeros((size, 1)), out, -out), 1) + mean[:, None]
            values = self.expect(points)
            centre, swings = values[:, 0], values[:, 1:] - values[:, :1]
        if not np.isfinite(centre).all():
            raise Refused("no_reference", "the reference lacks a state that the sensor needs")
        if not np.isfinite(swings).all():
            swings = np.nan_to_num(swings)
        up, down = swings[:, :size], swings[:, size:]
        swings = np.where(np.abs(up) > np.abs(down), up, -down)
        return self.observed - centre, np.asarray(np.linalg.solve(out.T, swings.T).T, float)


def of_reading(
    layout: Layout, name: str, fields: Fields, state: Fields, t: float, inputs: Fields, gate: float
) -> Comparison:
    model, sensor = layout.model, layout.model.sensor(name)
    if not isinstance(sensor, Sensor) or not sensor.prior.std.any():
        raise Refused("unknown_parameter", f"the sensor {name!r} has no parameter with a prior")
    reading = sensor.read(fields, t, model.held(inputs), sensor.nominal)
    if not reading.present:
        raise Refused("empty", "the reading has none of the sensor's channels")
    true, rows = _true(model, state), reading.present
    observed = (np.array(reading.values) - sensor.noise.mean)[rows]
    angles = [sensor.angles[row] for row in rows]

    def expect(free: Floats) -> Floats:
        expected = layout.sensors[name].values(reading.step, layout.stacked(true, name, free))
        return _near(observed, expected.take(rows, axis=0), angles)

    reach = np.array([noise_reach(part, gate) for part in sensor.noise.parts]).T * reading.stretch
    return Comparison(observed, expect, sensor.noise_cov(reading), reach[:, rows])


def of_move(
    layout: Layout,
    states: tuple[Fields, Fields],
    t: float,
    dt: float,
    inputs: Fields,
    gate: float,
    mean: Floats,
) -> Comparison:
    """`mean` are the parameters at which the noise is taken."""
    model, period = layout.model, layout.model.motion.period
    if not model.motion.prior.std.any():
        raise Refused("unknown_parameter", "the motion has no parameter with a prior")
    if not number(dt, "dt") > 0 or (period and round(dt / period) != 1):
        raise Refused("no_reference", f"true states {dt} s apart are not one step of the motion")
    before, after = (_true(model, each) for each in states)
    if not np.isfinite([before, after]).all():
        raise Refused("no_reference", "the motion needs every state from the reference")
    step = Step(t, period or dt, model.held(inputs), model.motion.parameters, None)
    seed = hash(t) % 1_000_003 / 1_000_003  # or a sampler's own error would never average out

    def expect(free: Floats) -> Floats:
        moved = [mean_move(model, before, layout.step(MOTION, step, each), seed) for each in free.T]
        return _near(after, np.array(moved).T, model.angles.tolist())

    present, size = layout.step(MOTION, step, mean), len(before)
    moved, jacobian, noise_cov = layout.motion(before, model.prior.std.tolist(), present)
    cov = carried(jacobian, noise_cov, size, np.zeros((size, size)))
    move = np.abs(wrapped(np.array([moved, after]).T - before[:, None], model.angles)).max(axis=1)
    cov = cov + np.diag((_STEP_ERROR * move + 1e-9 * np.abs(after) + 1e-100) ** 2)
    return Comparison(after, expect, cov, np.outer([gate, gate], np.sqrt(cov.diagonal())))


def _near(observed: Floats, expected: Floats, angles: list[bool]) -> Floats:
    """`expected`, with its angles within half a turn of those observed."""
    column = observed[:, None]
    return column - wrapped(column - expected, angles) if any(angles) else expected


def _true(model: Model, state: Fields) -> Floats:
    return np.array([optional(state, name) for name in model.names], dtype=float)
