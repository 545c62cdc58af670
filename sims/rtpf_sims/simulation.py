"""One true run of a model, as the messages that its sensors would send."""

from __future__ import annotations

import heapq
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from rtpf import Model, ModelError, Refused, Sensor
from rtpf.bounds import Event
from rtpf.cloud import wrapped
from rtpf.functions import Step, UserFunction
from rtpf.model import MOTION
from rtpf.rotations import to_euler
from rtpf.timeline import Timeline

Message: TypeAlias = tuple[str, dict[str, Any]]
# Given a time and the true state by name: every input channel and context field, by name.
Script: TypeAlias = Callable[[float, Mapping[str, float]], Mapping[str, float]]

_KEY = -(2**40)  # far from the filter's steps, so that one seed may serve both


class Simulation:
    """Draws the truth from the model's own priors and noises.

    `rates` (Hz) names the sensors and inputs that send. `start` fixes states and `parameters`
    fixes parameters, by sensor or "motion"; the rest are drawn from their priors.
    """

    def __init__(
        self,
        model: Model,
        rates: Mapping[str, float],
        *,
        seed: int,
        script: Script | None = None,
        start: Mapping[str, float] | None = None,
        parameters: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        self.model, self._seed, self._draws = model, seed % 2**63, itertools.count()
        self._script = script and UserFunction(script, "the script", ())
        _check_names("rates", rates, [*model.inputs, *model.sensors])
        start = dict(start or {})
        for each in model.orientations:
            if q := each.given(start):
                start = {name: x for name, x in start.items() if name not in each.angles}
                start.update(zip(each.parts, q, strict=True))
        _check_names("start", start, list(model.names))
        _check_names("parameters", parameters or {}, [*model.sensors, MOTION])
        # Inputs go first, so that an increment is in the state before a reading at its instant.
        self._sources = [(f"input/{n}", n, rates[n]) for n in model.inputs if n in rates]
        self._sources += [(f"meas/{n}", n, rates[n]) for n in model.sensors if n in rates]
        self._state = self._draw(model.prior)
        for name, value in start.items():
            self._state[model.names.index(name)] = value
        for name, sensor in model.sensors.items():
            if name in rates and not isinstance(sensor, Sensor):
                raise ModelError(f"the sensor {name!r} is a Likelihood, which cannot be simulated")
        self.parameters = {
            name: self._true(name, sensor.prior, sensor.nominal, parameters or {})
            for name, sensor in model.sensors.items()
        }
        self._moving = motion = model.motion.parameters
        if model.motion.prior.std.any() or MOTION in (parameters or {}).keys() - model.sensors:
            self._moving = self._true(MOTION, model.motion.prior, motion, parameters or {})
            self.parameters[MOTION] = self._moving
        self._timeline = Timeline.begin(model)
        self._after: float | None = None
        self._events: list[Event] = []  # of the present instant

    def _true(self, name: str, prior: Any, nominal: Any, fixed: Mapping[str, Any]) -> Any:
        _check_names(f"parameters.{name}", fixed.get(name, {}), list(prior.names))
        return nominal._make(self._draw(prior)[:, 0].tolist())._replace(**fixed.get(name, {}))

    def _draw(self, noise: Any) -> Any:
        values = np.empty((len(noise.names), 1))
        noise.draw(values, self._seed, _KEY, 0, next(self._draws))
        return values

    def _truth(self) -> dict[str, float]:
        states = wrapped(self._state[:, 0].copy(), self.model.angles)
        truth = dict(zip(self.model.names, states.tolist(), strict=True))
        for each in self.model.orientations:
            if q := each.given(truth):
                values = map(float, (*q, *to_euler(q)))
                truth.update(zip(each.parts + each.angles, values, strict=True))
        return truth

    def _move(self, timeline: Timeline, legs: tuple[Step, ...]) -> None:
        self._timeline = timeline
        for leg in (each.having(self._moving) for each in legs):
            self._events.append(Event(None, leg, self._state[:, 0]))
            self._state = self.model.move(self._state, self._draw(self.model.motion.noise), leg)
            self.model.transition.check_finite(self._state)

    def resume(self, truth: Mapping[str, float]) -> None:
        """Let `messages` go on after this `truth` of an earlier run, with fresh noise."""
        self._state[:, 0] = [truth[name] for name in self.model.names]
        self._after = truth["t"]
        self._draws = itertools.count(zlib.crc32(repr(self._after).encode()) << 24)

    def _catch_up(self, begin: float, t: float) -> None:
        scripted = self._script(t, self._truth()) if self._script else {}
        held = [source for source in self.model.inputs.values() if not source.increments]
        given = {c: float(scripted[c]) for each in held for c in each.channels if c in scripted}
        self._timeline = Timeline(begin, t, 0.0, self._timeline.inputs._replace(**given))

    def messages(self, duration: float = math.inf, begin: float = 0.0) -> Iterator[Message]:
        """Topics and fields from t = `begin`, with `truth` after the messages of each instant."""
        if (after := self._after) is not None:
            self._catch_up(begin, after)
        due = heapq.merge(*(_ticks(i, s[2], begin, after) for i, s in enumerate(self._sources)))
        for t, group in itertools.groupby(due, key=lambda tick: tick[0]):
            if t > duration:
                return
            self._events = []
            scripted = self._script(t, self._truth()) if self._script else {}
            for _, index in group:
                topic, name, _ = self._sources[index]
                try:
                    send = self._input if topic.startswith("input/") else self._reading
                    yield topic, {"t": t, **send(name, t, scripted)}
                except Refused as error:
                    raise ModelError(f"the simulator's script, for {topic}: {error}") from None
            yield "truth", {"t": t, **self._truth()}

    def trajectory(self, duration: float) -> Iterator[Event]:
        """The run that `messages` would give, in the form that `rtpf.bounds.Bounds` takes."""
        for topic, _ in self.messages(duration):
            if topic == "truth":
                yield from self._events

    def _input(self, name: str, t: float, scripted: Mapping[str, float]) -> dict[str, float]:
        source = self.model.inputs[name]
        self._move(*self._timeline.apply(self.model, source, t, scripted))
        return {c: float(scripted[c]) for c in source.channels if c in scripted}

    def _reading(self, name: str, t: float, scripted: Mapping[str, float]) -> dict[str, float]:
        sensor = self.model.sensors[name]
        assert isinstance(sensor, Sensor)
        self._move(*self._timeline.reach(self.model, t))
        fields = {**scripted, **dict.fromkeys(sensor.channels, 1.0)}
        step = sensor.read(fields, t, self._timeline.inputs, self.parameters[name]).step
        self._events.append(Event(name, step, self._state[:, 0]))
        values, noise = self.model.expect(sensor, self._state, step), self._draw(sensor.noise)
        if sensor.scale:
            x = self.model.state_type._make(self._state[:, 0].tolist())
            noise *= sensor.scale(x, sensor.reading_type._make(values[:, 0].tolist()), step)
        values += noise
        channels = zip(sensor.channels, wrapped(values[:, 0], sensor.angles).tolist(), strict=True)
        return {**dict(channels), **step.c._asdict()}


def _ticks(
    index: int, rate: float, begin: float, after: float | None
) -> Iterator[tuple[float, int]]:
    first = 0 if after is None else int((after - begin) * rate)
    stamps = (round(begin + count / rate, 9) for count in itertools.count(first))
    return ((t, index) for t in stamps if after is None or t > after)


def _check_names(title: str, given: Mapping[str, Any], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{title}: {name!r} is not one of {known}")
