"""A snapshot from saved data, with every shape, index and count checked on the way."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rtpf import snapshot_forms as forms
from rtpf.acquisition import Progress
from rtpf.arrays import Floats
from rtpf.belief import Belief
from rtpf.calibration.result import Calibration
from rtpf.cloud import Cloud
from rtpf.engine import Engine
from rtpf.functions import Step
from rtpf.legs import Jitter, Legs, Redraw, Shift
from rtpf.parameters import Parameters
from rtpf.plain import expect, rebuilt
from rtpf.sensors import BaseSensor, Reading, Sensor
from rtpf.snapshot import Snapshot

_MOST_COUNTED = 2**61  # the keys of random numbers are made from such counts, in 64 bits
_RANKS = {Jitter: (1, 2, 2), Shift: (1,), Redraw: (1, 1, 2)}


def loaded(
    state: Any, layout: tuple[frozenset[str], int], tracking: Engine, acquiring: Engine | None
) -> Snapshot:
    """For the filter that has these engines. Raises `ValueError`."""
    known = type(state) is dict and type(state.get("outline")) is dict and "filter" in state
    expect(known, "this is not the state of a filter")
    expect(state.get("version") == forms.VERSION, "the state is of another version of rtpf")
    for title, own in forms.outline(tracking.model, layout).items():
        expect(state["outline"].get(title) == own, f"the state is of a filter with other {title}")
    engine = acquiring if state.get("acquiring") else tracking
    if engine is None:
        raise ValueError("the state is of a filter with a wider prior")
    try:
        seed, belief, waiting, progress = _Loader(engine, tracking).whole(state["filter"])
    except ValueError as error:
        raise ValueError(f"the state is damaged: {error}") from None
    if belief.cloud and belief.cloud.n > engine.n_max:
        raise ValueError(f"the state has {belief.cloud.n} particles, above n_max = {engine.n_max}")
    held = belief.parameters.calibrations if waiting is None else waiting
    joint = (acquiring or tracking).model
    return Snapshot(tracking.model, joint, layout, seed, belief, held, progress)


class _Loader:
    def __init__(self, engine: Engine, tracking: Engine) -> None:
        self._engine, self._tracking, self._model = engine, tracking, engine.model
        self._size, self._clouds = len(engine.model.names), 0
        self._special = {
            Cloud: self._cloud,
            Step: self._leg,
            Reading: self._reading,
            BaseSensor: lambda name: self._model.sensor(self._as(str, name)),
            Calibration: self._calibration,
            Parameters: self._parameters,
            Any: lambda data: _record(self._model.input_type, self._as(list[float], data)),
        }

    def _as(self, kind: Any, data: Any) -> Any:
        return rebuilt(kind, data, self._special)

    def whole(self, data: Any) -> forms.Whole:
        whole: forms.Whole = self._as(forms.Whole, data)
        expect(whole.seed >= 0, "a negative seed")
        self._check_belief(whole.belief)
        self._check_progress(whole.progress)
        if whole.calibrations is not None:
            self._check_calibrations(whole.calibrations)
        return whole

    def _check_belief(self, belief: Belief) -> None:
        time, wear = belief.timeline, belief.wear
        _check_finite([time.start or 0.0, time.t, time.dt, wear.copied])
        counts = belief.serial, wear.steps, wear.rest, wear.stale, *belief.streaks.values()
        expect(all(0 <= each < _MOST_COUNTED for each in counts), "a count out of range")
        expect(wear.noise is None or wear.noise.shape == (self._size,) * 2, "a misshapen noise")
        expect(belief.legs or not belief.cloud or belief.cloud.spans, "a cloud without spans")
        self._check_legs(belief.legs)
        self._check_watch(belief)
        for name, each in belief.rhythms.items():
            size = len(self._model.input(name).channels)
            expect(len(each.means) == len(each.variances) == size, "a misshapen rhythm")
            _check_finite([*each[:6], *each.means, *each.variances])
            signs = each.covered - each.t, *each[3:6], *each.variances
            expect(min(signs) >= 0 and (each.usual or not each.longest), "a wrong rhythm")

    def _check_watch(self, belief: Belief) -> None:
        sensors, counts = self._model.sensors, (belief.resets, *belief.search)
        expect(all(0 <= each < _MOST_COUNTED for each in counts), "a count out of range")
        expect({*belief.heard, *belief.suspicions} <= set(sensors), "an unknown sensor")
        for name, heard in belief.heard.items():
            told = len(sensors[name].context + sensors[name].channels) * (len(sensors) > 1)
            expect(len(heard) == 2 + told, "a misshapen last reading")
            _check_finite(list(heard[:2]))
        for name, each in belief.suspicions.items():
            sensor = sensors[name]
            channels, declared = len(sensor.channels), isinstance(sensor, Sensor)
            width = 1 + 2 * channels + len(sensor.context) if declared else 3
            fit = all(len(row) == width for row in each.recent) and 0 <= each.verdict <= 2
            fit = fit and all(0 <= row < channels * declared for row in each.barred)
            fit = fit and all(x >= 0 for x in each.doubt)
            expect(fit and len(each.doubt) in (0, len(self._engine.names)), "a wrong suspicion")
            _check_finite([each.score, each.slack, each.urged, *each.doubt, *sum(each.recent, ())])

    def _check_progress(self, progress: Progress | None) -> None:
        acquiring = self._engine is not self._tracking
        expect(acquiring == bool(progress and not progress.over), "a wrong stage of acquisition")
        if progress:
            expect(0 <= progress.thin < _MOST_COUNTED, "a share out of range")
            expect(all(k is v.sensor for k, v in progress.heard.items()), "mixed-up readings")
        if progress and progress.sampled:
            free = sum(len(np.flatnonzero(each.std)) for each in self._model.priors.values())
            _check_arrays(progress.sampled[1:], [(free,), (free, free)])

    def _check_legs(self, legs: Legs) -> None:
        for leg in legs:
            if not isinstance(leg, Step):
                _check_arrays(leg, [(self._size,) * rank for rank in _RANKS[type(leg)]])

    def _check_calibrations(self, calibrations: Mapping[str, Calibration]) -> None:
        given = [(name, each.names) for name, each in calibrations.items()]
        own = [(name, tuple(each.names)) for name, each in self._model.priors.items()]
        expect(given == own, "calibrations of other parameters")

    def _cloud(self, data: Any) -> Cloud:
        self._clouds += 1
        expect(self._clouds <= 2, "too many generations")
        saved: forms.SavedCloud = self._as(forms.SavedCloud, data)
        engine, rows, origin = self._engine, saved.rows, saved.origin
        expect(rows.ndim == 2 and rows.size, "no particles")
        expect(0 <= min(saved[:2]) <= max(saved[:2]) < _MOST_COUNTED, "a count out of range")
        n, least = rows.shape[1], self._size + 1
        cloud = engine.sampler.new_cloud(n, engine.lag > 0)
        expect(len(rows) in (least, len(cloud.rows)), "misshapen particles")
        _check_arrays([saved.root], [cloud.shared[1].shape])
        cloud.begin(saved.serial, origin, saved.legs, saved.lead, saved.key)
        cloud.vary(len(rows) > least)
        cloud.rows[: len(rows), :n], cloud.shared[1] = rows, saved.root
        expect(np.all(rows[self._size] < np.inf), "weights that are not numbers")
        cloud.append(rows[: self._size], rows[self._size])
        expect(cloud.ess > 0, "particles that have no weight or are not finite")

        self._check_legs(saved.legs)
        reached = 0
        for index, (first, count) in enumerate(saved.spans):
            ordered = saved.spans[index - 1][0] < first if index else not first
            expect(ordered and first <= min(reached, n - 1) and 0 < count < 2**31, "a wrong span")
            reached = first + count
        expect(reached >= n or not saved.spans, "a wrong span")
        expect(saved.readings or not saved.lead, "a lost reading")
        cloud.spans, cloud.readings, cloud.t = saved.spans, saved.readings, saved.t

        expect(saved.parents.shape == cloud.parents.shape, "misshapen ancestors")
        cloud.parents[:] = saved.parents
        cloud.past = origin.history(engine.lag) if origin and engine.lag else saved.past
        self._check_lineage(cloud)
        return cloud.kept(ancestors=True)

    def _check_lineage(self, cloud: Cloud) -> None:
        children = cloud.parents
        for _, particles, parents in reversed(cloud.past):
            fits = particles.ndim == 2 and particles.shape[1:] == parents.shape
            expect(fits and len(particles) >= len(self._engine.names), "a misshapen past")
            expect(children.max(initial=0) < len(parents), "an ancestor that is not there")
            children = parents

    def _step(self, saved: forms.SavedStep, parameters: Any, context: Any) -> Step:
        _check_finite([saved.t, saved.dt or 0.0])
        inputs, values = _record(self._model.input_type, saved.u), _record(parameters, saved.p)
        return Step(saved.t, saved.dt, inputs, values, context and _record(context, saved.c or []))

    def _leg(self, data: Any) -> Step:
        saved = self._as(forms.SavedStep, data)
        expect(saved.dt is not None and saved.dt >= 0, "a step of no length")
        return self._step(saved, type(self._model.motion.parameters), None)

    def _reading(self, data: Any) -> Reading:
        sensor, saved, values, stretch = self._as(forms.SavedReading, data)
        present = [row for row, value in enumerate(values) if not math.isnan(value)]
        expect(len(values) == len(stretch) == len(sensor.channels), "a misshapen reading")
        expect(present and all(0 < each < math.inf for each in stretch), "an unfit reading")
        step = self._step(saved, sensor.parameter_type, sensor.context_type)
        return Reading(sensor, step, present, values, stretch)

    def _calibration(self, data: Any) -> Calibration:
        *parts, sampled = self._as(forms.SavedCalibration, data)
        return Calibration(*parts, details={"sampled": True} if sampled else None)

    def _parameters(self, data: Any) -> Parameters:
        calibrations, values, arrays = self._as(forms.SavedParameters, data)
        self._check_calibrations(calibrations)
        own = self._engine.belief.parameters
        expect(values.keys() == own.values.keys(), "values for other sensors")
        expect(bool(arrays) == bool(shadow := own.sensitivity), "a sensitivity out of place")
        if shadow:
            _check_arrays(arrays, [each.shape for each in shadow[:3]])
            shadow = shadow.recalibrated(calibrations)[0].begun(*arrays)
        values = {name: _record(type(each), values[name]) for name, each in own.values.items()}
        return Parameters.of(self._model, calibrations, shadow)._replace(values=values)


def _record(kind: Any, values: list[float]) -> Any:
    expect(len(values) == len(kind._fields), f"the wrong number of {kind.__name__}")
    _check_finite(values)
    return kind._make(values)


def _check_arrays(arrays: Sequence[Floats], shapes: Sequence[tuple[int, ...]]) -> None:
    for array, shape in zip(arrays, shapes, strict=True):
        expect(array.shape == shape, f"an array of the shape {array.shape}, not {shape}")
        _check_finite(array)


def _check_finite(values: Floats | list[float]) -> None:
    expect(np.isfinite(values).all(), "a number that is not finite")
