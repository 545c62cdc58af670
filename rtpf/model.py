"""A model: states, their motion and their sensors. Simulator, filter and calibrator share it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution
from rtpf.errors import ModelError, Refused
from rtpf.functions import Step, UserFunction, read_only_rows, record
from rtpf.motion import Input, Motion
from rtpf.noise import Correlation, Noise
from rtpf.orientation import Names, Orientation, on_the_sphere, with_quaternions
from rtpf.sensors import BaseSensor, Reading, Sensor
from rtpf.trial import try_functions

Part = TypeVar("Part")

MOTION = "motion"  # stands for the motion where parameters go by their sensor's name


@dataclass(frozen=True)
class State:
    """One scalar state, with its `prior` at the time of the first message.

    `resolution` is about the accuracy to be reached; the default rule keeps enough particles to
    cover the cloud in cells of that size. An `angle` is in radians and wraps. With `linearise`,
    it may be marginalised although the functions are not linear in it.
    """

    prior: Distribution
    _: KW_ONLY
    unit: str = ""
    resolution: float | None = None
    angle: bool = False
    linearise: bool = False

    def __post_init__(self) -> None:
        if self.resolution is not None and not self.resolution > 0:
            raise ModelError(f"a state's resolution must be positive, not {self.resolution}")


@dataclass(frozen=True, kw_only=True)
class _Component(State):
    """One of the four states of an `Orientation`."""

    of: str


class Model:
    """The whole system. Building it tries each function once and raises `ModelError` if unfit.

    `correlation` correlates the Gaussian priors of pairs of states.
    """

    def __init__(
        self,
        state: Mapping[str, State | Orientation],
        motion: Motion,
        sensors: Mapping[str, BaseSensor],
        *,
        inputs: Mapping[str, Input] | None = None,
        correlation: Correlation | None = None,
    ) -> None:
        self.state = state = _checked("state", _expanded(state), State, "State(prior)")
        self.sensors = _checked("sensors", sensors, BaseSensor, "Sensor(function, noise)")
        self.inputs = _checked("inputs", inputs or {}, Input, "Input('channel')")
        if not isinstance(motion, Motion):
            raise ModelError(f"motion must be Motion(function, noise), not {motion!r}")
        if not state:
            raise ModelError("a model needs at least one state")
        if taken := {"t", "seq", "topic", "n", "ess", "stop"} & set(state):
            raise ModelError(f"a state cannot be called {taken.pop()!r}: estimates use the name")
        if motion.period and any(source.increments for source in self.inputs.values()):
            raise ModelError("a motion with a period takes held inputs, not increments")
        self.motion, self.names = motion, tuple(state)
        self.state_type = record("states", self.names)
        owners = {each.of: None for each in state.values() if isinstance(each, _Component)}
        self.orientations, move = [Names.of(name) for name in owners], motion.function
        if self.orientations:
            self.state_type = with_quaternions(self.state_type, self.orientations)
            move = on_the_sphere(move, self.orientations) if callable(move) else move
        self.input_type = record("inputs", [c for i in self.inputs.values() for c in i.channels])
        self.angles = np.array([each.angle for each in state.values()], dtype=bool)
        self.resolutions = np.array([each.resolution or np.inf for each in state.values()], float)
        self.prior = Noise({name: s.prior for name, s in state.items()}, correlation, "the prior")
        self.correlation = correlation
        self.priors = {name: each.prior for name, each in sensors.items() if each.prior.names}
        """Of the parameters, by sensor, and under `MOTION` if the motion has uncertain ones."""
        if motion.prior.std.any():
            if MOTION in sensors:
                raise ModelError(f"a sensor cannot be called {MOTION!r} if the motion has priors")
            self.priors[MOTION] = motion.prior
        self.parameter_columns: dict[str, slice] = {}
        """Where each of `priors` is among all parameters."""
        count = 0
        for name, prior in self.priors.items():
            self.parameter_columns[name] = slice(count, count := count + len(prior.names))
        self.transition = UserFunction(move, "the motion", self.names)
        self.trial = try_functions(self)

    @property
    def estimated(self) -> tuple[str, ...]:
        """An estimate's `names`: the states, with three angles for each orientation."""
        return tuple(self.units)[: len(self.names) - len(self.orientations)]

    @property
    def units(self) -> dict[str, str]:
        """Of all that an estimate's `state` holds, in its order."""
        units: dict[str, str] = {}
        for name, each in self.state.items():
            if isinstance(each, _Component):
                units |= dict.fromkeys(Names.of(each.of).angles, "rad")
            else:
                units[name] = each.unit
        return units | {part: "" for each in self.orientations for part in each.parts}

    @property
    def wrapping(self) -> list[str]:
        """Those of the `estimated` that are angles."""
        angles = [name for name, each in self.state.items() if each.angle]
        return angles + [name for each in self.orientations for name in each.angles]

    def sensor(self, name: str) -> BaseSensor:
        return _find("sensor", name, self.sensors)

    def input(self, name: str) -> Input:
        return _find("input", name, self.inputs)

    def held(self, given: Mapping[str, float]) -> Any:
        """`step.u`, from the channels that have been heard so far."""
        values = (given.get(c, i.initial) for i in self.inputs.values() for c in i.channels)
        return self.input_type._make(values)

    def move(self, states: Floats, noise: Floats, step: Step) -> Floats:
        """The motion applied to columns of `states` (d, n) and `noise` (k, n)."""
        moved, x = np.empty(states.shape), self.named(states)
        self.transition.into(moved, x, read_only_rows(self.motion.noise_type, noise), step)
        return moved

    def expect(self, sensor: Sensor, states: Floats, step: Step) -> Floats:
        """The readings without noise, (channels, n), for columns of `states`."""
        expected = np.empty((len(sensor.channels), states.shape[1]))
        sensor.function.into(expected, self.named(states), step)
        return expected

    def log_likelihood(self, reading: Reading, states: Floats) -> Floats:
        sensor = reading.sensor
        results = np.empty((len(sensor.function.outputs), states.shape[1]))
        sensor.function.into(results, self.named(states), sensor.told(reading))
        with np.errstate(all="ignore"):
            return np.asarray(sensor.log_likelihood(list(results), reading.values, reading.stretch))

    def named(self, states: Floats) -> Any:
        return read_only_rows(self.state_type, states)


