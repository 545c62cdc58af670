"""Made-up steps that reach every kernel which a filter can need."""

from __future__ import annotations

import contextlib

import numpy as np

from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.kernels.matrices import root, whitener
from rtpf.legs import Jitter, Redraw, Shift
from rtpf.update import Update


def warm_up(engine: Engine) -> None:
    """Leaves the engine in a made-up state."""
    model, sampler, t = engine.model, engine.sampler, engine.belief.timeline.t
    for cloud in engine.clouds:
        cloud.touch()
    sample, zeros = engine.predictor.sample(None, ()), np.zeros((len(model.names),) * 2)
    sampler.warm_up(sample)
    if engine.regulariser:
        engine.regulariser.warm_up()
    whitener(root(zeros))  # for the end of an acquisition
    # Both kinds of sums, as a cloud's covariances may come apart later.
    for varied in (bool(sample.linear), False):
        engine.sampler.new_cloud(1).vary(varied)
    redraw = Redraw(zeros[0], zeros[0], zeros)
    nudges = redraw, Jitter(zeros[0], zeros, zeros), Shift(zeros[0])
    steps = model.trial.step, model.trial.step.having(model.trial.step.p)  # only a last is guided
    # With no sampled state, there is nothing for the covariances to vary with.
    mixed = 0 < len(sample.linear) < len(model.names)
    for name, sensor in list(model.sensors.items()) * 3:
        t += model.motion.period or 0.1
        # A function may well refuse made-up context; the real messages will tell.
        with contextlib.suppress(ModelError), np.errstate(all="ignore"):
            fields = dict.fromkeys(sensor.channels + sensor.context, 1.0)
            update = Update(engine, *engine.belief.timeline.reach(model, t), engine.clock())
            update.read(name, sensor, fields, 60.0, anywhere=True)
            update.draw()
            engine.rule.needed(update)
            for varied in {False, mixed}:
                sampler.compile(varied, (*nudges, *steps), update.cloud.readings)
                sampler.compile(varied, (redraw,), update.cloud.readings)
            engine.predictor.glimpse.warm_up(update.cloud.readings[0])
            update.finish()
            update.innovation()
