"""What is known of a node over all its processes, and when to start the next."""

import time
from collections import Counter, deque
from typing import Any

from rtpf_nodes.wire import Fields

FIRST_DELAY, LONGEST_DELAY = 0.1, 1.0  # s before a restart
HEALTHY = 5.0  # s of heartbeats, after which earlier deaths are forgotten
LOOP = 4  # deaths in a row that make a crash loop
_MOST_LISTED = 1000  # restarts of one node
_COUNTS = ("counters", "refused")


class Lives:
    """`status` is the last of the present life, and empty until that is ready.

    `streak` counts deaths since the node was last healthy, and `silence` (s) is for the
    supervisor to add to.
    """

    def __init__(self, name: str) -> None:
        self.name, self.silence = name, 0.0
        self.status: Fields = {}
        self.restarts = deque[Fields](maxlen=_MOST_LISTED)
        self.deaths = self.streak = 0
        self.last: Fields = {}
        self._past: dict[str, Counter[str]] = {key: Counter() for key in _COUNTS}
        self._buried = None
        self._ready = self._died = 0.0
        self._gap: Fields = {}

    def hear(self, fields: Fields, t: float | None) -> bool:
        """Take a status when the stream is at `t`. Returns whether it is of the present life."""
        if not _is_status(fields):
            return False
        now = time.monotonic()
        if self.last and fields["started"] != self.last["started"]:
            for key, past in self._past.items():
                past.update(self.last[key])
        self.last = {k: self.last[k] for k in ("last_error", "unfused") if k in self.last} | fields
        if fields["started"] == self._buried or fields["state"] == "starting":
            return False
        if not self.status:
            self._ready = now
            if self._gap:
                self._gap["seconds"] = round(now - self._died, 3)
        self.status, self.silence = fields, 0.0
        if now > self._ready + HEALTHY:
            self.streak = 0
        if self._gap and (fields["counters"] or self.finished):
            self._gap["to"], self._gap = t, {}
        return True

    def die(self, cause: str) -> float:
        """Returns how long (s) to wait before the next life."""
        since = self._gap["from"] if self._gap else self.last.get("t")
        self._gap = {"node": self.name, "cause": cause, "seconds": None, "from": since, "to": None}
        self.restarts.append(self._gap)
        self._buried, self._died = self.last.get("started"), time.monotonic()
        self.status, self.silence = {}, 0.0
        self.deaths, self.streak = self.deaths + 1, self.streak + 1
        return float(min(FIRST_DELAY * 2 ** min(self.streak - 1, 10), LONGEST_DELAY))

    @property
    def finished(self) -> bool:
        return self.status.get("state") == "finished"

    def summary(self) -> Fields:
        summary: Fields = {
            key: dict(past + Counter(self.last.get(key, {}))) for key, past in self._past.items()
        }
        summary |= {key: self.last[key] for key in ("last_error", "unfused") if key in self.last}
        if self.status.get("stale") and not self.finished:
            summary["stale"] = True
        return summary | ({"restarts": self.deaths} if self.deaths else {})


def _is_status(fields: Fields) -> bool:
    def all_of(values: Any, kind: Any) -> bool:
        return all(isinstance(each, kind) for each in values)

    counts = [fields.get(key) for key in _COUNTS]
    lists = [fields.get("subscribers"), fields.get("unfused", [])]
    return (
        all_of([fields.get("state"), fields.get("last_error", "")], str)
        and all_of([fields.get("started"), fields.get("t")], int | float)
        and all(isinstance(each, list) and all_of(each, str) for each in lists)
        and all(isinstance(c, dict) and all_of(c, str) and all_of(c.values(), int) for c in counts)
    )
