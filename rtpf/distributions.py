"""Scalar distributions, for priors and for noise. They work on arrays and within kernels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from statistics import NormalDist
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.errors import ModelError
from rtpf.vector.algebra import LOG_ROOT_TURN
from rtpf.vector.elementary import normal_quantile
from rtpf.vector.elementwise import Elementwise
from rtpf.vector.values import Value, take

_REACH = 8.5  # deviations; the most extreme uniform maps to 8.3
# An even count keeps zero, where Student's ratio is 0/0, off the grid.
_KNOTS = np.linspace(-_REACH, _REACH, 2048)
_KNOT_TAILS = np.array([math.erfc(abs(z) / math.sqrt(2)) / 2 for z in _KNOTS])


class Distribution(ABC):
    """A distribution that is sampled by transforming one uniform number per draw."""

    @abstractmethod
    def from_uniform(self, uniforms: Any) -> Any:
        """One draw for each uniform in (0, 1)."""

    @abstractmethod
    def log_density(self, values: Any) -> Any:
        """Of each value."""

    @property
    @abstractmethod
    def moments(self) -> tuple[float, float]:
        """Mean and standard deviation, or stand-ins for them where they are infinite."""

    def interval(self, deviations: float) -> tuple[float, float]:
        """The range that holds as much as so many deviations of a Gaussian do."""
        tail = max(NormalDist().cdf(-deviations), 2.0**-53)
        low, high = self._quantile(np.array([tail, 1 - tail]))
        return float(low), float(high)

    def _quantile(self, uniforms: Floats) -> Floats:
        return np.asarray(self.from_uniform(uniforms))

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

    def from_uniform(self, uniforms: Any) -> Any:
        return self.mean + self.std * normal(uniforms)

    def log_density(self, values: Any) -> Any:
        z = (values - self.mean) * (1 / self.std)
        return -0.5 * z * z - (math.log(self.std) + LOG_ROOT_TURN)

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

    def from_uniform(self, uniforms: Any) -> Any:
        normals = normal(uniforms)
        return self.location + self.scale * normals * _exp_of_table(normals, self._log_ratios)

    def log_density(self, values: Any) -> Any:
        power, gain = (self.dof + 1) / 2, 1 / (self.scale * math.sqrt(self.dof))
        level = math.lgamma(power) - math.lgamma(self.dof / 2) + math.log(gain / math.sqrt(math.pi))
        return level - power * np.log(1.0 + ((values - self.location) * gain) ** 2)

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

    def from_uniform(self, uniforms: Any) -> Any:
        standard = _exp_of_table(normal(uniforms), self._log_quantiles)
        return self.location + self.scale * standard

    def log_density(self, values: Any) -> Any:
        z = (values - self.location) * (1 / self.scale)
        outside = (z <= 0.0) | (z == math.inf)
        level = math.lgamma(self.shape) + math.log(self.scale)
        z = np.where(outside, 1.0, z)
        return np.where(outside, -math.inf, (self.shape - 1) * np.log(z) - z - level)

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

    def from_uniform(self, uniforms: Any) -> Any:
        return self.low + (self.high - self.low) * uniforms

    def log_density(self, values: Any) -> Any:
        inside = np.where(np.isnan(values), math.nan, -math.log(self.high - self.low))
        return np.where((values < self.low) | (values > self.high), -math.inf, inside)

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

    def from_uniform(self, uniforms: Any) -> Any:
        # The uniform picks a component, and its place within that share is uniform again.
        drawn: Any = 0.0
        for start, weight, part in zip(self._starts, self.weights, self.components, strict=True):
            within = np.minimum(np.maximum((uniforms - start) / weight, 2.0**-53), 1 - 2.0**-53)
            drawn = np.where(uniforms >= start, part.from_uniform(within), drawn)
        return drawn

    def log_density(self, values: Any) -> Any:
        pairs = zip(self.weights, self.components, strict=True)
        return reduce(np.logaddexp, [math.log(w) + part.log_density(values) for w, part in pairs])

    @cached_property
    def moments(self) -> tuple[float, float]:
        means, stds = np.array([part.moments for part in self.components]).T
        mean = self.weights @ means
        return float(mean), math.sqrt(self.weights @ (stds**2 + (means - mean) ** 2))

    def interval(self, deviations: float) -> tuple[float, float]:
        lows, highs = zip(*(part.interval(deviations) for part in self.components), strict=True)
        return min(lows), max(highs)


def normal(uniforms: Any) -> Any:
    """The standard normal's quantiles."""
    return normal_quantile(uniforms) if isinstance(uniforms, Value) else _quantiles()([uniforms])


@cache
def _quantiles() -> Elementwise:
    return Elementwise(normal_quantile, 1)


def _exp_of_table(normals: Any, table: Floats) -> Any:
    """exp(f(z)) by cubic interpolation, where `table` is f at the knots."""
    place = (normals + _REACH) * ((table.size - 1) / (2 * _REACH))
    knot = np.fmin(np.fmax(np.floor(place), 1.0), table.size - 3.0)
    s, (a, b, c, d) = place - knot, (take(table, knot, ahead) for ahead in (-1, 0, 1, 2))
    outer, inner = (s + 1) * d - (s - 2) * a, (s - 1) * b - s * c
    return np.exp(s * (s - 1) * (1 / 6) * outer + (s + 1) * (s - 2) * 0.5 * inner)


def generator(uniforms: Floats) -> np.random.Generator:
    """A NumPy generator for a user's sampler, seeded by the first of a chunk's uniforms."""
    return np.random.default_rng(int(uniforms[0] * 2.0**53))
