"""Particles and time that each proposal needs for an effective size of 1,000."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from rtpf import EffectiveSize, Gaussian, Model, ModelError, Motion, ParticleFilter, Sensor, State
from rtpf.models import growth, radar
from rtpf_sims.simulation import Simulation

SHARP = Model(
    {"x": State(Gaussian(0, 1))},
    Motion(lambda x, noise, step: {"x": np.sin(x.x) + noise.w}, {"w": Gaussian(0, 1)}, period=1),
    {"sensor": Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 0.01)})},
)
SETTINGS = [{"proposal": p} for p in ("prior", "auxiliary", "linearised", "optimal", "adapted")]


def main() -> None:
    threadpool_limits(1)
    for name, model, more in (
        ("sharp", SHARP, []),
        ("growth", growth.model, []),
        ("radar", radar.model, [{"marginalise": ["vx", "vy"]}]),
    ):
        (sensor,) = model.sensors
        messages = Simulation(model, {sensor: 1.0}, seed=1).messages(199)
        readings = [fields for topic, fields in messages if topic != "truth"]
        for settings in SETTINGS + more:
            try:
                pf = ParticleFilter(model, EffectiveSize(1000), seed=1, n_max=10**6, **settings)
            except ModelError:
                continue
            pf.warm_up()
            began = time.perf_counter()
            n = np.mean([pf.update(sensor, fields, t=fields["t"]).n for fields in readings])
            micros = (time.perf_counter() - began) / len(readings) * 1e6
            print(f"{name:7} {settings!s:32} mean N {n:7.0f} {micros:7.0f} µs a step")


if __name__ == "__main__":
    main()
