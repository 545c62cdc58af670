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


class Job(ABC):
    """Turns the messages of its `topics` into updates of one sensor's calibration."""

    topics: set[str]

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
