"""Beliefs that an operator asks for: afresh, without a sensor, or allowing for unseen motion."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.belief import Belief, Search
from rtpf.dropouts import in_any_direction
from rtpf.engine import Engine
from rtpf.errors import ModelError, Refused
from rtpf.fields import number
from rtpf.functions import Step
from rtpf.legs import Redraw
from rtpf.linearise import mean_move
from rtpf.orientation import Names
from rtpf.parameters import Parameters
from rtpf.regularisation import Wear

CAREFUL = 10  # readings, after a fresh start, whose prediction may be far wider than their noise
WARY = 20  # readings, after unseen motion, in which each is compared with its prediction
_UNSEEN = 2.0  # times the last step that an input drove


def reset(
    engine: Engine, state: Mapping[str, float] | None, std: Mapping[str, float] | None, time: bool
) -> Belief:
    model, old, prior = engine.model, engine.belief, engine.model.prior
    for each in model.orientations:
        state, std = _as_components(each, state, std)
    means, deviations = _by_row(engine, state, "state"), _by_row(engine, std, "std")
    mean, spread, scale = prior.mean.copy(), np.zeros(len(prior.mean)), np.ones(len(prior.mean))
    for row in {*means, *deviations}:
        mean[row], spread[row] = means.get(row, mean[row]), deviations.get(row, prior.std[row])
        scale[row] = 0.0
        if spread[row] < 0:
            raise Refused("out_of_range", f"the std of {model.names[row]!r} must not be negative")
    leg = Redraw.of(mean * (1 - scale), scale, np.diag(spread**2), engine.sampler.linear)
    timeline = old.timeline.begin(model) if time else replace(old.timeline, fresh=True)
    legs = () if scale.all() else (leg,)
    parameters = begun(engine, old.parameters, leg)
    serial, search = old.serial + 1, Search(careful=CAREFUL)
    return Belief(
        timeline, None, legs, parameters, {}, Wear(), serial, old.resets + 1, search=search
    )


def _as_components(names: Names, state: Any, std: Any) -> tuple[Any, Any]:
    """An orientation may be given by its angles. It gets the widest of their deviations."""
    if isinstance(state, Mapping) and (own := {*names.parts, *names.angles} & set(state)):
        if not (q := names.given({name: number(state[name], name) for name in own})):
            detail = f"give all of {list(names.angles)}, or all of {list(names.parts)}, not 0"
            raise Refused("missing_field", detail)
        state = {k: state[k] for k in state if k not in own}
        state.update(zip(names.parts, q, strict=True))
    if isinstance(std, Mapping) and (own := {*names.angles} & set(std)):
        widest = max(number(std[name], name) for name in own)
        std = {k: std[k] for k in std if k not in own} | dict.fromkeys(names.parts, widest / 2)
    return state, std


def begun(engine: Engine, parameters: Parameters, leg: Redraw) -> Parameters:
    """For particles that `leg` takes from the prior: they owe nothing to any parameter."""
    if not (shadow := parameters.sensitivity):
        return parameters
    prior = engine.model.prior
    cov = prior.cov * np.outer(leg.scale, leg.scale) + leg.spread @ leg.spread.T
    shadow = shadow.begun(leg.centre + leg.scale * prior.mean, cov, np.zeros_like(shadow.slope))
    return parameters._replace(sensitivity=shadow)


def dismiss(belief: Belief, sensor: str) -> Belief:
    def others(by_sensor: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in by_sensor.items() if name != sensor}

    streaks, heard, suspicions = map(others, (belief.streaks, belief.heard, belief.suspicions))
    return replace(belief, streaks=streaks, heard=heard, suspicions=suspicions)


def suspect(engine: Engine) -> Belief:
    old = engine.belief
    legs, search = old.legs, old.search._replace(wary=WARY)
    if (unseen := _driven(engine)).any():
        cov = np.diag((_UNSEEN * unseen) ** 2)
        legs += (Redraw.widening(cov, engine.sampler.linear),)
    return replace(old, legs=legs, search=search)


def _driven(engine: Engine) -> Floats:
    """How far the inputs moved the state in the last step that had any."""
    belief, model = engine.belief, engine.model
    legs = (belief.cloud.legs if belief.cloud else ()) + belief.legs
    if driven := [leg for leg in legs if type(leg) is Step and any(leg.u)]:
        step = driven[-1]
        idle = Step(step.t, step.dt, step.u._make([0.0] * len(step.u)), step.p, None)
        with contextlib.suppress(ModelError), np.errstate(all="ignore"):
            state = engine.present(belief.cloud, belief.legs).summary()[0]
            moved = mean_move(model, state, step) - mean_move(model, state, idle)
            return in_any_direction(engine, np.where(np.isfinite(moved), moved, 0.0))
    return np.zeros(len(model.names))


def _by_row(engine: Engine, values: Mapping[str, float] | None, title: str) -> dict[int, float]:
    if not isinstance(values, Mapping | None):
        raise Refused("not_a_number", f"{title} must be a map of numbers by state")
    for name in values or {}:
        if name not in engine.names:
            detail = f"there is no state {str(name)[:80]!r} among {list(engine.names)}"
            raise Refused("unknown_field", detail)
    return {engine.names.index(name): number(x, name) for name, x in (values or {}).items()}
