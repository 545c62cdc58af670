"""A model in which the uncertain parameters are states, after the model's own."""

from __future__ import annotations

import copy
import functools
import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.model import MOTION, Model, State
from rtpf.motion import Transition
from rtpf.noise import Noise
from rtpf.sensors import Sensor

# Given a function of a step, the step, and arrays by parameter: the function's result for those.
_Vary = Callable[[Callable[[Step], Any], Step, Mapping[str, Any], Noise], Any]

# Filters of one model share its joint model, as their snapshots' readings name its sensors.
_JOINT = weakref.WeakValueDictionary[Model, Model]()


def joint_model(model: Model) -> Model:
    if (joint := _JOINT.get(model)) is None:
        try:
            joint = _joint(model, _as_arrays)
        except ModelError:  # a function needs its parameters as plain numbers
            joint = _joint(model, _to_first_order)
        _JOINT[model] = joint
    return joint


def kalman_parameters(model: Model, joint: Model) -> list[str]:
    """Those of the joint model's states that each particle can carry in a Kalman filter.

    Sampled ones dwindle to a few values if the true mode was once unlikely; these do not.
    """
    if isinstance(model.motion, Transition):
        return []
    names, carried = iter(joint.names[len(model.names) :]), []
    for owner, prior in model.priors.items():
        sensor = model.sensors.get(owner)
        gaussian = not isinstance(sensor, Sensor) or sensor.noise.all_gaussian
        for row, name in zip(np.flatnonzero(prior.std), names, strict=False):
            carried += [name] if gaussian and row in prior.gaussian else []
    return carried


def _joint(model: Model, vary: _Vary) -> Model:
    own, state, rows = len(model.names), dict(model.state), dict[str, dict[str, int]]()
    correlation = dict(model.correlation or {})
    for owner, prior in model.priors.items():
        for name, part, std in zip(prior.names, prior.parts, prior.std, strict=True):
            if std:
                rows.setdefault(owner, {})[name] = len(state)
                state[f"{name}_parameter_{len(state)}"] = State(part)
        names = {prior.names.index(k): list(state)[row] for k, row in rows.get(owner, {}).items()}
        for a, b in itertools.combinations(names, 2):
            if prior.correlation[a, b]:
                correlation[names[a], names[b]] = prior.correlation[a, b]

    def varied(owner: str, prior: Noise, function: Callable[..., Any]) -> Callable[..., Any]:
        sampled = rows[owner] if prior.std.any() else {}

        @functools.wraps(function)
        def call(x: Any, *arguments: Any) -> Any:
            bound = functools.partial(function, model.state_type._make(x[:own]), *arguments[:-1])
            return vary(bound, arguments[-1], {k: x[row] for k, row in sampled.items()}, prior)

        return call

    motion, sensors = copy.copy(model.motion), {}
    move, constants = varied(MOTION, motion.prior, motion.function), list(state)[own:]

    @functools.wraps(move)
    def move_all(x: Any, noise: Any, step: Step) -> Any:
        return {**move(x, noise, step), **dict(zip(constants, x[own:], strict=True))}

    motion.function = move_all
    for name, sensor in model.sensors.items():
        sensors[name] = twin = copy.copy(sensor)
        twin.function = sensor.function.replaced(
            varied(name, sensor.prior, sensor.function.function)
        )
    return Model(state, motion, sensors, inputs=model.inputs, correlation=correlation)


def _as_arrays(
    function: Callable[[Step], Any], step: Step, values: Mapping[str, Any], prior: Noise
) -> Any:
    return function(step.having(step.p._replace(**values)) if values else step)


def _to_first_order(
    function: Callable[[Step], Any], step: Step, values: Mapping[str, Any], prior: Noise
) -> Any:
    result = centre = function(step)
    for name, value in values.items():
        nominal, nudge = getattr(step.p, name), 0.01 * float(prior.std[prior.names.index(name)])
        nudged = function(step.having(step.p._replace(**{name: nominal + nudge})))
        times = (value - nominal) / nudge
        result = {key: each + (nudged[key] - centre[key]) * times for key, each in result.items()}
    return result
