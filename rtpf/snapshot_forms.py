"""The forms in which the parts of a snapshot are saved, where they are not saved as they are.

Nothing is saved that can be worked out again, such as sums and tables of ancestors. So no kernel,
which checks no bounds, has to trust them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from rtpf.acquisition import Progress
from rtpf.arrays import Floats, Table
from rtpf.belief import Belief
from rtpf.calibration.result import Calibration
from rtpf.cloud import Cloud, Generation
from rtpf.functions import Step
from rtpf.legs import Legs
from rtpf.model import MOTION, Model
from rtpf.parameters import Parameters, Widened
from rtpf.plain import plain
from rtpf.sensors import BaseSensor, Reading
from rtpf.snapshot import Snapshot

VERSION = 1


class Whole(NamedTuple):
    """`calibrations` is None unless some are waiting for the belief to adopt them."""

    seed: int
    belief: Belief
    calibrations: Mapping[str, Calibration] | None
    progress: Progress | None


class SavedCloud(NamedTuple):
    """`past` is left empty if the `origin` has it."""

    serial: int
    key: int
    t: float
    rows: Floats
    root: Floats
    parents: Table
    past: tuple[Generation, ...]
    spans: list[tuple[int, int]]
    legs: Legs
    lead: tuple[Reading, ...]
    readings: tuple[Reading, ...]
    origin: Cloud | None


class SavedStep(NamedTuple):
    t: float
    dt: float | None
    u: list[float]
    p: list[float]
    c: list[float] | None


class SavedReading(NamedTuple):
    sensor: BaseSensor
    step: SavedStep
    values: list[float]
    stretch: list[float]


class SavedCalibration(NamedTuple):
    version: int
    value: Mapping[str, float]
    cov: Floats
    status: str
    factors: Floats | None
    sampled: bool


class SavedParameters(NamedTuple):
    """`shadow` is the sensitivity's mean, covariance and slope."""

    calibrations: Mapping[str, Calibration]
    values: Mapping[str, list[float]]
    shadow: tuple[Floats, Floats, Floats] | None


def outline(model: Model, layout: tuple[frozenset[str], int]) -> dict[str, Any]:
    """What must be the same in a filter that is to take a state. Noise levels need not."""
    priors = [(name, each.prior) for name, each in model.sensors.items()]
    described = {
        "states": [(name, each.angle) for name, each in model.state.items()],
        "sensors": {name: (s.channels, s.context) for name, s in model.sensors.items()},
        "inputs": {name: source.channels for name, source in model.inputs.items()},
        "parameters": [
            (name, prior.names, prior.mean.tolist(), prior.std.tolist())
            for name, prior in [(MOTION, model.motion.prior), *priors]
        ],
        "marginalised states": sorted(layout[0]),
        "lag": layout[1],
    }
    return {title: plain(each, {}) for title, each in described.items()}


def state_of(snapshot: Snapshot) -> dict[str, Any]:
    models = snapshot.model, snapshot.joint
    names = {sensor: name for model in models for name, sensor in model.sensors.items()}
    special: dict[type, Any] = {
        Cloud: _cloud,
        Step: lambda step: SavedStep(step.t, step.dt, step.u, step.p, step.c),
        Reading: _reading,
        Widened: _reading,
        Calibration: _calibration,
        Parameters: _parameters,
        **dict.fromkeys(map(type, names), names.__getitem__),
    }
    belief, held, progress = snapshot.belief, snapshot.calibrations, snapshot.progress
    waiting = None if held is belief.parameters.calibrations else held
    return {
        "version": VERSION,
        "outline": outline(snapshot.model, snapshot.layout),
        "acquiring": bool(progress and not progress.over),
        "filter": plain(Whole(snapshot.seed, belief, waiting, progress), special),
    }


def _cloud(cloud: Cloud) -> SavedCloud:
    n, origin = cloud.n, cloud.origin
    return SavedCloud(
        cloud.serial,
        cloud.key,
        cloud.t,
        cloud.rows[:, :n],
        cloud.shared[1] * (not cloud.varied),
        cloud.parents[:n] * bool(cloud.past),
        () if origin else cloud.past,
        cloud.spans,
        cloud.legs,
        cloud.lead,
        cloud.readings,
        origin,
    )


def _reading(reading: Reading) -> SavedReading:
    step: Any = reading.step
    return SavedReading(reading.sensor, step, reading.values, reading.stretch)


def _calibration(each: Calibration) -> SavedCalibration:
    sampled = bool(each.details.get("sampled"))
    return SavedCalibration(each.version, each.value, each.cov, each.status, each.factors, sampled)


def _parameters(each: Parameters) -> SavedParameters:
    shadow = each.sensitivity
    return SavedParameters(each.calibrations, each.values, shadow and shadow[:3])
