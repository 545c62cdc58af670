"""The `particles` side of the throughput benchmark: a JSON request a line in, a reply a line out.

The models are Feynman-Kac classes in plain NumPy with the faster `Generator`, which beats the
library's own distribution objects. It resamples systematically at every step and takes a mean.
"""

import json
import math
import sys
import time

import numpy as np
import particles

rng = np.random.default_rng(1)


class Growth(particles.FeynmanKac):
    def __init__(self, readings):
        super().__init__(T=len(readings))
        self.z = [reading["z"] for reading in readings]

    def M0(self, N):
        return 5**0.5 * rng.standard_normal(N)

    def M(self, t, xp):
        drive = rng.standard_normal(len(xp))
        drive *= 10**0.5
        drive += xp * (0.5 + 25.0 / (1.0 + xp * xp))
        drive += 8 * math.cos(1.2 * t)
        return drive

    def logG(self, t, xp, x):
        residual = self.z[t] - 0.05 * x * x
        return -0.5 * residual * residual


class Radar(particles.FeynmanKac):
    """One reading a second."""

    F = np.kron([[1.0, 1.0], [0.0, 1.0]], np.eye(2)).T.copy()
    ROOT = np.linalg.cholesky(np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))).T.copy()

    def __init__(self, readings):
        super().__init__(T=len(readings))
        self.z = [(reading["range"], reading["bearing"]) for reading in readings]

    def M0(self, N):
        return np.array([1000, 1000, 10, -5]) + rng.standard_normal((N, 4)) * [10, 10, 2, 2]

    def M(self, t, xp):
        moved = xp @ self.F
        moved += rng.standard_normal(xp.shape) @ self.ROOT
        return moved

    def logG(self, t, xp, x):
        east, north = x[:, 0].copy(), x[:, 1].copy()
        along = (self.z[t][0] - np.sqrt(east * east + north * north)) * (1 / 5)
        across = self.z[t][1] - np.arctan2(north, east)
        across -= 2 * np.pi * np.rint(across * (0.5 / np.pi))
        return -0.5 * (along * along + across * across * 0.005**-2)


for line in sys.stdin:
    request = json.loads(line)
    model = {"growth": Growth, "radar": Radar}[request["model"]](request["readings"])
    smc = particles.SMC(fk=model, N=request["n"], ESSrmin=1.1, collect="off")
    began = time.perf_counter()
    means = [smc.W @ smc.X for _ in smc]
    seconds = time.perf_counter() - began
    print(json.dumps({"seconds": seconds, "means": np.array(means).tolist()}), flush=True)
