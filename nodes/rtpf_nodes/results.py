"""What a run came to: the estimates as a CSV file, and a summary."""

import math
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import Any

from rtpf.fields import LARGEST
from rtpf.orientation import Names
from rtpf_nodes import topics
from rtpf_nodes.disagreements import Disagreements
from rtpf_nodes.scoring import Score, Squares
from rtpf_nodes.sheet import Sheet, inert
from rtpf_nodes.wire import Fields

KINDS = ("estimate", "truth", "calibration")
"""What `Results` takes."""

_MOST_UNMATCHED = 100_000  # shared by the vehicles
_MOST_VEHICLES = 10_000  # beyond them, the longest silent one counts only in the totals
_MOST_SENSORS = 256  # of one vehicle
_PLACE = ("latitude", "longitude")
_STOPS = ("quality", "deadline", "max", "predict")


class Totals:
    def __init__(self) -> None:
        self.stops: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.particles = self.resets = 0

    def count(self, estimate: Fields, resets: int) -> None:
        self.stops[estimate["stop"]] += 1
        self.particles += estimate["n"] if estimate["stop"] != "predict" else 0
        self.resets += resets
        if estimate.get("rejected") in ("gated", "impossible"):
            sensor = topics.parse(str(estimate.get("source"))[:256]).name
            if sensor and (sensor in self.rejected or len(self.rejected) < _MOST_SENSORS):
                self.rejected[sensor] += 1

    def summary(self) -> Fields:
        updates = self.stops.total() - self.stops["predict"]
        return {
            "estimates": self.stops.total(),
            "stops": dict(self.stops),
            "mean_n": self.particles / max(updates, 1),
            "resets": self.resets,
            "rejected": dict(self.rejected),
        }


class Track(Totals):
    """The results of one vehicle."""

    def __init__(self, angles: Sequence[str], orientations: Sequence[Names]) -> None:
        super().__init__()
        self.latest: Fields | None = None
        self.calibrations: dict[str, Fields] = {}
        self.score = Score(angles, orientations)

    def summary(self) -> Fields:
        summary = super().summary() | {"calibration": self.calibrations}
        if self.latest:
            summary |= {key: self.latest[key] for key in ("t", "state", "std", "n", "health")}
            if place := _degrees(self.latest):
                summary |= {key: self.latest[key] for key in _PLACE} | place
        if self.score.error:
            summary |= {"error": self.score.error, "rmse": self.score.squares().rmse()}
        return summary


