"""What an estimator reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.calibration.factor import BOUNDLESS, Factor, triangle
from rtpf.calibration.named import Named
from rtpf.calibration.priors import Prior
from rtpf.calibration.sampling import sample


def intervals(estimate: Named, probability: float, dof: float) -> dict[str, tuple[float, float]]:
    """By Student's t with `dof` degrees of freedom."""
    from scipy.special import stdtrit

    reach, std = float(stdtrit(max(dof, 1), _tails(probability)[1])), estimate.std
    return {k: (x - reach * std[k], x + reach * std[k]) for k, x in estimate.value.items()}


def _tails(probability: float) -> tuple[float, float]:
    if not 0 < probability < 1:
        raise ValueError(f"the probability must be between 0 and 1, not {probability}")
    return (1 - probability) / 2, (1 + probability) / 2


class Posterior(Named):
    """The conditional mean and covariance, from `samples` (a row each) and their `weights`.

    `error` is the Monte Carlo deviation of each of `mean`. It can be trusted if `converged`, that
    is if the samples are worth a hundred independent ones. `fit` has the bounds.
    """

    mean: Floats
    cov: Floats

    def __init__(self, fit: Fit, samples: Floats, weights: Floats) -> None:
        self.names, self.samples, self.weights, self.fit = fit.names, samples, weights, fit
        self.mean = weights @ samples
        gaps = samples - self.mean
        self.cov = gaps.T * weights @ gaps
        self.error: Floats = np.sqrt(weights**2 @ gaps**2)
        self.effective_size = float(1 / (weights @ weights))
        self.converged = self.effective_size >= 100

    def interval(self, probability: float = 0.95) -> dict[str, tuple[float, float]]:
        """Between the posterior's quantiles."""
        ends = np.quantile(
            self.samples, _tails(probability), axis=0, weights=self.weights, method="inverted_cdf"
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
        return intervals(self, probability, self.dof)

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
                rows = np.vstack([*map(self._information, points)]) / len(points) ** 0.5
        return Factor(triangle(rows, prior.information_rows())).cov()
