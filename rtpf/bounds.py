"""The posterior Cramér-Rao bound: an error covariance that no estimator can beat.

The recursions of Tichavský, Muravchik and Nehorai (1998) and of Šimandl, Královec and Tichavský
(2001) are arranged here so that neither the prior's covariance nor the motion's, Q, is inverted.
Their E[F'Q⁻¹F] splits into a part from the mean Jacobian, which moves a covariance as a Kalman
filter does, and a part from its scatter, which counts like a reading of the state before the move.

Where their assumptions fail, these stand in, and the result is a guide rather than a strict bound:

- for noise that is not additive, its linearised covariance, averaged over the runs;
- for a singular Q, its pseudo-inverse, which matters only if the Jacobian varies where Q is zero;
- for a prior with an edge, such as a uniform one, the Gaussian of the same variance.

Inputs, context and the sensors' parameters count as known.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.derivatives import differentiate
from rtpf.distributions import Distribution, Gaussian
from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.noise import Noise
from rtpf.sensors import Sensor

_SINGULAR = 1e-7  # eigenvalues of a correlation below this may be the differences' rounding


class Event(NamedTuple):
    """One call of a model's function in a true run, with the `state` (d,) that it was given.

    `sensor` is None for the motion.
    """

    sensor: str | None
    step: Step
    state: Floats


Function: TypeAlias = Callable[[Floats, Step], Floats]


class _Move(NamedTuple):
    jacobian: Floats
    noise: Floats
    scatter: Floats

    def forward(self, cov: Floats) -> Floats:
        return self.jacobian @ _combined(cov, self.scatter) @ self.jacobian.T + self.noise

    def backward(self, information: Floats) -> Floats:
        return self.scatter + self.jacobian.T @ _combined(information, self.noise) @ self.jacobian


class Bounds:
    """The bounds for a model, given simulated `runs` such as `Simulation.trajectory` makes.

    A step is an instant with readings. `t` (steps,) has their times, and each bound is an array
    (steps, d, d) in the order of the model's states. The runs must share their times, and are
    read in step with one another, so they may be generators. Raises `ModelError` if there is no
    bound.
    """

    def __init__(self, model: Model, runs: Iterable[Iterable[Event]]) -> None:
        if isinstance(model.motion, Transition):
            raise ModelError("there is no bound for a Transition: a sampler has no derivatives")
        self._prior = cov = _inverse_information(model.prior, None)
        self._moves: list[list[_Move]] = []  # those that lead up to each step
        self._information: list[Floats] = []  # in each step's readings
        times: list[float] = []
        filtered: list[Floats] = []
        moves: list[_Move] = []
        averages = _Averages(model)
        for events in itertools.zip_longest(*runs):
            if None in events or len({(each.sensor, each.step.t) for each in events}) > 1:
                raise ValueError("the runs must have the same sensors at the same times")
            spread, t = np.sqrt(np.abs(cov.diagonal())), events[0].step.t
            if events[0].sensor is None:
                moves.append(averages.move(events, spread))
                cov = moves[-1].forward(cov)
                continue
            if times[-1:] != [t]:
                times.append(t)
                filtered.append(cov)
                self._moves.append([])
                self._information.append(np.zeros_like(cov))
            information = averages.information(events, spread)
            self._moves[-1] += moves
            self._information[-1] += information
            filtered[-1] = cov = _combined(cov, information)
            moves = []
        if not times:
            raise ValueError("the runs hold no readings")
        self.t: Floats = np.array(times)
        self.filtering: Floats = np.array(filtered)

    def prediction(self, horizon: int = 1) -> Floats:
        """For each step's state, given the readings up to `horizon` steps before it."""
        _check_steps("horizon", horizon)
        bounds = np.empty_like(self.filtering)
        for index in range(len(bounds)):
            last = max(index - horizon, -1)
            cov = self.filtering[last] if last >= 0 else self._prior
            for move in itertools.chain(*self._moves[last + 1 : index + 1]):
                cov = move.forward(cov)
            bounds[index] = cov
        return bounds

    def smoothing(self, lag: int) -> Floats:
        """For each step's state, given the readings up to `lag` steps after it, or to the end."""
        _check_steps("lag", lag)
        bounds = np.empty_like(self.filtering)
        for index, cov in enumerate(self.filtering):
            information = np.zeros_like(cov)
            for later in range(min(index + lag, len(bounds) - 1), index, -1):
                information = information + self._information[later]
                for move in reversed(self._moves[later]):
                    information = move.backward(information)
            bounds[index] = _combined(cov, information)
        return bounds


