"""Estimates for other times than the present."""

from __future__ import annotations

import math

import numpy as np

from rtpf.cloud import Cloud
from rtpf.engine import Engine
from rtpf.estimate import Estimate
from rtpf.functions import Step
from rtpf.gate import add_doubt, health
from rtpf.oriented import fold, oriented
from rtpf.prediction import SIZE

_MOST_STEPS = 1000  # of a forecast, unless its step is given


def forecast(engine: Engine, t: float, longest: float | None) -> Estimate:
    belief, model = engine.belief, engine.model
    timeline, steps = belief.timeline, list[Step]()
    span = t - timeline.t if timeline.start is not None and not timeline.fresh else 0.0
    if longest is None:
        longest = max(timeline.dt, span / _MOST_STEPS)
    elif not longest > 0:
        raise ValueError(f"step must be positive, not {longest}")
    count = math.ceil(span / longest - 1e-9) if span > 0 else 1
    for time in [*(timeline.t + span * index / count for index in range(1, count)), t]:
        timeline, more = timeline.reach(model, time)
        steps += more
    parameters, moves = belief.parameters.moved(tuple(steps))
    size = max(belief.cloud.n if belief.cloud else 0, SIZE)
    cloud, key = engine.sampler.new_cloud(size), -(2**62) - belief.serial
    cloud.begin(key, belief.cloud, belief.legs + moves, (), key)
    engine.sampler.draw_into(cloud, size)
    estimate = _estimate(engine, t, engine.names, cloud)
    add_doubt(belief, estimate.cov)
    if parameters.sensitivity:
        estimate.cov[...] += parameters.sensitivity.state_cov()
    return oriented(estimate, model.orientations, cloud.linear) if model.orientations else estimate


def smoothed(engine: Engine) -> Estimate | None:
    """Past particles, weighted by their present descendants (Kitagawa 1996)."""
    cloud = engine.belief.cloud
    if cloud is None or not cloud.lineage:
        return None
    back = engine.lag + (not cloud.readings)
    if len(generations := cloud.past[-back:]) < back:
        return None
    ancestors = cloud.parents[: cloud.n]
    for generation in reversed(generations[1:]):
        ancestors = generation.parents.take(ancestors)
    names, linear = engine.names, cloud.linear
    rows = [row for row in range(len(names)) if row not in linear]
    particles = generations[0].particles.take(rows, axis=0)
    # Descendants' weights are pooled, so that the effective size counts distinct ancestors.
    weights = np.bincount(ancestors, cloud.weights(), particles.shape[1])
    past = Cloud(cloud.angles[rows], len(weights))
    with np.errstate(divide="ignore"):
        past.append(particles, np.log(weights))
    estimate = _estimate(engine, generations[0].t, tuple(names[row] for row in rows), past)
    if shadow := engine.belief.parameters.sensitivity:
        estimate.cov[...] += shadow.state_cov()[np.ix_(rows, rows)]
    return oriented(estimate, engine.model.orientations) if engine.model.orientations else estimate


def _estimate(engine: Engine, t: float, names: tuple[str, ...], cloud: Cloud) -> Estimate:
    belief = engine.belief
    fold(cloud, names, engine.model.orientations)
    worst = max(health(belief, belief.cloud), health(belief, cloud))
    versions, summary = belief.parameters.versions, cloud.summary()[: 2 + len(names), : len(names)]
    return Estimate(
        t, names, summary, cloud.n, cloud.ess, "predict", 0.0, worst, versions, resets=belief.resets
    )