class Results:
    """Takes any message, and keeps those of the `KINDS`. `angles` names states that wrap.

    `own` is the track of topics without a vehicle, and `odd` counts estimates that were not fit.
    """

    def __init__(
        self,
        names: Sequence[str],
        angles: Sequence[str],
        table: Sheet | None = None,
        orientations: Sequence[Names] = (),
    ) -> None:
        self.names, self._kinds, self._table = names, (angles, orientations), table
        self.latest: Fields | None = None
        self.own, self.totals = Track(*self._kinds), Totals()
        self.vehicles = OrderedDict[str, Track]()
        self.disagreements = Disagreements()
        self.odd, self._forgotten = 0, Squares()
        self._added: list[str] = []
        if table:
            table.header = ["t", *names, *(f"{name}_std" for name in names), "n", "ess", "stop"]

    def take(self, topic: str, fields: Fields) -> None:
        vehicle, kind, name, local = topics.parse(topic)
        most = _MOST_UNMATCHED // (len(self.vehicles) or 1)
        if local == "estimate":
            if estimate := self._checked(fields):
                self._estimate(vehicle, estimate, most)
            else:
                self.odd += 1
        elif local == "truth" and _is_number(fields.get("t")):
            state = {name: fields[name] for name in self.names if _is_number(fields.get(name))}
            self._track(vehicle).score.truth(fields["t"], state, most)
        elif kind == "calibration" and name:
            known = self._track(vehicle).calibrations
            if name in known or len(known) < _MOST_SENSORS:
                known[name] = _calibration(fields)

    def _checked(self, fields: Fields) -> Fields | None:
        try:
            estimate = {key: fields[key] for key in ("t", "n", "ess", "stop", "health")}
            numbers = [estimate[key] for key in ("t", "n", "ess")]
            for part in ("state", "std"):
                estimate[part] = {name: fields[part][name] for name in self.names}
                numbers += estimate[part].values()
        except (LookupError, TypeError):
            return None
        if type(estimate["health"]) is not int or estimate["health"] not in range(3):
            return None
        fit = estimate["stop"] in _STOPS and all(_is_number(each, 1e150) for each in numbers)
        resets = fields["resets"] if type(fields.get("resets")) is int else 0
        return fields | estimate | {"resets": resets} if fit else None

    def _estimate(self, vehicle: str, estimate: Fields, most: int) -> None:
        track = self._track(vehicle)
        # The count starts again with a filter that has expired, or lost its checkpoint.
        resets = max(estimate["resets"] - (track.latest["resets"] if track.latest else 0), 0)
        self.disagreements.take(vehicle, estimate, track.latest)
        self.latest = track.latest = estimate
        track.count(estimate, resets)
        self.totals.count(estimate, resets)
        track.score.estimate({"t": estimate["t"], "state": estimate["state"]}, most)
        if self._table:
            cells = _degrees(estimate) | ({"vehicle": inert(vehicle)} if vehicle else {})
            for title in cells:
                if title not in self._added:
                    self._added.append(title)
                    self._table.widen(title)
            values = [*estimate["state"].values(), *estimate["std"].values()]
            row = [estimate["t"], *values, estimate["n"], round(estimate["ess"], 2)]
            added = [cells.get(title, "") for title in self._added]
            self._table.writerow([*row, estimate["stop"], *added])

    def _track(self, vehicle: str) -> Track:
        if not vehicle:
            return self.own
        if vehicle not in self.vehicles:
            if len(self.vehicles) >= _MOST_VEHICLES:
                self._forgotten.merge(self.vehicles.popitem(last=False)[1].score.squares())
            self.vehicles[vehicle] = Track(*self._kinds)
        self.vehicles.move_to_end(vehicle)
        return self.vehicles[vehicle]

    def fleet(self) -> dict[str, Track]:
        """The vehicles of which there is more than truth, by name."""
        return {n: t for n, t in sorted(self.vehicles.items()) if t.latest or t.calibrations}

    def summary(self) -> Fields:
        summary = self.own.summary() | self.totals.summary() | self.disagreements.summary()
        if fleet := self.fleet():
            squares, tracks = Squares(), [self.own, *fleet.values()]
            for each in (self._forgotten, *(track.score.squares() for track in tracks)):
                squares.merge(each)
            summary["vehicles"] = {name: track.summary() for name, track in fleet.items()}
            if latest := [track.latest for track in tracks if track.latest]:
                summary |= {key: max(each[key] for each in latest) for key in ("t", "health")}
            if rmse := squares.rmse():
                summary["rmse"] = rmse
        return summary | ({"odd_estimates": self.odd} if self.odd else {})


def _is_number(value: Any, limit: float = LARGEST) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < limit


def _degrees(estimate: Fields) -> Fields:
    """Maps take degrees, and the names say so."""
    if "latitude" not in estimate or not all(_is_number(estimate.get(key)) for key in _PLACE):
        return {}
    return {f"{key}_deg": math.degrees(estimate[key]) for key in _PLACE}


def _calibration(fields: Fields) -> Fields:
    """A log may hold any fields under such a topic, and they must still print."""

    def typed(key: str, kind: Any, default: Any) -> Any:
        return fields[key] if isinstance(fields.get(key), kind) else default

    def numbers(key: str) -> dict[str, float]:
        return {str(k): v for k, v in typed(key, dict, {}).items() if _is_number(v, 1e300)}

    return {
        "version": typed("version", int, None),
        "value": numbers("value"),
        "std": numbers("std"),
        "status": typed("status", str, ""),
        "unobserved": _plain(typed("unobserved", list | tuple, [])),
        "advice": typed("advice", str, ""),
    }


def _plain(value: Any, depth: int = 3) -> Any:
    if depth and isinstance(value, dict):
        return {str(key): _plain(each, depth - 1) for key, each in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_plain(each, depth - 1) for each in value]
    return value if isinstance(value, str) or _is_number(value) else None
