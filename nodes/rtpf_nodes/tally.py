"""Counting what became of every message."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

from rtpf.errors import ModelError, Refused
from rtpf_nodes.errors import printable
from rtpf_nodes.wire import Fields

_MOST_TOPICS = 1024  # whose numbering is followed


class Tally:
    """Counters by outcome. The first fault of each kind is also logged."""

    def __init__(self, name: str) -> None:
        self.counts: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()
        self.last_error = ""
        self.unfused: list[str] = []
        self._log = logging.getLogger(name)
        self._next: dict[str, int] = {}

    def refuse(self, error: Refused | ModelError, place: str) -> None:
        reason = error.reason if isinstance(error, Refused) else "model_error"
        self.last_error = printable(f"{place}: {error}")[:500]
        if not self.refused[reason]:
            self._log.warning("%s (this and any more are counted as %s)", self.last_error, reason)
        self.refused[reason] += 1

    def warn(self, text: str) -> None:
        self._log.warning("%s", printable(text))

    def note_unfused(self, causes: Iterable[str]) -> None:
        """Say each reason for running in NumPy once."""
        for cause in map(printable, causes):
            if cause not in self.unfused:
                self.unfused.append(cause)
                self.warn(cause)

    def follow(self, topic: str, seq: Any) -> None:
        """Count as lost the messages that a gap in a topic's numbers shows."""
        if type(seq) is int and (topic in self._next or len(self._next) < _MOST_TOPICS):
            expected = self._next.get(topic, seq)
            if expected < seq < expected + 2**32:
                self.counts["lost"] += seq - expected
            self._next[topic] = seq + 1

    def fields(self) -> Fields:
        notes = {"last_error": self.last_error, "unfused": list(self.unfused)}
        counts = {"counters": dict(self.counts), "refused": dict(self.refused)}
        return counts | {key: note for key, note in notes.items() if note}
