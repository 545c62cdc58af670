"""Made-up steps that reach every kernel which a filter can need."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.kernels.matrices import capped, root, scatter, whitener
from rtpf.legs import Jitter

if TYPE_CHECKING:
    from rtpf.filter import ParticleFilter


def warm_up(pf: ParticleFilter, engine: Engine) -> None:
    """Leaves the filter in a made-up state."""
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
            update = pf.begin(name, fields, t=t, deadline=60.0)
            update.draw()
            engine.rule.needed(update)
            update.finish()
            pf.innovation()
