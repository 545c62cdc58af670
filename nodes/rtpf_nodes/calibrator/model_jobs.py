"""Calibrating a model's sensors and its motion against a reference for its states."""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

from rtpf import Calibrator, ModelError, Refused, Sensor
from rtpf.cloud import wrapped
from rtpf.fields import optional
from rtpf_nodes.calibrator.job import Job, Plan, Update, unmatched
from rtpf_nodes.calibrator.pairing import MOST_WAITING, Match, Pairing, is_gap
from rtpf_nodes.wire import Fields

_SMOOTHING = 40  # intervals of the reference over which its error is averaged
_FEW = 12  # intervals, from which that average may be half the truth by chance
_PATIENCE = 200  # true states that wait for an input


class _ModelJob(Job):
    def __init__(self, calibrator: Calibrator, plan: Plan) -> None:
        self._calibrator, self._model, self._plan = calibrator, calibrator.model, plan
        if strangers := set(plan.columns) - set(self._model.names):
            raise ModelError(f"{min(strangers)!r} is not among the states {self._model.names}")
        self.topics = {str(plan.reference), *(f"input/{name}" for name in self._model.inputs)}

    def _states(self, fields: Fields) -> Fields:
        return {n: optional(fields, self._plan.columns.get(n, n)) for n in self._model.names}

    def _channels(self, name: str, fields: Fields) -> dict[str, float]:
        given = {channel: optional(fields, channel) for channel in self._model.input(name).channels}
        return {channel: value for channel, value in given.items() if value is not None}


class SensorJob(_ModelJob):
    """Every reading counts, with its noise widened by the error that it shares with others."""

    def __init__(self, calibrator: Calibrator, name: str, plan: Plan) -> None:
        super().__init__(calibrator, plan)
        if not isinstance(sensor := self._model.sensor(name), Sensor):
            raise ModelError(f"the sensor {name!r} gives only a likelihood, and cannot be fitted")
        self._name, self._sensor = name, sensor
        self.subject = f"meas/{name}"
        self.topics.add(self.subject)
        self._inputs: dict[str, float] = {}
        self._variance, self._weight = np.zeros(len(sensor.channels)), 0.0
        self.restart()

    def restart(self) -> None:
        self._pairing = Pairing(self._model.angles.tolist(), self._plan.reference == "truth")

    @property
    def waiting(self) -> int:
        return len(self._pairing)

    def take(self, topic: str, t: float, fields: Fields) -> None:
        kind, _, name = topic.partition("/")
        if topic == self._plan.reference:
            self._pairing.add_sample(t, list(self._states(fields).values()))
        elif kind == "meas":
            own = {each: optional(fields, each) for each in self._sensor.fields}
            self._pairing.add_reading(t, {"fields": own, "inputs": self._inputs})
        if kind == "input" and name in self._model.inputs:
            held = not self._model.inputs[name].increments
            self._inputs = self._inputs | (self._channels(name, fields) if held else {})

    def ready(self, hurry: bool) -> Iterator[Update]:
        for (t, reading), match in self._pairing.ready(hurry):
            yield t, unmatched if match is None else partial(self._fit, t, match, **reading)

    def _fit(self, t: float, match: Match, fields: Fields, inputs: dict[str, float]) -> None:
        if match.scatter is not None:
            fields = fields | self._levels(t, match, fields, inputs)
        values = zip(self._model.names, match.values.tolist(), strict=True)
        state = {name: value for name, value in values if not math.isnan(value)}
        self._calibrator.against_reference(self._name, fields, state, t=t, inputs=inputs)

    def _levels(self, t: float, match: Match, fields: Fields, inputs: dict[str, float]) -> Fields:
        """An error of variance v that m readings share weighs as m v would in each alone."""
        model, sensor = self._model, self._sensor
        held = model.held(inputs)
        parameters = sensor.parameter_type(**self._calibrator.calibrations[self._name].value)
        reading = sensor.read(fields, t, held, parameters)
        if not reading.present or match.scatter is None:
            return {}
        with np.errstate(all="ignore"):
            states = np.column_stack([match.values, match.values + match.scatter])
            errors = wrapped(
                np.diff(model.expect(sensor, states, reading.step))[:, 0], sensor.angles
            )
        squares = np.where(np.isfinite(errors), errors**2, self._variance)
        self._weight = min(self._weight + 1, _SMOOTHING * match.sharers)
        self._variance = self._variance + (squares - self._variance) / self._weight
        # A chance low among the first draws would give a reading a weight that nothing undoes.
        caution = 1 + (_FEW * match.sharers / self._weight) ** 2
        sharers = match.sharers * len(reading.present)  # the channels may share it too
        shared = np.maximum(caution * self._variance, squares) * sharers
        levels = np.sqrt((sensor.noise.std * reading.stretch) ** 2 + shared).tolist()
        names = [f"{channel}_std" for channel in sensor.channels]
        taken = sensor.channels + sensor.context
        return {name: std for name, std in zip(names, levels, strict=True) if name not in taken}

    def state(self) -> Fields:
        error = {"variance": self._variance.tolist(), "weight": self._weight}
        return {"pairing": self._pairing.state(), "inputs": self._inputs} | error

    def restore(self, state: Fields) -> None:
        self._pairing.restore(state["pairing"])
        self._inputs, self._weight = state["inputs"], state["weight"]
        self._variance = np.array(state["variance"])


