"""A trial run of a model's functions, so that mistakes show when the model is built."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from rtpf.arrays import Floats
from rtpf.errors import ModelError
from rtpf.functions import Step, UserFunction
from rtpf.motion import Transition
from rtpf.sensors import BaseSensor, Reading, Sensor

if TYPE_CHECKING:
    from rtpf.model import Model

Result = TypeVar("Result")

_PARTICLES = 13
# Inputs and context are made up. A function need only work for one of these (first, spacing).
_GUESSES = ((0.5, 0.125), (0.0, 0.0), (1.0, 0.0), (1000.0, 100.0))


class Trial(NamedTuple):
    """Made-up arguments on which the functions work, for later looks at their structure."""

    states: Floats
    step: Step
    readings: dict[BaseSensor, Reading]


def try_functions(model: Model) -> Trial:
    states = np.empty((len(model.names), _PARTICLES))
    model.prior.draw(states, 0, 0, 0, 0)
    trial = Trial(states, _with_any_guess(partial(_try_motion, model, states)), {})
    for name, sensor in model.sensors.items():
        try:
            trial.readings[sensor] = _with_any_guess(partial(_try_sensor, model, sensor, states))
        except ModelError as error:
            raise ModelError(f"sensor {name!r}: {error}") from error.__cause__
    return trial


def _with_any_guess(trial: Callable[[tuple[float, float]], Result]) -> Result:
    errors = []
    for guess in _GUESSES:
        try:
            with np.errstate(all="ignore"):
                return trial(guess)
        except ModelError as error:
            errors.append(error)
    raise errors[0]


def _made_up(kind: Any, guess: tuple[float, float]) -> Any:
    return kind._make(guess[0] + guess[1] * index for index in range(len(kind._fields)))


def _try_motion(model: Model, states: Floats, guess: tuple[float, float]) -> Step:
    motion, dt = model.motion, model.motion.period or 0.1
    step = Step(dt, dt, _made_up(model.input_type, guess), motion.parameters, None)
    noise = np.empty((len(motion.noise.names), _PARTICLES))
    motion.noise.draw(noise, 0, 1, 0, 0)
    moved = model.move(states, noise, step)
    model.transition.check_finite(moved)
    if not isinstance(motion, Transition):
        _check_alone(model.transition, moved, model.move(states[:, 1:4], noise[:, 1:4], step))
    return step


def _try_sensor(
    model: Model, sensor: BaseSensor, states: Floats, guess: tuple[float, float]
) -> Reading:
    fields = dict.fromkeys(sensor.channels, guess[0])
    fields |= _made_up(sensor.context_type, guess)._asdict()
    reading = sensor.read(fields, 0.1, _made_up(model.input_type, guess), sensor.nominal)
    if isinstance(sensor, Sensor):
        expected = model.expect(sensor, states, reading.step)
        sensor.function.check_finite(expected)
        _check_alone(sensor.function, expected, model.expect(sensor, states[:, 1:4], reading.step))
    elif not np.all(model.log_likelihood(reading, states) < np.inf):
        raise ModelError(f"{sensor.function.label} returns NaN or +inf")
    return reading


def _check_alone(function: UserFunction, among_all: Floats, among_few: Floats) -> None:
    for name, whole, part in zip(function.outputs, among_all, among_few, strict=True):
        if not np.allclose(whole[1:4], part, rtol=1e-9, atol=1e-9 * np.abs(whole).max()):
            raise ModelError(
                f"{function.label} gives another {name!r} for the same particle on a second call; "
                "it must not draw random numbers, keep state or mix particles (sum, mean, norm)"
            )
