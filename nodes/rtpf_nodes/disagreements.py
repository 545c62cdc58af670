"""Which sensor disagreed with the estimate, from when to when."""

from collections import deque
from dataclasses import asdict, dataclass, field

from rtpf_nodes import topics
from rtpf_nodes.errors import printable
from rtpf_nodes.wire import Fields

_RUN = 2  # readings in a row: one alone is an outlier
_CLEAR = 3  # good readings in a row, which end a disagreement
_MOST_KEPT, _MOST_OPEN, _MOST_CHANNELS = 200, 1000, 16
_FAR = 3.0  # deviations
_LOST = 2


@dataclass(slots=True)
class Disagreement:
    """`start` and `end` are the stamps (s) of its first and last such reading.

    `off` has the largest innovation of each channel that was far out. The `outcome` is `open`,
    `agrees` again, `followed` by a restart of the filter, or `cut` by a restart of time.
    """

    vehicle: str
    sensor: str
    start: float
    end: float
    readings: int = 0
    off: dict[str, float] = field(default_factory=dict)
    outcome: str = "open"

    def __str__(self) -> str:
        who = topics.of(self.vehicle, self.sensor)
        off = ", ".join(f"{name} by {size:+.3g}" for name, size in self.off.items())
        detail = f" ({off})" if off else ""
        if self.outcome == "open":
            return printable(f"{who} disagrees since t = {self.start:.1f} s{detail}")
        then = "; the filter then started again from it" * (self.outcome == "followed")
        span = f"from t = {self.start:.1f} to {self.end:.1f} s"
        return printable(f"{who} disagreed {span}{detail}{then}")


class Disagreements:
    """Keeps the latest ones, and their `count`. `news` has a line as each begins and ends."""

    def __init__(self) -> None:
        self.kept, self.count = deque[Disagreement](maxlen=_MOST_KEPT), 0
        self.news = deque[str](maxlen=_MOST_KEPT)
        self._open: dict[tuple[str, str], tuple[Disagreement, int]] = {}

    def take(self, vehicle: str, estimate: Fields, before: Fields | None) -> None:
        """`before` is the vehicle's last estimate."""
        if not (self._open or estimate["health"] or (before and before["health"])):
            return
        t, restarted = estimate["t"], before and estimate["resets"] > before["resets"]
        if before and t < before["t"]:
            for key in [key for key in self._open if key[0] == vehicle]:
                self._close(key, "cut")
            return
        _, kind, sensor, _ = topics.parse(str(estimate.get("source"))[:256])
        if kind != "meas" or estimate.get("rejected") in ("empty", "unmapped", "disabled"):
            return
        key, record = (vehicle, sensor), _table(_table(estimate, "sensors"), sensor)
        if before and restarted and before["health"] == _LOST:
            self._note(key, t, record, proven=True)
            self._close(key, "followed")
        elif estimate.get("rejected") or record.get("left_out"):
            self._note(key, t, record, proven=False)
        elif key in self._open:
            found, good = self._open[key]
            self._open[key] = found, good + 1
            if good + 1 >= _CLEAR or found.readings < _RUN:
                self._close(key, "agrees")

    def _note(self, key: tuple[str, str], t: float, record: Fields, proven: bool) -> None:
        if key not in self._open and len(self._open) >= _MOST_OPEN:
            self._close(next(iter(self._open)), "cut")
        found = self._open[key][0] if key in self._open else Disagreement(*key, t, t)
        self._open[key], known = (found, 0), found.readings >= _RUN
        found.end, found.readings = t, max(found.readings + 1, _RUN * proven)
        stds = _table(record, "std")
        for name, size in _table(record, "innovation").items():
            if type(size) is type(std := stds.get(name)) is float and abs(size) > _FAR * std:
                room = name in found.off or len(found.off) < _MOST_CHANNELS
                if room and abs(found.off.get(name, 0.0)) < abs(size) < 1e300:
                    found.off[str(name)[:64]] = size
        if found.readings >= _RUN and not known:
            self.count += 1
            self.kept.append(found)
            self.news.append(str(found))

    def _close(self, key: tuple[str, str], outcome: str) -> None:
        found, _ = self._open.pop(key)
        found.outcome = outcome
        if found.readings >= _RUN:
            self.news.append(str(found))

    def summary(self) -> Fields:
        return {"disagreements": list(map(asdict, self.kept)), "disagreement_count": self.count}


def _table(fields: Fields, key: str) -> Fields:
    """An estimate may be from anyone."""
    return found if isinstance(found := fields.get(key), dict) else {}
