"""Made-up steps that reach every kernel which a filter can need."""

from __future__ import annotations

import contextlib

import numpy as np

from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.kernels.matrices import capped, root, scatter, whitener
from rtpf.legs import Jitter
from rtpf.update import Update


def warm_up(engine: Engine) -> None:
    """Leaves the engine in a made-up state."""
    model, t = engine.model, engine.belief.timeline.t
    for cloud in engine.clouds:
        cloud.touch()
    zeros = np.zeros((len(model.names),) * 2)
    sample, size = engine.predictor.sample(None, ()), 64
    sample.summary()
    probes = engine.sampler.scatter(sample, zeros[0], (Jitter(zeros[0], zeros, zeros),), size)
    whitener(root(capped(scatter(probes, model.angles), model.resolutions)))
    for keep in (False, True):
        sample.pick(keep, None, (0, 0, 0), np.zeros(size, np.uint32), probes, np.zeros(size))
    for name, sensor in list(model.sensors.items()) * 2:
        t += model.motion.period or 0.1
        # A function may well refuse made-up context; the real messages will tell.
        with contextlib.suppress(ModelError), np.errstate(all="ignore"):
            fields = dict.fromkeys(sensor.channels + sensor.context, 1.0)
            update = Update(engine, *engine.belief.timeline.reach(model, t), engine.clock())
            update.read(name, sensor, fields, 60.0)
            update.draw()
            engine.rule.needed(update)
            update.finish()
            update.innovation()
