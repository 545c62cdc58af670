"""Linear-Gaussian systems with a Kalman filter that knows their exact answer."""

import itertools

import numpy as np
from scipy.stats import multivariate_normal

from rtpf import Gaussian, Model, Motion, Sensor, State


class Kalman:
    def __init__(self, mean, cov):
        self.mean, self.cov = np.array(mean, float), np.array(cov, float)

    def predict(self, F, Q, push=0.0):
        self.mean, self.cov = F @ self.mean + push, F @ self.cov @ F.T + Q

    def update(self, y, H, R):
        S, residual = H @ self.cov @ H.T + R, y - H @ self.mean
        gain = self.cov @ H.T @ np.linalg.inv(S)
        self.mean, self.cov = self.mean + gain @ residual, self.cov - gain @ S @ gain.T
        return multivariate_normal.logpdf(residual, cov=S)

    def assert_matches(self, estimate, ess=None, sigmas=5):
        """Within Monte Carlo error of a sample of `ess`."""
        std, error = np.sqrt(self.cov.diagonal()), sigmas / np.sqrt(ess or estimate.ess)
        np.testing.assert_array_less(np.abs(estimate.mean - self.mean) / std, error)
        np.testing.assert_array_less(
            np.abs(estimate.cov - self.cov) / np.outer(std, std), 1.5 * error
        )


def gaussians(names, cov):
    std = np.sqrt(cov.diagonal())
    pairs = itertools.combinations(range(len(names)), 2)
    return (
        {name: Gaussian(0, s) for name, s in zip(names, std, strict=True)},
        {(names[i], names[j]): cov[i, j] / std[i] / std[j] for i, j in pairs if cov[i, j]},
    )


class Linear:
    """x' = F x + N(0, Q) once a second, y = H x + N(0, R), from N(0, P)."""

    def __init__(self, F, Q, H, R, P):
        self.F, self.Q, self.H, self.R, self.P = (np.atleast_2d(m) * 1.0 for m in (F, Q, H, R, P))
        self.states = [f"x{i}" for i in range(len(self.F))]
        self.channels = [f"y{i}" for i in range(len(self.H))]
        priors, correlation = gaussians(self.states, self.P)
        drive, drive_correlation = gaussians(self.states, self.Q)
        noise, noise_correlation = gaussians(self.channels, self.R)
        self.model = Model(
            {name: State(prior) for name, prior in priors.items()},
            Motion(self.move, drive, correlation=drive_correlation, period=1),
            {"sensor": Sensor(self.sense, noise, correlation=noise_correlation)},
            correlation=correlation,
        )

    def move(self, x, noise, step):
        return dict(zip(self.states, self.F @ np.array(x) + np.array(noise), strict=True))

    def sense(self, x, step):
        return dict(zip(self.channels, self.H @ np.array(x), strict=True))

    def record(self, steps, seed):
        """Each step's time and fields, the exact filter after it, and its log-likelihood."""
        rng, zeros = np.random.default_rng(seed), np.zeros(len(self.F))
        x, kalman = rng.multivariate_normal(zeros, self.P), Kalman(zeros, self.P)
        for t in range(steps):
            if t:
                x = rng.multivariate_normal(self.F @ x, self.Q)
                kalman.predict(self.F, self.Q)
            y = rng.multivariate_normal(self.H @ x, self.R)
            log_likelihood = kalman.update(y, self.H, self.R)
            fields = dict(zip(self.channels, y.tolist(), strict=True))
            yield t, fields, Kalman(kalman.mean, kalman.cov), log_likelihood


def one_dimensional():
    return Linear(0.9, 1, 1, 0.25, 1)


def four_dimensional():
    apart = np.abs(np.subtract.outer(range(4), range(4)))
    return Linear(0.4 ** (1 + apart), 0.5**apart, np.eye(4), 2 * 0.3**apart, (-0.4) ** apart)


def walk(prior=None, noise=None, drive=0.1, **sensor):
    """One state, a random walk, read directly by the sensor "s" as "y"."""
    return Model(
        {"x": State(prior or Gaussian(0, 1), angle="angles" in sensor)},
        Motion(lambda x, e, step: {"x": x.x + e.w * step.dt**0.5}, {"w": Gaussian(0, drive)}),
        {"s": Sensor(lambda x, step: {"y": x.x}, {"y": noise or Gaussian(0, 1)}, **sensor)},
    )


class Ticks:
    """A clock that moves only when told, or by `tick` at each look."""

    def __init__(self, tick=0.0):
        self.now, self.tick = 0.0, tick

    def __call__(self):
        self.now += self.tick
        return self.now
