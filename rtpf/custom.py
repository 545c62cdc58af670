"""Distributions that a user gives as functions."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution, generator
from rtpf.errors import ModelError
from rtpf.vector.values import Value, in_python


class Custom(Distribution):
    """A user's own distribution, from any of three vectorised functions.

    A sensor's noise needs `log_density(values)`. Draws come from `quantile(uniforms)`, the
    inverse CDF; else from `sample(rng, n)`; else from integrating the density numerically.
    """

    def __init__(
        self,
        log_density: Callable[[Floats], Floats] | None = None,
        *,
        quantile: Callable[[Floats], Floats] | None = None,
        sample: Callable[[np.random.Generator, int], Floats] | None = None,
    ) -> None:
        if not any(map(callable, (log_density, quantile, sample))):
            raise ModelError("Custom needs a log_density, quantile or sample function")
        self._log_density, self._given_quantile, self._sample = log_density, quantile, sample

    def from_uniform(self, uniforms: Any) -> Any:
        if isinstance(uniforms, Value):
            return _in_numpy(self.from_uniform, uniforms)
        if self._sample and not self._given_quantile:
            return np.asarray(self._sample(generator(uniforms), len(uniforms)), dtype=float)
        return self._quantile(uniforms)

    def log_density(self, values: Any) -> Any:
        if self._log_density is None:
            raise ModelError("a sensor's Custom noise needs a log_density")
        if isinstance(values, Value):
            return _in_numpy(self.log_density, values)
        return self._log_density(values) + np.zeros(np.shape(values))

    @cached_property
    def moments(self) -> tuple[float, float]:
        draws = self.from_uniform((np.arange(16384) + 0.5) / 16384)
        return float(draws.mean()), float(draws.std())

    def _quantile(self, uniforms: Floats) -> Floats:
        if self._given_quantile:
            return np.asarray(self._given_quantile(uniforms), dtype=float)
        return np.asarray(np.interp(uniforms, *self._cumulative))

    @cached_property
    def _cumulative(self) -> tuple[Floats, Floats]:
        """The CDF on a grid that spans +-1e10 in steps of 0.1% of the distance from zero."""
        edges = 1e-10 * np.sinh(np.linspace(-46.75, 46.75, 100_000))
        with np.errstate(all="ignore"):
            logs = self.log_density((edges[1:] + edges[:-1]) / 2)
            logs[np.isnan(logs)] = -math.inf
            mass = np.exp(logs - logs.max()) * np.diff(edges)
        if not mass.max() < 0.05 * mass.sum():
            raise ModelError("Custom: the density is too narrow to integrate; give its quantile")
        return np.append(0.0, np.cumsum(mass) / mass.sum()), edges


def _in_numpy(function: Callable[[Floats], Floats], argument: Value) -> Value:
    def call(context: Any, inputs: list[Floats], outputs: list[Floats]) -> None:
        outputs[0][...] = function(inputs[0])

    return in_python(call, [argument], 1, "a Custom distribution runs in NumPy")[0]
