"""What every source gives, before the rig's map makes messages of it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol


class Record(NamedTuple):
    """One row, packet or sample, with its fields under the source's own names and in its units.

    `t` (s) is on the source's clock, if the format has one, and NaN if this record lacks it.
    `units` has those that it states.
    """

    name: str
    fields: Mapping[str, Any]
    t: float | None = None
    units: Mapping[str, str] = {}


class Decoder(Protocol):
    """Of a live stream. It counts what is not fit in a `Tally`, and raises nothing."""

    def feed(self, data: bytes) -> Iterable[Record]:
        """A datagram, or the next bytes of a serial line."""
        ...
