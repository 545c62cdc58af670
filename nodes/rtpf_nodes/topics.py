"""Topics: `[<vehicle>/]<kind>[/<name>]`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

FEEDS = ("meas", "input")
"""The kinds that the filter answers, each with an estimate or a refusal."""

RESULTS = (
    *("estimate", "refusal", "innovation", "smoothed", "forecast", "present"),
    *("journal", "scene", "cloud"),
)
"""What the filter says."""

KINDS = frozenset((*FEEDS, *RESULTS, "truth", "origin", "calibration", "command", "status"))


class Topic(NamedTuple):
    """`vehicle` is empty outside a fleet, and `local` is the topic without it."""

    vehicle: str
    kind: str
    name: str
    local: str


@lru_cache(maxsize=1 << 14)
def parse(topic: str) -> Topic:
    """A topic of no known kind has an empty one."""
    first, _, rest = topic.partition("/")
    if first in KINDS:
        return Topic("", first, rest, topic)
    kind, _, name = rest.partition("/")
    return Topic(first, kind, name, rest) if first and kind in KINDS else Topic("", "", "", topic)


def of(vehicle: str, local: str) -> str:
    return f"{vehicle}/{local}" if vehicle else local


def prefixes(patterns: Sequence[str]) -> list[str]:
    """What the topics of some vehicles start with. A pattern is a name, or its start and a `*`."""
    return [each[:-1] if each.endswith("*") else f"{each}/" for each in patterns] or [""]
