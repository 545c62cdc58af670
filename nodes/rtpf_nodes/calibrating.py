"""The calibrators as a consumer of messages. The node and `rtpf run` both go through it."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Literal

from rtpf import Calibration, Calibrator, Model, ModelError, Refused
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
        self.model, self.tally = model, tally
        self.calibrators = {name: Calibrator(model, name) for name in sensors}
        self.topics = {
            f"{'meas' if against == 'truth' else 'innovation'}/{name}"
            for name, against in sensors.items()
        }
        if "truth" in sensors.values():
            self.topics |= {"truth", *(f"input/{name}" for name in model.inputs)}
        self._pairing = Pairing(model)
        self._inputs: dict[str, float] = {}
        self.t = 0.0

    def take(self, topic: str, fields: Fields) -> set[str]:
        """Returns the sensors whose calibration has changed. Raises `Refused`."""
        kind, _, name = topic.partition("/")
        if kind == "innovation":
            innovation = messages.to_innovation(fields, self.calibrators[name].sensor)
            return self.take_innovation(name, innovation)
        if kind == "truth":
            self._pairing.add_truth(fields)
        elif kind == "meas":
            self._pairing.waiting.append(Waiting(required(fields, "t"), name, fields, self._inputs))
        elif not (source := self.model.input(name)).increments:
            given = {channel: optional(fields, channel) for channel in source.channels}
            self._inputs = self._inputs | {c: v for c, v in given.items() if v is not None}
        return set(self._paired())

    def take_innovation(self, sensor: str, innovation: Innovation) -> set[str]:
        fit = partial(self.calibrators[sensor].against_filter, innovation)
        return {sensor} if self._attempt(sensor, innovation.t, fit) else set()

    def _paired(self) -> Iterator[str]:
        for (t, sensor, fields, inputs), state in self._pairing.ready():
            if state is None:
                self.tally.counts["no_truth"] += 1
                continue
            fit = self.calibrators[sensor].against_reference
            if self._attempt(sensor, t, partial(fit, fields, state, t=t, inputs=inputs)):
                yield sensor

    def _attempt(self, sensor: str, t: float, fit: Callable[[], Calibration]) -> bool:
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
        return messages.from_calibration(self.calibrators[sensor].calibration, self.t)
