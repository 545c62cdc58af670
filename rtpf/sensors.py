"""What sensors read, and the weight that a reading gives each particle."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution
from rtpf.errors import ModelError, Refused
from rtpf.fields import LARGEST, Fields, optional, required
from rtpf.functions import Step, UserFunction, record
from rtpf.noise import Correlation, Noise, parameter_priors
from rtpf.vector.algebra import LOG_ROOT_TURN, Matrix, Vector, triangularise, whiten, wrap
from rtpf.vector.values import where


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
    angles: list[bool]
    applies: Callable[[Any, Any, Step], bool] | None = None
    scale: UserFunction | None = None
    adapts = False
    patience = 0.0
    align: UserFunction | None = None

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

    @functools.cached_property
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
            stretch = self._stretches(fields, 1.0)
        return Reading(self, Step(t, None, inputs, parameters, context), present, values, stretch)

    def _stretches(self, fields: Fields, usual: float) -> list[float]:
        if self._level_names.isdisjoint(fields):
            return [usual] * len(self.channels)
        return [self._stretch(fields, channel, usual) for channel in self.channels]

    def _stretch(self, fields: Fields, channel: str, usual: float) -> float:
        name = f"{channel}_std"
        std = optional(fields, name) if name in self._levels else None
        if std is not None and std < 1 / LARGEST:
            raise Refused("out_of_range", f"{name!r} must be positive, not {std}")
        return usual if std is None else std / self._levels[name]

    def adapt(self, reading: Reading, fields: Fields, x: Any) -> None:
        """Stretch by `scale`, at the state `x`, the channels whose `fields` give no deviation."""
        if not self.scale:
            return
        factor = self.scale(x, reading.named(), reading.step)
        if type(factor) is np.ndarray:  # as np.where returns, even of plain numbers
            factor = factor[()]
        if not (isinstance(factor, int | float | np.number) and 0 < factor < math.inf):
            raise ModelError(f"{self.scale.label} must return a positive number, not {factor!r}")
        reading.stretch = self._stretches(fields, float(factor))

    def told(self, reading: Reading) -> Any:
        """The function's last argument."""
        return reading.step

    @abstractmethod
    def log_likelihood(self, results: Vector, values: Vector, stretch: Vector) -> Any:
        """Of a reading, given the function's results: for arrays, or within a kernel."""


class Sensor(BaseSensor):
    """`function(x, step)` returns a dict with each channel's reading as it is without noise.

    `noise` gives each channel's additive noise, and so names the channels. Those in `angles` are
    in radians and wrap. `context` names fields that come with each reading (`step.c.<name>`).
    `parameters` (`step.p.<name>`) are numbers, or priors if they are to be calibrated.
    `applies(mean, std, step)` is given the last estimate, and says whether the function holds
    wherever the state may be. If not, the reading is left out, for all particles alike.

    `scale(x, reading, step)` gives a factor on the noise, from plain numbers. `align(x, reading,
    step)` sets states from the first reading, and from one that ends `step.dt` seconds of
    disagreement: it returns (mean, std) by state, or None to have the reading left out.
    Channels that contradict the track are left out for `patience` seconds before they restart it.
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
        applies: Callable[[Any, Any, Step], bool] | None = None,
        scale: Callable[[Any, Any, Step], float] | None = None,
        align: Callable[[Any, Any, Step], Mapping[str, Any] | None] | None = None,
        patience: float = 0.0,
    ) -> None:
        if not (isinstance(patience, int | float) and 0 <= patience < math.inf):
            raise ModelError(f"a sensor's patience must be 0 or more seconds, not {patience!r}")
        self.applies, self.patience = applies, patience
        self.scale = UserFunction(scale, "the scale", ()) if scale else None
        self.adapts = bool(scale)
        self.align = UserFunction(align, "the alignment", ()) if align else None
        self.noise = Noise(noise, correlation, "a sensor's noise")
        super().__init__(self.noise.names, context, parameters)
        self.function = UserFunction(function, "the sensor", self.channels)
        angles = _names(angles)
        if unknown := set(angles) - set(self.channels):
            raise ModelError(f"the angles {sorted(unknown)} are not among {list(self.channels)}")
        self.angles = [name in angles for name in self.channels]
        for name, part in noise.items():
            if not (part.moments[1] and part.log_density(np.array(part.moments[:1])) < math.inf):
                raise ModelError(f"the noise on {name!r} needs a positive spread")
        self.centres: list[float] = self.noise.mean.tolist()
        for name, std in zip(self.channels, self.noise.std.tolist(), strict=True):
            if f"{name}_std" not in self.fields:
                self._levels[f"{name}_std"] = std
        self.fields += tuple(self._levels)

    def noise_cov(self, reading: Reading) -> Floats:
        """The noise covariance of the channels that the reading has."""
        stretch = np.array(reading.stretch)
        cov = self.noise.cov * stretch * stretch[:, None]
        return np.asarray(cov[reading.present][:, reading.present])

    def log_likelihood(self, results: Vector, values: Vector, stretch: Vector) -> Any:
        rows = self.noise.gaussian
        lower = triangularise(self.noise_spread(rows, values, stretch))
        total = self.whitened(rows, lower, results, values)[1]
        for row, part in enumerate(self.noise.parts):
            if row not in rows:
                gap = self._residual(row, results, values) * (1.0 / stretch[row])
                level = part.log_density(self.centres[row] + gap) - np.log(stretch[row])
                total = total + where(np.isnan(values[row]), 0.0, level)
        return total

    def _residual(self, row: int, expected: Vector, values: Vector) -> Any:
        gap = (values[row] - self.centres[row]) - expected[row]
        return where(np.isnan(values[row]), 0.0, wrap(gap) if self.angles[row] else gap)

    def noise_spread(self, rows: list[int], values: Vector, stretch: Vector) -> Matrix:
        """A square root of some channels' noise covariance. A missing one gets a unit noise."""
        root, spread = self.noise.root.tolist(), []
        for row in rows:
            missing = np.isnan(values[row])
            own = [x and where(missing, 0.0, x * stretch[row]) for x in root[row]]
            spread.append(own + [where(missing, 1.0, 0.0) if row == x else 0.0 for x in rows])
        return spread

    def whitened(
        self, rows: list[int], lower: Matrix, expected: Vector, values: Vector
    ) -> tuple[Vector, Any]:
        """Some channels' residuals over the root of their covariance, and their log-density."""
        unseen = sum(where(np.isnan(values[row]), LOG_ROOT_TURN, 0.0) for row in rows)
        return whiten(lower, [self._residual(row, expected, values) for row in rows], unseen)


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
        UserFunction(function, "the likelihood", ())  # checks it

        @functools.wraps(function)
        def weigh(x: Any, reading: Reading) -> Any:
            return {"log-likelihood": function(x, reading.named(), reading.step)}

        self.function = UserFunction(weigh, "the likelihood", ["log-likelihood"])
        self.angles = [False]

    def told(self, reading: Reading) -> Any:
        return reading

    def log_likelihood(self, results: Vector, values: Vector, stretch: Vector) -> Any:
        return results[0]


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
