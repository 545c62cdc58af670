"""False alarms on models that are right, and the time that the steps of a recovery take.

Usage: recovery.py [--quick]
"""

import math
import sys
import time

import numpy as np

from rtpf import Fixed, Health, ParticleFilter
from rtpf.models import growth, radar
from rtpf_sims.simulation import Simulation


def false_alarms(model, sensor: str, runs: int, steps: int) -> str:
    health, resets = [], 0
    for seed in range(runs):
        pf = ParticleFilter(model, seed=seed)
        messages = Simulation(model, {sensor: 1}, seed=seed).messages(steps)
        found = [pf.update(sensor, z, t=z["t"]) for topic, z in messages if topic != "truth"]
        health += [estimate.health for estimate in found]
        resets += found[-1].resets
    degraded = health.count(Health.DEGRADED) / len(health)
    return f"{len(health)} readings, {resets} resets, {degraded:.2%} degraded"


def step_times() -> np.ndarray:
    """The least microseconds of each step, from the last before a jump of 3 km."""
    pf, runs = ParticleFilter(radar.model, Fixed(1000), seed=1), []
    pf.warm_up()
    start = pf.snapshot()
    for _ in range(20):
        pf.restore(start)
        runs.append([])
        for t in range(32):
            x, y = 1000 + 10 * t + 3000 * (t >= 10), 1000 - 5 * t
            began = time.perf_counter()
            pf.update("radar", t=t, range=math.hypot(x, y), bearing=math.atan2(y, x))
            runs[-1].append(time.perf_counter() - began)
    return np.rint(1e6 * np.min(runs, axis=0)[9:])


if __name__ == "__main__":
    runs = 2 if "--quick" in sys.argv else 20
    print("growth:", false_alarms(growth.model, "sensor", runs, 1000))
    print("radar:", false_alarms(radar.model, "radar", 5 * runs, 200))
    print("microseconds a step:", *step_times())