class MotionJob(_ModelJob):
    """Consecutive true states, with the inputs between them."""

    def __init__(self, calibrator: Calibrator, plan: Plan) -> None:
        super().__init__(calibrator, plan)
        self.subject = str(plan.reference)
        self._counted = [name for name, each in self._model.inputs.items() if each.increments]
        self.restart()

    def restart(self) -> None:
        self._holes: deque[tuple[float, float]] = deque(maxlen=MOST_WAITING)  # in the inputs
        self._latest: dict[str, float] = {}
        self._first: float | None = None  # a true state that only begins a move
        self._truths: deque[tuple[float, Fields]] = deque()
        self._queues: dict[str, deque[tuple[float, dict[str, float]]]] = {
            name: deque(maxlen=MOST_WAITING) for name in self._model.inputs
        }
        self._held: dict[str, float] = {}
        self._intervals: deque[float] = deque(maxlen=16)

    @property
    def waiting(self) -> int:
        return max(len(self._truths) - 1, 0) + (self._first is not None)

    def reads(self, topic: str) -> bool:
        return False

    def miss(self, topic: str, t: float) -> None:
        if topic != self.subject:
            self._holes.append((self._latest.get(topic, -math.inf), t))

    def take(self, topic: str, t: float, fields: Fields) -> None:
        name = topic.partition("/")[2]
        if topic == self._plan.reference:
            queue, entry = self._truths, self._states(fields)
        else:
            queue, entry = self._queues[name], self._channels(name, fields)
        latest = self._latest.get(topic, -math.inf)
        if t < latest or (t == latest and topic == self.subject):
            raise Refused("late", "the motion has been fitted up to this time")
        if topic == self.subject and not queue:
            self._first = t
        self._latest[topic] = t
        queue.append((t, entry))

    def ready(self, hurry: bool) -> Iterator[Update]:
        truths, queues = self._truths, self._queues
        if (first := self._first) is not None:
            self._first = None
            yield first, _begins
        while len(truths) > 1:
            (start, before), (end, after) = truths[0], truths[1]
            behind = any(not queue or queue[-1][0] < end for queue in queues.values())
            if behind and not hurry and len(truths) < _PATIENCE:
                return
            steps = [self._steps(name, start, end) for name in self._counted]
            if steps and not any(steps):  # the motion since is not known until the next increment
                del truths[1]
                yield end, _begins
                continue
            truths.popleft()
            inputs, dt = self._inputs(start, end), end - start
            # Several increments in a row do not move the state as their sum would.
            lost = is_gap(dt, self._intervals) or max(steps, default=0) > 1
            while self._holes and self._holes[0][1] <= start:
                self._holes.popleft()
            lost |= any(since < end and start < until for since, until in self._holes)
            self._intervals.append(dt)
            fit = partial(
                self._calibrator.against_motion, before, after, t=end, dt=dt, inputs=inputs
            )
            yield end, unmatched if lost else fit

    def _steps(self, name: str, start: float, end: float) -> int:
        due = itertools.takewhile(lambda entry: entry[0] <= end, self._queues[name])
        return sum(t > start for t, _ in due)

    def _inputs(self, start: float, end: float) -> dict[str, float]:
        """The increments in an interval, and the means over it of the inputs that hold."""
        inputs = dict(self._held)
        for name, queue in self._queues.items():
            while queue and queue[0][0] <= end:
                t, given = queue.popleft()
                if name in self._counted:
                    inputs |= given if t > start else {}
                    continue
                share = (end - max(t, start)) / (end - start)
                for channel, value in given.items():
                    change = value - self._held.get(channel, 0.0)
                    inputs[channel] = inputs.get(channel, 0.0) + change * share
                self._held = self._held | given
        return inputs

    def state(self) -> Fields:
        return {
            "truths": list(self._truths),
            "queues": {name: list(queue) for name, queue in self._queues.items()},
            "held": self._held,
            "holes": list(self._holes),
            "latest": dict(self._latest),
            "intervals": list(self._intervals),
        }

    def restore(self, state: Fields) -> None:
        self._truths.extend(state["truths"])
        for name, queue in self._queues.items():
            queue.extend(state["queues"][name])
        self._held = state["held"]
        self._intervals.extend(state["intervals"])
        self._holes.extend(state["holes"])
        self._latest = dict(state["latest"])


def _begins() -> None:
    raise Refused("references", "the true state ends no move")
