"""Repeated trials of the sample-size rules, on problems whose exact answer is known.

Each trial function returns a row for every run, and run `i` has the seed `i`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtr

from rtpf import (
    KLD,
    AsymptoticNormal,
    CorrectedKLD,
    DensityQuality,
    EffectiveSize,
    Estimate,
    Fixed,
    Gaussian,
    LikelihoodSum,
    Localisation,
    Model,
    Motion,
    ParticleFilter,
    Rule,
    Sensor,
    State,
)
from rtpf.arrays import Floats

CELL = 0.1
# fmt: off
RECORD = (
    1.11, 1.76, 1.17, 1.29, -0.36, -1.93, -0.11, -2.16, -1.02, -1.74,
    -1.53, -1.59, -1.73, 1.12, -1.26, 0.21, 2.57, -0.13, -0.21, -1.91,
)
# fmt: on

# The published tables are for independent draws.
_plain_filter = partial(ParticleFilter, quasi=False)


def linear(dimensions: int = 1, gain: float = 1, drive: float = 1, noise: float = 1) -> Model:
    """x' = gain x + N(0, drive) and y = x + N(0, noise), from N(0, 1), in each dimension."""
    names = [f"x{index}" for index in range(dimensions)]

    def move(x: Any, e: Any, step: Any) -> dict[str, Any]:
        return {name: gain * old + push for name, old, push in zip(names, x, e, strict=True)}

    def spread(variance: float) -> dict[str, Gaussian]:
        return dict.fromkeys(names, Gaussian(0, math.sqrt(variance)))

    return Model(
        dict.fromkeys(names, State(Gaussian(0, 1), resolution=CELL)),
        Motion(move, spread(drive), period=1),
        {"direct": Sensor(lambda x, step: x._asdict(), spread(noise))},
    )


def reseeded(pf: ParticleFilter, runs: int, first: int = 0) -> Iterator[ParticleFilter]:
    """The filter as it is now, again and again, each time with other random numbers."""
    start = pf.snapshot()
    for seed in range(first, first + runs):
        pf.restore(replace(start, seed=seed))
        yield pf


class Outcome(NamedTuple):
    """One step from the prior N(0, 1) with the reading 1, and the exact posterior's moments."""

    estimate: Estimate
    pf: ParticleFilter
    mean: float
    variance: float


Score: TypeAlias = Callable[[Outcome], float]


def one_reading(rule: Rule, score: Score, noise: float, runs: int) -> Floats:
    """Columns: the number of particles, and the score."""
    rows = []
    for pf in reseeded(_plain_filter(linear(noise=noise), rule, n_delta=32), runs):
        estimate = pf.update("direct", x0=1.0, t=0)
        outcome = Outcome(estimate, pf, 1 / (1 + noise), noise / (1 + noise))
        rows.append((estimate.n, score(outcome)))
    return np.array(rows, dtype=float)


def _binned_divergence(x: Floats, weights: Floats, mean: float, variance: float) -> float:
    cells, places = np.unique(np.floor(x / CELL), return_inverse=True)
    shares = np.bincount(places, weights)
    # Mirrored into the lower tail, where the CDF keeps its digits.
    centres, half = -np.abs((cells + 0.5) * CELL - mean), CELL / 2
    exact = ndtr((centres + half) / variance**0.5) - ndtr((centres - half) / variance**0.5)
    held = shares > 1e-100
    return float(shares[held] @ np.log(shares[held] / exact[held]))


def _near_prediction(outcome: Outcome) -> float:
    x = outcome.pf.cloud.state["x0"]
    return _binned_divergence(x, np.full(x.size, 1 / x.size), 0, 1) <= 0.05


def _near_posterior(outcome: Outcome) -> float:
    cloud = outcome.pf.cloud
    x, weights = cloud.state["x0"], cloud.weights
    return _binned_divergence(x, weights, outcome.mean, outcome.variance) <= 0.05


def _mean_within_tolerance(outcome: Outcome) -> float:
    mean = float(outcome.estimate.mean[0])
    return abs(mean - outcome.mean) <= 0.05 * abs(mean)


def _scaled_square_error(outcome: Outcome) -> float:
    return float(100 * (outcome.estimate.mean[0] - outcome.mean) ** 2 / outcome.variance)


class Reference(NamedTuple):
    """From a separate implementation: mean n, the mean score and its standard error."""

    n: float
    score: float
    error: float


class Promise(NamedTuple):
    rule: Rule
    meaning: str
    score: Score
    references: dict[float, Reference]
    """By the reading's noise variance."""


def _promise(rule: Rule, meaning: str, score: Score, *figures: float) -> Promise:
    wide, sharp = Reference(*figures[:3]), Reference(*figures[3:])
    return Promise(rule, meaning, score, {0.25: wide, 0.01: sharp})


