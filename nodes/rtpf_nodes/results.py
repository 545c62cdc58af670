"""What a run came to: the estimates as a CSV file, and a summary."""

import csv
import math
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rtpf.fields import LARGEST
from rtpf_nodes.errors import UsageError
from rtpf_nodes.wire import Fields

_MOST_UNMATCHED = 50_000


class Results:
    """Takes `estimate`, `truth` and `calibration/` messages. `angles` names states that wrap."""

    def __init__(self, names: Sequence[str], angles: Sequence[str], table: Any = None) -> None:
        self.names, self._angles, self._table = names, angles, table
        self.latest: Fields | None = None
        self.error: dict[str, float] = {}
        self.calibrations: dict[str, Fields] = {}
        self.stops: Counter[str] = Counter()
        self._particles = self._scored = 0
        self._squares: dict[str, list[float]] = {name: [0.0, 0] for name in names}
        self._unmatched: dict[str, OrderedDict[float, Fields]] = {
            "estimate": OrderedDict(),
            "truth": OrderedDict(),
        }
        if table:
            table.writerow(["t", *names, *(f"{name}_std" for name in names), "n", "ess", "stop"])

    def take(self, topic: str, fields: Fields) -> None:
        if topic == "estimate":
            self.latest = fields
            self.stops[fields["stop"]] += 1
            self._particles += fields["n"] if fields["stop"] != "predict" else 0
            if self._table:
                values = [fields[part][name] for part in ("state", "std") for name in self.names]
                ess = round(fields["ess"], 2)
                self._table.writerow([fields["t"], *values, fields["n"], ess, fields["stop"]])
            self._match(fields["t"], "estimate", "truth", fields["state"])
        elif topic == "truth" and isinstance(fields.get("t"), int | float):
            self._match(fields["t"], "truth", "estimate", fields)
        elif topic.startswith("calibration/"):
            keys = ("version", "value", "std", "status", "unobserved", "advice")
            self.calibrations[topic.partition("/")[2]] = {key: fields.get(key) for key in keys}

    def _match(self, t: float, side: str, other_side: str, state: Fields) -> None:
        """Score an estimate against the truth with the same stamp, whichever came first."""
        own, other = self._unmatched[side], self._unmatched[other_side].pop(t, None)
        if other is None:
            own[t] = state
            if len(own) > (_MOST_UNMATCHED if side == "truth" or self._scored else 1000):
                own.popitem(last=False)
            return
        self._scored += 1
        estimate, truth = (state, other) if side == "estimate" else (other, state)
        for name, sums in self._squares.items():
            if isinstance(truth.get(name), int | float) and abs(truth[name]) < LARGEST:
                error = estimate[name] - truth[name]
                self.error[name] = (
                    math.remainder(error, math.tau) if name in self._angles else error
                )
                sums[0] += self.error[name] ** 2
                sums[1] += 1

    def summary(self) -> Fields:
        updates = self.stops.total() - self.stops["predict"]
        summary = {
            "estimates": self.stops.total(),
            "stops": dict(self.stops),
            "mean_n": self._particles / max(updates, 1),
            "calibration": self.calibrations,
        }
        if self.latest:
            summary |= {key: self.latest[key] for key in ("t", "state", "std", "n", "health")}
        if self.error:
            rmse = {name: (s / count) ** 0.5 for name, (s, count) in self._squares.items() if count}
            summary |= {"error": self.error, "rmse": rmse}
        return summary


@contextmanager
def open_table(path: Path | None) -> Iterator[Any]:
    """A CSV writer, or None."""
    if path is None:
        yield None
        return
    try:
        file = path.open("w", newline="", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    with file:
        yield csv.writer(file, lineterminator="\n")
