"""What has become of one vehicle, as curves over time."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import chain, repeat
from typing import Any, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.orientation import Names
from rtpf_launch.pages.consistency import nees, normalised
from rtpf_launch.pages.curves import Curves, Extent
from rtpf_launch.pages.scene import Axis, Scene
from rtpf_nodes import topics
from rtpf_nodes.scoring import Score, State
from rtpf_nodes.wire import Fields

Derived: TypeAlias = dict[Hashable, Floats]

STOPS = ("quality", "deadline", "max")
BAND = 2.0  # deviations
STEP_TIMES = np.geomspace(1e-6, 1e3, 2001)
"""Edges (s) of the histogram of step times, 1% apart."""

_MOST_PARTS = 256  # states, sensors, channels or parameters
_MOST_LANDMARKS = 1000
_CODES = {stop: code for code, stop in enumerate((*STOPS, "predict"))}
_NAN = math.nan
_NANS = repeat(_NAN)


class Series(Curves):
    """Curves of a sensor, by its channels or its parameters."""

    def __init__(
        self,
        names: Sequence[str],
        derive: Callable[[Sequence[str], Floats], Derived],
        extent: Extent,
    ) -> None:
        self.names, self.latest = _names(names), Fields()
        super().__init__(2 * len(names) + 1, lambda rows: derive(self.names, rows), extent)


class Story:
    """Its methods raise whatever Python does when a message's fields are not fit.

    If time starts again, the curves go on from where they were: `shift` (s) is added to stamps.
    """

    def __init__(self, scene: Scene, extent: Extent) -> None:
        self.scene, self._extent = scene, extent
        self.names: tuple[str, ...] = ()
        self.axes: list[Axis] = []
        self.latest, self.cloud = Fields(), list[Floats]()
        self.cloud_t, self._next_cloud = -1e30, (-1e30, self.cloud)
        self.steps = self.errors = Curves(0, lambda rows: {}, extent)
        self.innovations: dict[str, Series] = {}
        self.calibrations: dict[str, Series] = {}
        self.landmarks: set[tuple[float, float]] = set()
        self.counts, self.step_times = Counter[str](), np.zeros(len(STEP_TIMES) + 1)
        orientations = [Names.of(name) for name in scene.orientations]
        self.score = Score(scene.angles, orientations, self._scored)
        self._t, self.truth_t, self.shift = -math.inf, -math.inf, 0.0

    def _begin(self, estimate: Fields) -> None:
        self.names = names = _names(estimate.get("names") or estimate["state"])
        self._bulk = 1 + len(names) ** 2 // 20  # of an estimate that waits for its truth
        given = [axis for axis in self.scene.track if axis.state in names]
        self.axes = given or [Axis(name=name, state=name) for name in names[:2]]
        self.steps = Curves(2 * len(names) + 9, self._derive_steps, self._extent)
        self.errors = Curves(len(names) * (2 + len(names)) + 2, self._derive_errors, self._extent)

    def estimate(self, fields: Fields, most_unmatched: int) -> None:
        if not self.steps.rows:
            self._begin(fields)
        get, names = fields.get, self.names
        if not abs(t := fields["t"] + self.shift) < 1e30:
            raise ValueError
        if (shift := self._t - t) > 0:
            t = self._t
        row = [t, *map(fields["state"].get, names), *self._place(fields)]
        work = fields["n"], fields["ess"], get("quality", _NAN), _CODES[fields["stop"]]
        elapsed = _NAN if "late" in fields else get("elapsed", _NAN)
        timing = elapsed, get("overran", False), fields["health"]
        self.steps.add([*row, *map(fields["std"].get, names), *work, *timing])
        if shift > 0:
            self.shift += shift
            self.counts["time_restarts"] += 1
        if (resets := get("resets", 0)) and self.latest:
            self.counts["resets"] += max(int(resets) - int(self.latest.get("resets", 0)), 0)
        self._t, self.latest = t, fields
        self._reading(t, fields)
        waiting = {"t": fields["t"], "state": fields["state"], "row": row}
        waiting["cov"] = get("cov") or np.diag([fields["std"][name] ** 2 for name in names])
        self.score.estimate(waiting, most_unmatched // self._bulk)

    def _place(self, fields: Fields) -> list[Any]:
        first, second, position = self.axes[0], self.axes[-1], fields.get("position")
        if first.sign is None:
            return [fields["state"][first.state], fields["state"][second.state]]
        return [position[first.name], position[second.name]] if position else [_NAN, _NAN]

    def _reading(self, t: float, fields: Fields) -> None:
        _, kind, sensor, _ = topics.parse(fields.get("source", ""))
        if kind != "meas" or not (record := fields.get("sensors", {}).get(sensor)):
            return
        residual, std = record.get("innovation", {}), record.get("std", {})
        series = self.innovations.get(sensor)
        if series is None or not series.latest.keys() >= residual.keys():
            channels = self.scene.channels.get(sensor) or residual
            series = self._series(self.innovations, sensor, channels, _derive_innovations)
            series.latest = dict.fromkeys(series.names)
        names, rejected = series.names, fields.get("rejected") in ("gated", "impossible")
        series.add([t, *map(residual.get, names, _NANS), *map(std.get, names, _NANS), rejected])
        if (landmark := record.get("landmark")) and len(self.landmarks) < _MOST_LANDMARKS:
            self.landmarks.add((float(landmark[0]), float(landmark[1])))

    def truth(self, fields: Fields, most_unmatched: int) -> None:
        known = self.scene.units or self.latest.get("state") or {}
        state = {name: x for name in known if (x := fields.get(name)) is not None}
        if math.isfinite(t := fields["t"]) and math.isfinite(sum(state.values())):
            self.truth_t = t
            self.score.truth(t, state, most_unmatched)

    def _scored(self, estimate: Fields, error: State) -> None:
        errors = map(error.get, self.names, _NANS)
        self.errors.add([*estimate["row"], *errors, *chain(*estimate["cov"])])

    def calibration(self, sensor: str, fields: Fields) -> None:
        value, std = fields["value"], fields.get("std") or {}
        series = self.calibrations.get(sensor)
        if series is None or not value.keys() <= set(series.names):
            series = self._series(self.calibrations, sensor, value, _derive_calibration)
        t = self._t if self.latest else max(fields["t"], series.latest.get("_t", -1e30))
        if not abs(t) < 1e30:
            raise ValueError
        names = series.names
        series.add([t, *map(value.get, names, _NANS), *map(std.get, names, repeat(0.0)), 0])
        series.latest = fields | {"_t": t}

    def show_cloud(self, fields: Fields) -> None:
        """It waits for the next, by when the truth at its time has been scored."""
        if self.axes:
            first, second = np.array(self._place(fields), float)
            waiting = float(fields["t"]) + self.shift, [first.ravel(), second.ravel()]
            self.cloud_t, self.cloud = self._next_cloud if self.errors.rows else waiting
            self._next_cloud = waiting

    def _series(self, kept: dict[str, Series], sensor: str, names: Any, derive: Any) -> Series:
        if sensor not in kept and len(kept) >= _MOST_PARTS:
            raise ValueError
        kept[sensor] = Series(names, derive, self._extent)
        return kept[sensor]

    def _derive_steps(self, rows: Floats) -> Derived:
        size = len(self.names)
        values, (first, second), std, rest = np.split(rows, [size, size + 2, 2 * size + 2])
        n, ess, quality, stop, elapsed, overran, health = rest
        timed, drawn = np.isfinite(elapsed), np.where(stop < len(STOPS), 1.0, _NAN)
        bins = np.searchsorted(STEP_TIMES, elapsed[timed])
        self.step_times += np.bincount(bins, minlength=len(self.step_times))
        return {
            **_banded(self.names, values, std),
            **{("n", name): np.where(stop == code, n, _NAN) for code, name in enumerate(STOPS)},
            ("place", 0): first,
            ("place", 1): second,
            "n": n * drawn,
            "ess": ess * drawn,
            "quality": quality * drawn,
            "milliseconds": 1000 * elapsed,
            "missed": np.where(timed, overran, _NAN),
            "degraded": 1.0 * (health == 1),
            "lost": 1.0 * (health == 2),
        }

    def _derive_errors(self, rows: Floats) -> Derived:
        size, names = len(self.names), self.names
        values, place, errors, cov = np.split(rows, [size, size + 2, 2 * size + 2])
        cov = cov.T.reshape(-1, size, size)
        std = np.sqrt(cov.diagonal(0, 1, 2).T)
        derived = _normalised(names, scaled := normalised(errors, std))
        derived |= _banded(names, 0 * errors, std) | {"nees": nees(scaled, cov, std)}
        derived |= _named(names, error=errors, squared=errors**2)
        for name, value, error in zip(names, values, errors, strict=True):
            truth, angle = value - error, name in self.scene.angles
            derived["truth", name] = np.angle(np.exp(1j * truth)) if angle else truth
        for index, axis in enumerate(self.axes):
            derived["place", index] = place[index] - (axis.sign or 1) * derived["error", axis.state]
        return derived


def _names(given: Any) -> tuple[str, ...]:
    if len(given) > _MOST_PARTS or not all(isinstance(name, str) for name in given):
        raise ValueError
    return tuple(given)


def _named(names: Sequence[str], **kinds: Floats) -> Derived:
    """Each kind has a row for each name."""
    return {
        (kind, n): row for kind, rows in kinds.items() for n, row in zip(names, rows, strict=True)
    }


def _banded(names: Sequence[str], values: Floats, std: Floats) -> Derived:
    return _named(names, value=values, lower=values - BAND * std, upper=values + BAND * std)


def _normalised(names: Sequence[str], scaled: Floats) -> Derived:
    return _named(names, scaled=scaled, ratio=scaled**2)


def _derive_innovations(names: Sequence[str], rows: Floats) -> Derived:
    """One wild reading would outweigh all others, so only those that were fused count for NIS."""
    scaled, rejected = normalised(*np.split(rows[:-1], 2)), rows[-1]
    fused = np.where(rejected, _NAN, scaled)
    nis = np.nansum(fused**2, axis=0) / np.isfinite(fused).sum(axis=0)
    return _normalised(names, fused) | {"nis": nis, "rejected": rejected}


def _derive_calibration(names: Sequence[str], rows: Floats) -> Derived:
    values, std = np.split(rows[:-1], 2)
    return _banded(names, values, std) | _named(names, std=std)