# fmt: off
PROMISES = {
    "likelihood_sum": _promise(
        LikelihoodSum(), "ESS >= 100", lambda outcome: outcome.estimate.ess >= 100,
        349, 1, 0, 1669, 1, 0),
    "kld": _promise(
        KLD(), "near the prediction", _near_prediction,
        741, 0.645, 0.011, 740, 0.653, 0.011),
    "corrected_kld": _promise(
        CorrectedKLD(), "near the posterior", _near_posterior,
        1090, 1, 0.0005, 5163, 1, 0.0005),
    "corrected_kld, cheap": _promise(
        CorrectedKLD(cheap=True), "near the posterior", _near_posterior,
        903, 0.998, 0.001, 1307, 0.991, 0.002),
    "asymptotic_normal": _promise(
        AsymptoticNormal(atol=0), "mean within 5%", _mean_within_tolerance,
        696, 0.952, 0.005, 139, 0.976, 0.003),
    "localisation": _promise(
        Localisation(), "ESS", lambda outcome: outcome.estimate.ess,
        219, 92.1, 0.1, 1014, 87.3, 0.1),
    "effective_size": _promise(
        EffectiveSize(), "100 MSE / variance", _scaled_square_error,
        254, 0.567, 0.018, 1181, 0.495, 0.015),
}
# fmt: on

# By dimensions and the motion's noise variance. The sizes are a rough guide only: they depend
# strongly on the reading, and the reference's is not known.
DENSITY_REFERENCES = {
    (1, 1.0): Reference(77, 1.0, 0.001),
    (1, 0.001): Reference(117, 0.999, 0.001),
    (4, 1.0): Reference(1071, 0.984, 0.003),
    (4, 0.05): Reference(914, 0.999, 0.001),
}


def density_gaps(dimensions: int, drive: float, clouds: int, runs: int) -> Floats:
    """`DensityQuality` for one step from 1,000 ancestors, with every channel reading 1.

    Columns: the number of particles, and their inaccuracy less the exact entropy.
    """
    model, rows = linear(dimensions, drive=drive), []
    reading = dict.fromkeys(model.names, 1.0)
    vague = reading | {f"{name}_std": 1e9 for name in model.names}
    adaptive = _plain_filter(model, DensityQuality(), n_delta=32, gate=None, regularise=False)
    for index in range(clouds):
        source = _plain_filter(model, Fixed(1000), seed=10**6 + index)
        source.update("direct", vague, t=0)
        posterior = _Mixture(_states(source), drive)
        entropy = posterior.surprise(posterior.sample(20_000, index)).mean()
        adaptive.restore(source.snapshot())
        for pf in reseeded(adaptive, runs, index * runs):
            n = pf.update("direct", reading, t=1).n
            rows.append((n, pf.cloud.weights @ posterior.surprise(_states(pf)) - entropy))
    return np.array(rows)


def _states(pf: ParticleFilter) -> Floats:
    return np.array(list(pf.cloud.state.values())).T


class _Mixture:
    """The exact posterior after given ancestors: one Gaussian for each, all of one variance."""

    def __init__(self, ancestors: Floats, drive: float) -> None:
        self._variance = drive / (1 + drive)
        self._means = ancestors + self._variance * (1 - ancestors)
        shares = np.exp(-0.5 * ((1 - ancestors) ** 2).sum(axis=1) / (1 + drive))
        self._shares = shares / shares.sum()

    def sample(self, size: int, seed: int) -> Floats:
        rng = np.random.default_rng(seed)
        means = rng.choice(self._means, size, p=self._shares)
        return rng.normal(means, math.sqrt(self._variance))

    def surprise(self, points: Floats) -> Floats:
        """-log density, less a constant."""
        means, parts = self._means / self._variance**0.5, []
        for block in np.array_split(points / self._variance**0.5, 1 + len(points) // 64):
            logs = block @ means.T
            logs -= 0.5 * (means**2).sum(axis=1)
            logs -= 0.5 * (block**2).sum(axis=1)[:, None]
            parts.append(-np.log(np.exp(logs.clip(-300, None, out=logs)) @ self._shares))
        return np.concatenate(parts)


def likelihood_errors(
    rule: Rule, n_delta: int | None, runs: int, record: Sequence[float] = RECORD
) -> Floats:
    """Errors in a record's log-likelihood. Columns: as reported, and from every particle.

    With an `n_delta` of 1 the rule is asked from the first particle on.
    """
    model = linear(gain=0.9, noise=0.25)
    n_min = 1 if n_delta == 1 else 64
    start = _plain_filter(model, rule, n_min=n_min, n_delta=n_delta, regularise=False)
    errors = np.full((runs, 2), -_exact_log_likelihood(record))
    for row, pf in zip(errors, reseeded(start, runs), strict=True):
        for t, value in enumerate(record):
            update = pf.begin("direct", x0=value, t=t)
            while update.draw():
                pass
            row += update.finish().log_likelihood, update.cloud.log_mean
    return errors


def _exact_log_likelihood(record: Sequence[float]) -> float:
    """By a Kalman filter."""
    mean, variance, total = 0.0, 1.0, 0.0
    for value in record:
        spread, miss = variance + 0.25, value - mean
        total -= 0.5 * (math.log(2 * math.pi * spread) + miss * miss / spread)
        mean, variance = (
            0.9 * (mean + variance / spread * miss),
            0.81 * variance * 0.25 / spread + 1,
        )
    return total


def mean_and_error(values: Floats) -> tuple[float, float]:
    """The mean, and its standard error."""
    return float(values.mean()), float(values.std() / math.sqrt(values.size))
