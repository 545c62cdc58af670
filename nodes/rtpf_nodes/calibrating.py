"""The calibrators as a consumer of messages. The node and `rtpf run` both go through it."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Literal

from rtpf import Calibrator, Model, ModelError, Refused
from rtpf.fields import optional, required
from rtpf.innovation import Innovation
from rtpf_nodes import messages
from rtpf_nodes.pairing import Pairing, Waiting
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields

_EXPECTED = ("gated", "held", "empty")  # outcomes that are not faults in the input


class Calibrating:
    """`sensors` says what each is calibrated against. `topics` are the messages that it needs."""

    def __init__(
        self, model: Model, sensors: Mapping[str, Literal["truth", "filter"]], tally: Tally
    ) -> None:
        self.model, self.tally, self.sensors = model, tally, list(sensors)
        for name in sensors:
            if not model.sensor(name).prior.std.any():
                raise ModelError(f"the sensor {name!r} has no parameter with a prior to calibrate")
        self.topics = {f"meas/{name}" for name, against in sensors.items() if against == "truth"}
        if "filter" in sensors.values():  # one sensor's error may show only in another's readings
            self.topics |= {f"innovation/{name}" for name in model.sensors}
        if "truth" in sensors.values():
            self.topics |= {"truth", *(f"input/{name}" for name in model.inputs)}
        self._pairing = Pairing(model)
        self._inputs: dict[str, float] = {}
        self.t = 0.0

    @cached_property
    def calibrator(self) -> Calibrator:
        return Calibrator(self.model)

    def take(self, topic: str, fields: Fields) -> bool:
        """Returns whether the calibrations have changed. Raises `Refused`."""
        kind, _, name = topic.partition("/")
        if kind == "innovation":
            innovation = messages.to_innovation(fields, self.model)
            return self.take_innovation(name, innovation)
        if kind == "truth":
            self._pairing.add_truth(fields)
        elif kind == "meas":
            self._pairing.waiting.append(Waiting(required(fields, "t"), name, fields, self._inputs))
        elif not (source := self.model.input(name)).increments:
            given = {channel: optional(fields, channel) for channel in source.channels}
            self._inputs = self._inputs | {c: v for c, v in given.items() if v is not None}
        return any(list(self._paired()))

    def take_innovation(self, sensor: str, innovation: Innovation) -> bool:
        fit = partial(self.calibrator.against_filter, innovation)
        return self._attempt(sensor, innovation.t, fit)

    def _paired(self) -> Iterator[bool]:
        for (t, sensor, fields, inputs), state in self._pairing.ready():
            if state is None:
                self.tally.counts["no_truth"] += 1
                continue
            fit = partial(
                self.calibrator.against_reference, sensor, fields, state, t=t, inputs=inputs
            )
            yield self._attempt(sensor, t, fit)

    def _attempt(self, sensor: str, t: float, fit: Callable[[], object]) -> bool:
        try:
            fit()
        except (Refused, ModelError) as error:
            if isinstance(error, Refused) and error.reason in _EXPECTED:
                self.tally.counts[error.reason] += 1
            else:
                self.tally.refuse(error, f"{sensor} at t = {t}")
            return False
        self.t = t
        self.tally.counts["used"] += 1
        return True

    def fields(self, sensor: str) -> Fields:
        return messages.from_calibration(self.calibrator.calibrations[sensor], self.t)
