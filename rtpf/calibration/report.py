"""What an estimator reports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.calibration.factor import BOUNDLESS, Factor, triangle
from rtpf.calibration.priors import Prior
from rtpf.calibration.sampling import sample


class Named:
    """Parameters and their error covariance, by name. Unnamed ones are "p0", "p1" and so on."""

    names: tuple[str, ...]

    @property
    def _estimate(self) -> tuple[Floats, Floats]:
        raise NotImplementedError

    @property
    def value(self) -> dict[str, float]:
        return dict(zip(self.names, self._estimate[0].tolist(), strict=True))

    @property
    def std(self) -> dict[str, float]:
        return dict(zip(self.names, np.sqrt(self._estimate[1].diagonal()).tolist(), strict=True))

    def _interval(self, probability: float, dof: float) -> dict[str, tuple[float, float]]:
        from scipy.special import stdtrit

        reach, std = float(stdtrit(max(dof, 1), tails(probability)[1])), self.std
        return {k: (x - reach * std[k], x + reach * std[k]) for k, x in self.value.items()}

    def __repr__(self) -> str:
        std = self.std
        values = ", ".join(f"{name}={x:.6g}±{std[name]:.2g}" for name, x in self.value.items())
        return f"{type(self).__name__}({values})"


def tails(probability: float) -> tuple[float, float]:
    if not 0 < probability < 1:
        raise ValueError(f"the probability must be between 0 and 1, not {probability}")
    return (1 - probability) / 2, (1 + probability) / 2


def names_for(names: Sequence[str] | None, size: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"p{index}" for index in range(size))
    if len(set(names)) != size or len(names) != size:
        raise ValueError(f"names must be {size} different words, not {names!r}")
    return tuple(names)


class Posterior(Named):
    """The conditional mean and covariance, from `samples` (a row each) and their `weights`.

    `error` is the Monte Carlo deviation of each of `mean`. It can be trusted if `converged`, that
    is if the samples are worth a hundred independent ones. `fit` has the bounds.
    """

    def __init__(self, fit: Fit, samples: Floats, weights: Floats) -> None:
        self.names, self.samples, self.weights, self.fit = fit.names, samples, weights, fit
        self.mean: Floats = weights @ samples
        gaps = samples - self.mean
        self.cov: Floats = gaps.T * weights @ gaps
        self.error: Floats = np.sqrt(weights**2 @ gaps**2)
        self.effective_size = float(1 / (weights @ weights))
        self.converged = self.effective_size >= 100

    @property
    def _estimate(self) -> tuple[Floats, Floats]:
        return self.mean, self.cov

    def interval(self, probability: float = 0.95) -> dict[str, tuple[float, float]]:
        """Between the posterior's quantiles."""
        ends = np.quantile(
            self.samples, tails(probability), axis=0, weights=self.weights, method="inverted_cdf"
        )
        return {
            name: (low, high) for name, (low, high) in zip(self.names, ends.T.tolist(), strict=True)
        }


@dataclass(repr=False, eq=False)
class Fit(Named):
    """The parameters that fit best: least squares, maximum likelihood or, with a prior, MAP.

    `status` is "converged", "unobservable", "not converged" or "too few readings". Each of
    `unobserved` is a unit change of the parameters that the readings do not notice; with no prior,
    the parameters in it have infinite variance. `fisher` is the readings' information at `mean`,
    and `cramer_rao` its inverse: the least covariance of an unbiased estimate of fixed parameters.

    `residuals` are the readings less their fit, and `outliers` flags the readings left out.
    `noise_std` is their deviation (at unit weight, if it was estimated), by channel if they have
    channels, and is known to `dof` degrees of freedom.
    """

    names: tuple[str, ...]
    mean: Floats
    cov: Floats
    status: str
    unobserved: list[Floats]
    _readings: Factor  # of their information at `mean`
    _prior: Prior
    _log_likelihood: Callable[[Floats], float]
    _information: Callable[[Floats], Floats] | None  # its root elsewhere, if that differs
    residuals: Floats = field(default_factory=lambda: np.empty(0))
    outliers: Flags = field(default_factory=lambda: np.empty(0, dtype=bool))
    noise_std: Floats | float = np.nan
    dof: float = np.inf

    @property
    def _estimate(self) -> tuple[Floats, Floats]:
        return self.mean, self.cov

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def fisher(self) -> Floats:
        matrix = self._readings.upper.T @ self._readings.upper
        return np.where(matrix > 0.5 * BOUNDLESS**2, np.inf, matrix)

    @property
    def cramer_rao(self) -> Floats:
        return self._readings.cov()

    def interval(self, probability: float = 0.95) -> dict[str, tuple[float, float]]:
        """By Student's t, so that it holds when the noise level comes from few readings."""
        return self._interval(probability, self.dof)

    def mmse(self, seed: int = 0, draws: int = 20_000) -> Posterior:
        """The posterior's mean, by sampling. For a linear Gaussian model it is `mean`."""
        if not np.isfinite(self.cov).all():
            raise ValueError(f"the posterior has no mean ({self.status}): give a prior")
        if draws < 100:
            raise ValueError(f"draws must be at least 100, not {draws}")
        root = np.linalg.cholesky(self.cov + 1e-13 * np.diag(self.cov.diagonal())).astype(float)
        points, weights = sample(self._log_likelihood, self._prior, self.mean, root, seed, draws)
        return Posterior(self, points, weights)

    @cached_property
    def van_trees(self) -> Floats:
        """The least mean squared error of any estimate of parameters drawn from the prior.

        The information is averaged over 1,000 seeded draws (Van Trees 1968).
        """
        prior, rows = self._prior, self._readings.upper
        if not prior.known.any():
            return self.cramer_rao
        if self._information:
            with np.errstate(all="ignore"):
                points = prior.draw(np.random.default_rng(0), 1000, self.mean)
                rows = (
                    np.vstack([self._information(point) for point in points]) / len(points) ** 0.5
                )
        return Factor(triangle(rows, prior.information_rows())).cov()