def _expanded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """With four states for each orientation."""
    if not isinstance(state, Mapping):
        return state
    states = {}
    for name, each in state.items():
        if not isinstance(each, Orientation):
            states[name] = each
            continue
        names, half = Names.of(name), each.resolution and each.resolution / 2
        if taken := {*names.parts, *names.angles} & set(state):
            raise ModelError(f"a state cannot be called {min(taken)!r}: {name!r} uses the name")
        for part, prior in zip(names.parts, each.priors(), strict=True):
            states[part] = _Component(prior, resolution=half, linearise=True, of=name)
    return states


def _checked(title: str, parts: Mapping[str, Part], kind: type, form: str) -> dict[str, Part]:
    if not isinstance(parts, Mapping):
        raise ModelError(f"{title} must be a dict by name, not {parts!r}")
    for name, part in parts.items():
        if not isinstance(name, str) or not name:
            raise ModelError(f"{title}: the name {name!r} must be text, and not empty")
        if not isinstance(part, kind):
            raise ModelError(f"{title}: {name!r} must be {form}, not {part!r}")
    return dict(parts)


def _find(kind: str, name: str, parts: Mapping[str, Part]) -> Part:
    try:
        return parts[name]
    except KeyError:
        detail = f"the model has no {kind} {name[:80]!r}; it has {list(parts)}"
        raise Refused(f"unknown_{kind}", detail) from None
