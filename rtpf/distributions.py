"""Scalar distributions, for priors and for noise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from rtpf.arrays import Floats
from rtpf.errors import ModelError
from rtpf.kernels import densities, random

# An even count keeps zero, where Student's ratio is 0/0, off the grid.
_KNOTS = np.linspace(-random.TABLE_REACH, random.TABLE_REACH, 2048)
_KNOT_TAILS = np.array([math.erfc(abs(z) / math.sqrt(2)) / 2 for z in _KNOTS])


class Distribution(ABC):
    """A distribution that is sampled by transforming one uniform number per draw."""

    @abstractmethod
    def from_uniform(self, uniforms: Floats) -> Floats:
        """One draw for each uniform in (0, 1)."""

    @abstractmethod
    def add_log_density(self, values: Floats, out: Floats) -> None:
        """Add the log-density of each value to `out`."""

    @property
    @abstractmethod
    def moments(self) -> tuple[float, float]:
        """Mean and standard deviation, or stand-ins for them where they are infinite."""

    def interval(self, deviations: float) -> tuple[float, float]:
        """The range that holds as much as so many deviations of a Gaussian do."""
        tail = max(NormalDist().cdf(-deviations), 2.0**-53)
        low, high = self._quantile(np.array([tail, 1 - tail]))
        return float(low), float(high)

    def log_density(self, values: Floats) -> Floats:
        out = np.zeros(len(values))
        self.add_log_density(np.array(values, dtype=float), out)
        return out

    def _quantile(self, uniforms: Floats) -> Floats:
        return self.from_uniform(uniforms)

    def _check_numbers(self, *positive: str) -> None:
        for name, value in list(vars(self).items()):
            where = f"{type(self).__name__}: {name}"
            if not isinstance(value, int | float | np.number) or not math.isfinite(value):
                raise ModelError(f"{where} must be a finite number, not {value!r}")
            if name in positive and value <= 0:
                raise ModelError(f"{where} must be positive, not {value}")
            object.__setattr__(self, name, float(value))


@dataclass(frozen=True)
class Gaussian(Distribution):
    """The normal distribution. `std` is a deviation, not a variance; zero means known exactly."""

    mean: float
    std: float

    def __post_init__(self) -> None:
        self._check_numbers()
        if self.std < 0:
            raise ModelError(f"Gaussian: std must not be negative, not {self.std}")

    def from_uniform(self, uniforms: Floats) -> Floats:
        return self.mean + self.std * random.to_normal(uniforms)

    def add_log_density(self, values: Floats, out: Floats) -> None:
        densities.add_gaussian(values, out, self.mean, self.std, False)

    @cached_property
    def moments(self) -> tuple[float, float]:
        return self.mean, self.std

    def interval(self, deviations: float) -> tuple[float, float]:
        return self.mean - deviations * self.std, self.mean + deviations * self.std


@dataclass(frozen=True)
class StudentT(Distribution):
    """Student's t with `dof` degrees of freedom: a bell whose tails allow for outliers."""

    location: float
    scale: float
    dof: float

    def __post_init__(self) -> None:
        self._check_numbers("scale", "dof")

    @cached_property
    def _log_ratios(self) -> Floats:
        from scipy.special import stdtrit

        return np.asarray(np.log(-stdtrit(self.dof, _KNOT_TAILS) / np.abs(_KNOTS)))

    def from_uniform(self, uniforms: Floats) -> Floats:
        normals = random.to_normal(uniforms)
        return self.location + self.scale * normals * random.exp_of_table(normals, self._log_ratios)

    def add_log_density(self, values: Floats, out: Floats) -> None:
        densities.add_student(values, out, self.location, self.scale, self.dof)

    @cached_property
    def moments(self) -> tuple[float, float]:
        dof = max(self.dof, 2.25)  # at most three scales, as the variance grows without limit
        return self.location, self.scale * math.sqrt(dof / (dof - 2))


