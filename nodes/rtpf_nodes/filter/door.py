"""What the filter decides of a message as it arrives, before it may have to wait."""

from rtpf import Refused
from rtpf.fields import LARGEST
from rtpf_nodes import topics
from rtpf_nodes.filter.answers import Answers
from rtpf_nodes.filter.fleet import Fleet
from rtpf_nodes.filter.settings import Settings
from rtpf_nodes.recent import Recent
from rtpf_nodes.wire import Fields, Message


class Door:
    """`known` has the fields that the model reads, by topic without the vehicle."""

    def __init__(self, fleet: Fleet, answers: Answers, settings: Settings) -> None:
        self._fleet, self._answers, self._tally = fleet, answers, answers.tally
        self._settings, self._prefixes = settings, tuple(topics.prefixes(settings.vehicles))
        self._model = model = fleet.pf.model
        read = {f"meas/{name}": each.fields for name, each in model.sensors.items()}
        read |= {f"input/{name}": each.channels for name, each in model.inputs.items()}
        self.known = {
            topic: frozenset(("t", "seq", "merged", *names)) for topic, names in read.items()
        }
        self._recent: dict[str, Recent] = {}
        self._unnoted: Message | None = None

    def admits(self, topic: str, fields: Fields) -> bool:
        """Whether the filter is to take it. Raises `Refused`."""
        if self._unnoted:
            self.catch_up()
        # The newest of a known topic is no duplicate, so it can be noted after its estimate.
        recent, t = self._recent.get(topic), fields.get("t")
        if recent and type(t) is float and t > recent.latest:
            self._tally.counts["received"] += 1
            self._unnoted = topic, fields
            return True
        return self._examine(topic, fields)

    def catch_up(self) -> None:
        """Note the message that `admits` has let by, if there is one."""
        if message := self._unnoted:
            self._unnoted = None
            self._note(*message)

    def _examine(self, topic: str, fields: Fields) -> bool:
        (vehicle, kind, name, local), settings = topics.parse(topic), self._settings
        if settings.vehicles and not (vehicle and topic.startswith(self._prefixes)):
            return False
        if kind not in topics.FEEDS:
            if not kind and local not in settings.passing:
                raise Refused("unknown_topic", f"{topic!r} is not meas/<sensor> or input/<name>")
            return kind in ("calibration", "origin")
        self._tally.counts["received"] += 1
        if local not in self.known:
            if local not in settings.passing:
                (self._model.sensor if kind == "meas" else self._model.input)(name)
            self._tally.counts["passed"] += 1
            self._answers.decline(topic, fields, "passed", "it is for the calibrator alone")
            return False
        if topic not in self._recent:
            self._fleet.check_room(vehicle)
            self._recent[topic] = Recent(settings.reach)
        self._note(topic, fields)
        return True

    def _note(self, topic: str, fields: Fields) -> None:
        known, recent = self.known[topics.parse(topic).local], self._recent[topic]
        self._tally.follow(topic, fields.get("seq"), t := fields.get("t", 0))
        try:
            if abs(t) < LARGEST and not recent.add(tuple(map(fields.get, known)), t):
                raise Refused("duplicate", f"the message at t = {t} has come before")
        except TypeError:  # a field is no number, and the filter will say which
            pass

    def forget(self, vehicle: str) -> None:
        """It has gone, or begun again."""
        self.catch_up()
        own = [topics.of(vehicle, local) for local in self.known]
        self._tally.forget(own)
        for topic in own:
            self._recent.pop(topic, None)

    def trimmed(self, local: str, fields: Fields) -> Fields:
        """A history must not keep large fields that nothing reads. A misspelt one is refused."""
        if (known := self.known[local]).issuperset(fields):
            return fields
        lower = {name.lower() for name in known}
        return {key: value for key, value in fields.items() if str(key).strip().lower() in lower}