class _Averages:
    """Expectations over the runs, for one event of each. `spread` (d,) sizes the differences."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._cov = cache(_inverse_information)

    def move(self, events: Sequence[Event], spread: Floats) -> _Move:
        model, noise, size = self._model, self._model.motion.noise, len(spread)
        jacobians = _jacobians(
            lambda columns, step: model.move(columns[:size], columns[size:], step),
            [event._replace(state=np.append(event.state, noise.mean)) for event in events],
            np.append(spread, noise.std),
            model.angles,
        )
        in_state, in_noise = jacobians[..., :size], jacobians[..., size:]
        mean = in_state.mean(axis=0)
        cov = _mean_square(in_noise.mT, self._cov(noise, "the motion"))
        return _Move(mean, cov, _mean_square(in_state - mean, _pseudo_inverse(cov)))

    def information(self, events: Sequence[Event], spread: Floats) -> Floats:
        name = str(events[0].sensor)
        sensor = self._model.sensor(name)
        if not isinstance(sensor, Sensor):
            raise ModelError(f"there is no bound for {name!r}: a Likelihood cannot be simulated")
        jacobians = _jacobians(partial(self._model.expect, sensor), events, spread, sensor.angles)
        weight = np.asarray(np.linalg.inv(self._cov(sensor.noise, f"sensor {name!r}")), float)
        return _mean_square(jacobians, weight)


def fisher_information(distribution: Distribution) -> float:
    """What one draw tells about a shift of the distribution; infinite if its density has an edge.

    It is 4 ∫ (d√p/dx)² dx, summed on two grids: at an edge the sum grows as the grid is refined.
    """
    tail = np.geomspace(1e-9, 1e-3, 200)
    uniforms = np.concatenate((tail, np.linspace(1e-3, 1 - 1e-3, 4000)[1:-1], 1 - tail))
    draws = distribution.from_uniform(uniforms)
    beyond = np.ptp(draws) * np.geomspace(1e-9, 1, 50)
    knots = np.unique(np.concatenate((draws.min() - beyond, draws, draws.max() + beyond)))
    sums = []
    for parts in (8, 64):
        grid = np.unique(np.linspace(knots[:-1], knots[1:], parts, endpoint=False))
        with np.errstate(all="ignore"):
            logs = np.nan_to_num(distribution.log_density(grid), nan=-np.inf)
            root = np.exp((logs - logs.max()) / 2)
            sums.append(
                4 * np.sum(np.diff(root) ** 2 / np.diff(grid)) / np.trapezoid(root**2, grid)
            )
    return float(sums[1]) if sums[1] < 1.01 * sums[0] else np.inf


def _inverse_information(noise: Noise, owner: str | None) -> Floats:
    """A prior has no `owner`, and keeps its variance where it has no Fisher information."""
    cov: Floats = noise.cov.copy()
    for row, (name, part) in enumerate(zip(noise.names, noise.parts, strict=True)):
        if isinstance(part, Gaussian):
            continue
        information, fault = np.inf, "has no log_density"
        with suppress(ModelError):
            information, fault = fisher_information(part), "has an edge in its density"
        if information < np.inf:
            cov[row, row] = 1 / information
        elif owner:
            raise ModelError(
                f"there is no bound: the noise {name!r} of {owner} {fault}, "
                "so it has no finite Fisher information"
            )
    return cov


def _jacobians(
    function: Function, events: Sequence[Event], spread: Floats, angles: Flags | list[bool]
) -> Floats:
    """(runs, outputs, arguments), from differences that are taken for all runs at once."""
    points = np.array([event.state for event in events])
    steps = [event.step for event in events]

    def shifted(offsets: Floats) -> Floats:
        values = _evaluate(function, points[:, :, None] + offsets, steps)
        return values.reshape(-1, offsets.shape[1])

    scale = np.maximum(spread, 1e-6 * np.abs(points).max(axis=0))
    with np.errstate(all="ignore"):
        _, rows = differentiate(shifted, np.zeros(len(scale)), scale, np.tile(angles, len(steps)))
    if not np.isfinite(rows).all():
        owner = f"sensor {events[0].sensor!r}" if events[0].sensor else "the motion"
        raise ModelError(f"there is no bound: {owner} has no derivative at t = {steps[0].t}")
    return rows.reshape(len(steps), len(angles), len(scale))


def _evaluate(function: Function, columns: Floats, steps: Sequence[Step]) -> Floats:
    """(runs, outputs, n) from `columns` (runs, arguments, n), where each run has its own step."""
    runs, size, count = columns.shape
    first = steps[0]
    u, p, c = (_spread_out([getattr(step, name) for step in steps], count) for name in "upc")
    # A function may need its inputs, parameters and context as scalars: it then fails or mixes
    # the runs, and is called for each run instead.
    with suppress(ModelError):
        joined = function(
            columns.swapaxes(0, 1).reshape(size, -1), Step(first.t, first.dt, u, p, c)
        )
        values = joined.reshape(-1, runs, count).swapaxes(0, 1)
        shared = u is first.u and p is first.p and c is first.c
        if shared or all(
            np.allclose(values[run], function(columns[run], steps[run]), rtol=1e-12, atol=0)
            for run in (0, -1)
        ):
            return values
    return np.array([function(*each) for each in zip(columns, steps, strict=True)])


def _spread_out(records: list[Any], count: int) -> Any:
    """One record for all runs, in which a field that differs has `count` entries for each."""
    first = records[0]
    if records.count(first) == len(records):
        return first
    fields = zip(*records, strict=True)
    return first._make(
        each[0] if len(set(each)) == 1 else np.repeat(each, count) for each in fields
    )


def _mean_square(matrices: Floats, weight: Floats) -> Floats:
    """The mean of A' weight A over `matrices` (runs, rows, columns)."""
    return np.asarray((matrices.mT @ weight @ matrices).mean(axis=0))


def _pseudo_inverse(cov: Floats) -> Floats:
    # Through the correlation, so that the states' units do not decide what counts as singular.
    std = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1.0))
    scale = np.outer(std, std)
    return np.asarray(np.linalg.pinv(cov / scale, _SINGULAR, hermitian=True) / scale)


def _combined(matrix: Floats, other: Floats) -> Floats:
    """(matrix⁻¹ + other)⁻¹, also where either is singular."""
    result = np.linalg.solve(np.eye(len(matrix)) + matrix @ other, matrix)
    return np.asarray((result + result.T) / 2)


def _check_steps(name: str, steps: int) -> None:
    if steps < 0:
        raise ValueError(f"{name} must be zero or more steps, not {steps}")