@dataclass(frozen=True)
class Gamma(Distribution):
    """The gamma distribution above `location`, with mean `location + shape * scale`."""

    shape: float
    scale: float = 1.0
    location: float = 0.0

    def __post_init__(self) -> None:
        self._check_numbers("shape", "scale")

    @cached_property
    def _log_quantiles(self) -> Floats:
        from scipy.special import gammainccinv, gammaincinv

        lower, upper = gammaincinv(self.shape, _KNOT_TAILS), gammainccinv(self.shape, _KNOT_TAILS)
        return np.asarray(np.log(np.maximum(np.where(_KNOTS < 0, lower, upper), 1e-300)))

    def from_uniform(self, uniforms: Floats) -> Floats:
        standard = random.exp_of_table(random.to_normal(uniforms), self._log_quantiles)
        return self.location + self.scale * standard

    def add_log_density(self, values: Floats, out: Floats) -> None:
        densities.add_gamma(values, out, self.shape, self.scale, self.location)

    @cached_property
    def moments(self) -> tuple[float, float]:
        return self.location + self.shape * self.scale, math.sqrt(self.shape) * self.scale


@dataclass(frozen=True)
class Uniform(Distribution):
    """Equal density from `low` to `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        self._check_numbers()
        if self.low >= self.high:
            raise ModelError(f"Uniform: low ({self.low}) must be below high ({self.high})")

    def from_uniform(self, uniforms: Floats) -> Floats:
        return self.low + (self.high - self.low) * uniforms

    def add_log_density(self, values: Floats, out: Floats) -> None:
        densities.add_uniform(values, out, self.low, self.high)

    @cached_property
    def moments(self) -> tuple[float, float]:
        return (self.low + self.high) / 2, (self.high - self.low) / math.sqrt(12)


class Mixture(Distribution):
    """`Mixture([(0.9, Gaussian(0, 1)), (0.1, Gaussian(12, 6))])`. Weights are normalised."""

    def __init__(self, components: Iterable[tuple[float, Distribution]]) -> None:
        try:
            pairs = [(float(weight), part) for weight, part in components]
        except (TypeError, ValueError):
            pairs = []
        if not pairs or not all(0 < w < math.inf and isinstance(p, Distribution) for w, p in pairs):
            raise ModelError("Mixture takes a list of (positive weight, distribution) pairs")
        self.components = [part for _, part in pairs]
        self.weights = np.array([weight for weight, _ in pairs]) / sum(w for w, _ in pairs)
        self._starts = np.cumsum(self.weights) - self.weights

    def from_uniform(self, uniforms: Floats) -> Floats:
        # The uniform picks a component, and its place within that share is uniform again.
        out = np.empty_like(uniforms)
        picked = np.searchsorted(self._starts, uniforms, side="right") - 1
        for index, part in enumerate(self.components):
            chosen = np.flatnonzero(picked == index)
            if chosen.size:
                within = (uniforms[chosen] - self._starts[index]) / self.weights[index]
                out[chosen] = part.from_uniform(within.clip(2.0**-53, 1 - 2.0**-53))
        return out

    def add_log_density(self, values: Floats, out: Floats) -> None:
        total, term = np.full(len(values), -math.inf), np.empty(len(values))
        for weight, part in zip(self.weights, self.components, strict=True):
            term.fill(math.log(weight))
            part.add_log_density(values, term)
            densities.merge_logs(total, term)
        out += total

    @cached_property
    def moments(self) -> tuple[float, float]:
        means, stds = np.array([part.moments for part in self.components]).T
        mean = self.weights @ means
        return float(mean), math.sqrt(self.weights @ (stds**2 + (means - mean) ** 2))

    def interval(self, deviations: float) -> tuple[float, float]:
        lows, highs = zip(*(part.interval(deviations) for part in self.components), strict=True)
        return min(lows), max(highs)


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

    def from_uniform(self, uniforms: Floats) -> Floats:
        if self._sample and not self._given_quantile:
            return np.asarray(self._sample(generator(uniforms), len(uniforms)), dtype=float)
        return self._quantile(uniforms)

    def add_log_density(self, values: Floats, out: Floats) -> None:
        if self._log_density is None:
            raise ModelError("a sensor's Custom noise needs a log_density")
        out += self._log_density(values)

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


def generator(uniforms: Floats) -> np.random.Generator:
    """A NumPy generator for a user's sampler, seeded by the first of a chunk's uniforms."""
    return np.random.default_rng(int(uniforms[0] * 2.0**53))
