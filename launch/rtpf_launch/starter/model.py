"""Height and climb rate, from a barometer whose scale and bias are unknown."""

import numpy as np

from rtpf import Gaussian, Model, Motion, Sensor, State, StudentT


def motion(x, noise, step):  # x and noise hold an array for each name; dt is in seconds
    climb = x.climb + noise.gust * np.sqrt(step.dt)
    return {"height": x.height + x.climb * step.dt, "climb": climb}


baro = Sensor(
    lambda x, step: {"altitude": step.p.scale * x.height + step.p.bias},  # noiseless
    noise={"altitude": StudentT(0, 2, dof=4)},
    parameters={"scale": Gaussian(1, 0.02), "bias": Gaussian(0, 10)},  # to calibrate
)
model = Model(
    state={
        "height": State(Gaussian(0, 50), unit="m", resolution=0.5),
        "climb": State(Gaussian(15, 2), unit="m/s"),
    },
    motion=Motion(motion, noise={"gust": Gaussian(0, 0.5)}),
    sensors={"baro": baro},
)
