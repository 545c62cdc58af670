"""The `particles` side: bootstrap or guided filters, on random or quasi-random (SQMC) points.

The models are Feynman-Kac classes in plain NumPy with its quickest generator, which beats the
library's own distribution objects. Resampling is systematic, and each step takes a mean.
"""

import time
import warnings

import numpy as np
import particles
from scipy.special import ndtri
from systems import Example1, Linear, half_square, serve

warnings.filterwarnings("ignore", "The balance properties of Sobol")


class Bootstrap(particles.FeynmanKac):
    """Particles are (N, states). `start` and `move` take standard normal draws of that shape."""

    def __init__(self, system, readings, seed):
        super().__init__(T=len(readings))
        self.system, self.z, self.du = system, readings, len(system.mean)
        self.rng = np.random.Generator(np.random.SFC64(seed))

    def start(self, draws):
        return self.system.mean + self.system.std * draws

    def move(self, t, xp, draws):
        return np.array(self.system.move(np, xp.T.copy(), draws.T, self.z[t])).T

    def draws(self, n):
        return self.rng.standard_normal((self.du, n)).T

    def M0(self, N):
        return self.start(self.draws(N))

    def M(self, t, xp):
        return self.move(t, xp, self.draws(len(xp)))

    def Gamma0(self, u):
        return self.start(ndtri(u))

    def Gamma(self, t, xp, u):
        return self.move(t, xp, ndtri(u))

    def logG(self, t, xp, x):
        return -half_square(self.system.residuals(np, x.T, self.z[t]))


class Scalar(Bootstrap):
    """Particles are (N,), which the library resamples and sorts more quickly."""

    def draws(self, n):
        return self.rng.standard_normal(n)

    def move(self, t, xp, draws):
        return self.system.move(np, [xp], [draws], self.z[t])[0]

    def logG(self, t, xp, x):
        return -half_square(self.system.residuals(np, [x], self.z[t]))


class Optimal(Scalar):
    """Example 1's optimal proposal."""

    def posterior(self, t, mean, std, draws):
        gain = std**2 / (std**2 + self.system.noise**2)
        self.surprise = self.z[t]["y"] - mean
        return mean + gain * self.surprise + gain**0.5 * self.system.noise * draws

    def start(self, draws):
        return self.posterior(0, np.zeros_like(draws), self.system.std[0], draws)

    def move(self, t, xp, draws):
        return self.posterior(t, self.system.drift(xp), self.system.drive, draws)

    def logG(self, t, xp, x):
        return self.surprise**2 * (-0.5 / (self.system.drive**2 + self.system.noise**2))


class Matrices(Bootstrap):
    """Linear motion goes through BLAS."""

    def __init__(self, system, readings, seed):
        super().__init__(system, readings, seed)
        self.transition, self.root = system.transition.T.copy(), system.root.T.copy()

    def draws(self, n):
        return self.rng.standard_normal((n, self.du))

    def move(self, t, xp, draws):
        moved = xp @ self.transition
        moved += draws @ self.root
        return moved


class Linearised(Matrices):
    """A Kalman update of each particle's noise, with one gain for all, to keep it cheap."""

    def move(self, t, xp, draws):
        moved = xp @ self.transition
        probes = moved[:64].mean(axis=0) + np.vstack([np.zeros(self.du), self.root])
        near = np.array(self.system.residuals(np, probes.T, self.z[t]))
        slopes = near[:, :1] - near[:, 1:]
        cov = np.linalg.inv(np.eye(self.du) + slopes.T @ slopes)
        noise = np.array(self.system.residuals(np, moved.T, self.z[t])).T @ (slopes @ cov)
        noise += draws @ np.linalg.cholesky(cov).T
        self.correction = 0.5 * np.einsum("ij,ij->i", draws - noise, draws + noise)
        moved += noise @ self.root
        return moved

    def logG(self, t, xp, x):
        return super().logG(t, xp, x) + (self.correction if t else 0.0)


def run(system, readings, n, seed, threshold=0.8, guided=False, qmc=False):
    if guided:
        kind = Optimal if isinstance(system, Example1) else Linearised
    elif isinstance(system, Linear):
        kind = Matrices
    else:
        kind = Scalar if len(system.mean) == 1 else Bootstrap
    np.random.seed(seed)  # noqa: NPY002 (the library's resampler draws from it)
    # Numba compiles the library's loops on first use.
    particles.SMC(fk=kind(system, readings[:2], seed), N=64, qmc=qmc, ESSrmin=2).run()
    model = kind(system, readings, seed)
    smc = particles.SMC(fk=model, N=n, qmc=qmc, ESSrmin=threshold, collect="off")
    began = time.process_time()
    means = [smc.W @ smc.X for _ in smc]
    return time.process_time() - began, means


serve(run)
