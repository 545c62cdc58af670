"""The soak's system: two Ornstein-Uhlenbeck states, which can be stepped exactly by any time."""

import numpy as np

from rtpf import Gaussian, Model, Motion, Sensor, State

MEMORY, NOISE, BIAS = 2.0, 0.1, 0.03


def motion(x, noise, step):
    kept = np.exp(-step.dt / MEMORY)
    fresh = np.sqrt(1 - kept**2)
    return {"x": kept * x.x + fresh * noise.x, "y": kept * x.y + fresh * noise.y}


def probe(x, step):
    return {"a": x.x, "b": x.y}


def gauge(x, step):
    return {"a": x.x + step.p.bias, "b": x.y}


errors = {"a": Gaussian(0, NOISE), "b": Gaussian(0, NOISE)}
model = Model(
    state={"x": State(Gaussian(0, 1)), "y": State(Gaussian(0, 1))},
    motion=Motion(motion, noise={"x": Gaussian(0, 1), "y": Gaussian(0, 1)}),
    sensors={
        "probe": Sensor(probe, errors),
        "gauge": Sensor(gauge, errors, parameters={"bias": Gaussian(0, 0.05)}),
    },
)
