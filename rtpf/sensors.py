"""What sensors read, and the weight that a reading gives each particle."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution, Gaussian
from rtpf.errors import ModelError, Refused
from rtpf.fields import LARGEST, Fields, optional, required
from rtpf.functions import Step, UserFunction, record
from rtpf.kernels.densities import add_gaussian, to_residuals
from rtpf.noise import Correlation, Noise, parameter_priors


class Reading:
    """One checked message of a sensor.

    `present` lists the channels it has, by row. `values` and `stretch` have an entry for every
    channel; `stretch` is this reading's noise deviation over the declared one.
    """

    __slots__ = ("present", "sensor", "step", "stretch", "values")

    def __init__(
        self,
        sensor: "BaseSensor",
        step: Step,
        present: list[int],
        values: list[float],
        stretch: list[float],
    ) -> None:
        self.sensor, self.step, self.present = sensor, step, present
        self.values, self.stretch = values, stretch

    def named(self) -> Any:
        """The channels as attributes; None for one that is missing."""
        return self.sensor.reading_type._make(None if math.isnan(v) else v for v in self.values)


class BaseSensor(ABC):
    """Channels, context and parameters: what both kinds of sensor have."""

    function: UserFunction

    def __init__(
        self,
        channels: Sequence[str],
        context: Iterable[str],
        parameters: Mapping[str, Distribution | float] | None,
    ) -> None:
        self.channels, self.context = _names(channels), _names(context)
        self.fields = self.channels + self.context
        if not self.channels:
            raise ModelError("a sensor needs at least one channel")
        for name in self.fields:
            if name in ("t", "seq", "topic") or self.fields.count(name) > 1:
                raise ModelError(f"a sensor's field cannot be called {name!r}: the name is taken")
        self._levels: dict[str, float] = {}  # declared deviations, by the field that overrides
        self._level_names = self._levels.keys()
        self._unstretched = [1.0] * len(self.channels)
        self.context_type = record("context", self.context)
        self._no_context = self.context_type._make([math.nan] * len(self.context))
        self.prior = parameter_priors(parameters, "a sensor's")
        self.parameter_type = record("parameters", self.prior.names)
        self.nominal = self.parameter_type._make(self.prior.mean.tolist())

    @cached_property
    def reading_type(self) -> Any:
        return record("channels", self.channels)

    def read(self, fields: Fields, t: float, inputs: Any, parameters: Any) -> Reading:
        """Check a message; raises `Refused`."""
        present: list[int] = []
        values: list[float] = []
        for name in self.channels:
            value = fields.get(name)
            if type(value) is not float or not -LARGEST <= value <= LARGEST:
                value = optional(fields, name)
            if value is not None:
                present.append(len(values))
            values.append(math.nan if value is None else value)
        context = self._no_context
        if present and self.context:
            context = self.context_type._make([required(fields, name) for name in self.context])
        stretch = self._unstretched
        if not self._level_names.isdisjoint(fields):
            stretch = [self._stretch(fields, name) for name in self.channels]
        return Reading(self, Step(t, None, inputs, parameters, context), present, values, stretch)

    def _stretch(self, fields: Fields, channel: str) -> float:
        name = f"{channel}_std"
        std = optional(fields, name) if name in self._levels else None
        if std is not None and std < 1 / LARGEST:
            raise Refused("out_of_range", f"{name!r} must be positive, not {std}")
        return 1.0 if std is None else std / self._levels[name]

    @abstractmethod
    def weigh(self, reading: Reading, x: Any, rows: Sequence[Floats], log_weights: Floats) -> None:
        """Add each particle's log-likelihood to `log_weights`. `rows` are scratch."""


class Sensor(BaseSensor):
    """`function(x, step)` returns a dict with each channel's reading as it is without noise.

    `noise` gives each channel's additive noise, and so names the channels. Those in `angles` are
    in radians and wrap. `context` names fields that come with each reading (`step.c.<name>`).
    `parameters` (`step.p.<name>`) are numbers, or priors if they are to be calibrated.
    """

    def __init__(
        self,
        function: Callable[[Any, Step], Any],
        noise: Mapping[str, Distribution],
        *,
        angles: Iterable[str] = (),
        context: Iterable[str] = (),
        parameters: Mapping[str, Distribution | float] | None = None,
        correlation: Correlation | None = None,
    ) -> None:
        self.noise = Noise(noise, correlation, "a sensor's noise")
        super().__init__(self.noise.names, context, parameters)
        self.function = UserFunction(function, "the sensor", self.channels)
        angles = _names(angles)
        if unknown := set(angles) - set(self.channels):
            raise ModelError(f"the angles {sorted(unknown)} are not among {list(self.channels)}")
        self.angles = [name in angles for name in self.channels]
        for name, part in noise.items():
            if not np.all(part.log_density(np.array([part.moments[0]])) < math.inf):
                raise ModelError(f"the noise on {name!r} needs a positive spread")
        self._centres: list[float] = self.noise.mean.tolist()
        for name, std in zip(self.channels, self.noise.std.tolist(), strict=True):
            if f"{name}_std" not in self.fields:
                self._levels[f"{name}_std"] = std
        self.fields += tuple(self._levels)
        # Independent Gaussian channels are the usual case, and take one kernel instead of two.
        self._plain_stds = [
            part.std if isinstance(part, Gaussian) and row not in self.noise.correlated else 0.0
            for row, part in enumerate(self.noise.parts)
        ]

    def noise_cov(self, reading: Reading) -> Floats:
        """The noise covariance of the channels that the reading has."""
        stretch = np.array(reading.stretch)
        cov = self.noise.cov * stretch * stretch[:, None]
        return np.asarray(cov[reading.present][:, reading.present])

    def weigh(self, reading: Reading, x: Any, rows: Sequence[Floats], log_weights: Floats) -> None:
        self.function.into(rows, x, reading.step)
        noise = self.noise
        for row in reading.present:
            value, stretch = reading.values[row], reading.stretch[row]
            angle, centre, std = self.angles[row], self._centres[row], self._plain_stds[row]
            if std:
                add_gaussian(rows[row], log_weights, value - centre, std * stretch, angle)
                continue
            to_residuals(rows[row], value, angle, centre, 1 / stretch)
            if stretch != 1.0:
                log_weights -= math.log(stretch)
            if row not in noise.correlated:
                noise.parts[row].add_log_density(rows[row], log_weights)
        if noise.correlated:
            joint = [row for row in reading.present if row in noise.correlated]
            noise.add_joint_log_density(joint, np.array([rows[row] for row in joint]), log_weights)


class Likelihood(BaseSensor):
    """A sensor given by its density: `function(x, reading, step)` returns log-likelihoods.

    `reading` has the `channels` as attributes; one that the message lacks is None.
    """

    def __init__(
        self,
        function: Callable[[Any, Any, Step], Any],
        channels: Sequence[str],
        *,
        context: Iterable[str] = (),
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(channels, context, parameters)
        if self.prior.std.any():
            raise ModelError("a Likelihood's parameters must be numbers; only a Sensor calibrates")
        self.function = UserFunction(function, "the likelihood", ())

    def weigh(self, reading: Reading, x: Any, rows: Sequence[Floats], log_weights: Floats) -> None:
        result = self.function(x, reading.named(), reading.step)
        try:
            log_weights += result
        except (TypeError, ValueError):
            raise ModelError(f"{self.function.label} must return one number a particle") from None


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
