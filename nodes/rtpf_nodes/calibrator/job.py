"""What the ways of calibrating one sensor have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from rtpf.errors import Refused
from rtpf_nodes.wire import Fields

Update: TypeAlias = tuple[float, Callable[[], object]]  # a time, and a fit that may be refused


class Plan(NamedTuple):
    """How a sensor is calibrated.

    `reference` is a topic, "filter", or None if the readings hold all that is needed. With an
    `instrument`, `columns` gives the message field of its columns; without, that of states.
    """

    reference: str | None
    columns: Mapping[str, str] = {}
    instrument: Any = None
    identity: Any = None


class Timing(NamedTuple):
    """`memory` (s) and `drift` (by sensor and parameter, per root second) let calibrations change.

    A message may be `window` (s) late, and a sensor's stamp is its `delays` (s) after measuring.
    """

    memory: float | None = None
    drift: Mapping[str, Mapping[str, float]] = {}
    window: float = 0.0
    delays: Mapping[str, float] = {}


class Job(ABC):
    """Turns the messages of its `topics` into updates of one sensor's calibration.

    Each message of its `subject` that it takes is `waiting`, until it has become one update.
    """

    topics: set[str]
    subject: str

    @property
    @abstractmethod
    def waiting(self) -> int: ...

    def reads(self, topic: str) -> bool:
        """Whether the topic's messages are readings, which no others depend on."""
        return topic == self.subject

    def miss(self, topic: str, t: float) -> None:  # noqa: B027
        """Messages of a topic are missing, up to the one at `t`."""

    @abstractmethod
    def restart(self) -> None:
        """Forget the messages so far, but not what was learnt from them."""

    @abstractmethod
    def take(self, topic: str, t: float, fields: Fields) -> None:
        """Raises `Refused`."""

    @abstractmethod
    def ready(self, hurry: bool) -> Iterator[Update]:
        """In a `hurry`, it does without messages that would only refine an update."""

    @abstractmethod
    def state(self) -> Fields:
        """Plain data, which later messages do not change."""

    @abstractmethod
    def restore(self, state: Fields) -> None: ...


def unmatched() -> None:
    raise Refused("no_truth", "the reference does not cover the reading's time")
