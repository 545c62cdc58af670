"""Counting what became of every message."""

import logging
import traceback
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from rtpf.errors import ModelError, Refused
from rtpf_nodes.errors import printable
from rtpf_nodes.wire import Fields

_MOST_TOPICS = 20_000  # whose numbering is followed
_MOST_MISSING = 2000  # numbers of one topic that may yet turn up
_MOST_TRACEBACKS = 10


@dataclass(slots=True)
class _Numbering:
    expected: int
    t: Any
    missing: dict[int, None] = field(default_factory=dict)


def reason_of(error: Refused | ModelError) -> str:
    return error.reason if isinstance(error, Refused) else "model_error"


class Tally:
    """Counters by outcome. The first fault of each kind is also logged."""

    def __init__(self, name: str) -> None:
        self.counts: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()
        self.last_error = self.traceback = ""
        self.unfused: list[str] = []
        self._log = logging.getLogger(name)
        self._numberings: dict[str, _Numbering] = {}
        self._traced: set[str] = set()

    def refuse(self, error: Refused | ModelError, place: str) -> None:
        reason = reason_of(error)
        self.last_error = printable(f"{place}: {error}"[:500])
        if not self.refused[reason]:
            self._log.warning("%s (this and any more are counted as %s)", self.last_error, reason)
        self.refused[reason] += 1
        if isinstance(error, ModelError) and error.__cause__:
            self._trace(str(error).partition(": ")[0], error.__cause__)

    def _trace(self, place: str, cause: BaseException) -> None:
        if place not in self._traced and len(self._traced) < _MOST_TRACEBACKS:
            self._traced.add(place)
            lines = "".join(traceback.format_exception(cause, limit=-30)).splitlines()
            self.traceback = "\n".join(printable(line[:500]) for line in lines[-100:])
            self._log.warning("%s", self.traceback)

    def warn(self, text: str) -> None:
        self._log.warning("%s", printable(text))

    def note_unfused(self, causes: Iterable[str]) -> None:
        """Say each reason for running in NumPy once."""
        for cause in map(printable, causes):
            if cause not in self.unfused:
                self.unfused.append(cause)
                self.warn(cause)

    def follow(self, topic: str, seq: Any, t: Any = None) -> None:
        """Count as lost the messages that a gap in a topic's numbers shows, until they turn up.

        A low number begins the count anew unless its stamp `t` is an old one too.
        """
        if type(seq) is not int:
            return
        if (known := self._numberings.get(topic)) is None:
            if len(self._numberings) < _MOST_TOPICS:
                self._numberings[topic] = _Numbering(seq + 1, t)
            return
        if seq != known.expected and not self._moves_on(known, seq, t):
            return
        known.expected, known.t = seq + 1, t

    def _moves_on(self, known: _Numbering, seq: int, t: Any) -> bool:
        missing = known.missing
        if known.expected < seq < known.expected + 2**32:
            self.counts["lost"] += seq - known.expected
            missing |= dict.fromkeys(range(max(known.expected, seq - _MOST_MISSING), seq))
            if len(missing) > 2 * _MOST_MISSING:
                known.missing = dict.fromkeys(list(missing)[-_MOST_MISSING:])
            return True
        if seq in missing:
            del missing[seq]
            self.counts["lost"] -= 1
            return False
        stamped = isinstance(t, int | float) and isinstance(known.t, int | float)
        if stamped and t <= known.t and seq < known.expected:
            return False
        missing.clear()
        return True

    def forget(self, topics: Iterable[str]) -> None:
        """Their source has gone, or begun again."""
        for topic in topics:
            self._numberings.pop(topic, None)

    def fields(self) -> Fields:
        notes = {"last_error": self.last_error, "traceback": self.traceback}
        counts = {"counters": dict(+self.counts), "refused": dict(self.refused)}
        return counts | {k: v for k, v in (notes | {"unfused": list(self.unfused)}).items() if v}


def counts(status: Fields) -> str:
    """A node's status or summary in a line."""
    refused = {f"refused ({reason})": count for reason, count in status.get("refused", {}).items()}
    counted = status.get("counters", {}) | refused | {"restarts": status.get("restarts")}
    parts = [f"{n} {k}" for k, n in counted.items() if n and k not in ("received", "refused")]
    return printable(", ".join(parts + ["stale"] * bool(status.get("stale"))))
