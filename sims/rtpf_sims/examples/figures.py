"""From a filter's runs to its figures, with standard errors, and its curves over the steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rtpf.arrays import Floats

_RESAMPLES = 200


class Figure(NamedTuple):
    value: float
    error: float | None = None
    """One Monte Carlo standard error, where it is known."""


class _Statistic(NamedTuple):
    quantity: str
    first_step: int
    of: Callable[[Floats], Any]


_STATISTICS = {
    "mse": _Statistic("squared_error", 0, np.mean),
    "mse_after_0": _Statistic("squared_error", 1, np.mean),
    "squared_error_variance": _Statistic("squared_error", 0, np.var),
    "mean_n": _Statistic("n", 0, np.mean),
    "mean_n_after_0": _Statistic("n", 1, np.mean),
    "median_n_after_0": _Statistic("n", 1, np.median),
    "gap_q99": _Statistic("gap", 0, lambda gaps: np.quantile(gaps, 0.99)),
    "gap_within_1": _Statistic("gap", 0, lambda gaps: np.mean(gaps <= 1)),
}
LABELS = {
    "mse": "MSE",
    "mse_after_0": "MSE, k ≥ 1",
    "squared_error_variance": "var(squared error)",
    "mean_n": "mean N",
    "mean_n_after_0": "mean N, k ≥ 1",
    "median_n_after_0": "median N, k ≥ 1",
    "gap_q99": "|gap|, 0.99 quantile",
    "gap_within_1": "share of |gap| ≤ 1",
}


def figure(name: str, results: Mapping[str, Floats]) -> Figure:
    """A statistic over runs and steps, from each quantity's (runs, steps) array.

    The error is a bootstrap's over whole runs, since the steps of one run are not independent.
    """
    quantity, first_step, of = _STATISTICS[name]
    values, rng = results[quantity][:, first_step:], np.random.default_rng(0)
    resampled = [of(rng.choice(values, len(values))) for _ in range(_RESAMPLES)]
    return Figure(float(of(values)), float(np.std(resampled, ddof=1)))


def curves(results: Mapping[str, Floats]) -> dict[str, list[float]]:
    """By step: `mse`, and where the filter has them `mean_n` and `gap_q99`."""
    found = {"mse": results["squared_error"].mean(axis=0)}
    if "n" in results:
        found["mean_n"] = results["n"].mean(axis=0)
    if "gap" in results:
        found["gap_q99"] = np.quantile(results["gap"], 0.99, axis=0)
    return {name: values.tolist() for name, values in found.items()}
