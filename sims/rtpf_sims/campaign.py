"""Scoring a filter over many simulated runs (Bar-Shalom, Li and Kirubarajan 2001)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rtpf import Calibration, Estimate, Model
from rtpf.arrays import Flags, Floats
from rtpf.cloud import wrapped

LOST_DEVIATIONS = 5.0
INTERVAL = NormalDist().inv_cdf(0.975)  # deviations to each side that hold 95%


def run_seeds(seed: int, runs: int) -> list[tuple[int, int]]:
    """Each run's seeds for the truth and for the filter. More runs leave the first unchanged."""
    words = np.random.SeedSequence(seed % 2**63).generate_state(2 * runs, np.uint64) >> 1
    return [(truth, estimator) for truth, estimator in words.reshape(runs, 2).tolist()]


class Lost(NamedTuple):
    """A track is lost if its error in the states at `rows` is longer than `distance`."""

    rows: list[int]
    distance: float


class Track(NamedTuple):
    """How one run went, by step. A step is an instant with readings.

    `error` and the filter's own `variance` are (steps, d), and the other arrays (steps,). `fused`
    counts the readings that were fused, and `drawn` their particles. `parameters` has each
    calibrated one's last error and deviation.
    """

    t: Floats
    error: Floats
    variance: Floats
    nees: Floats
    lost: Flags
    drawn: Floats
    fused: Floats
    parameters: dict[str, tuple[float, float]]


class Scorer:
    """Compares one run's estimates with its truth.

    Without `lost`, a track is lost if any state is `LOST_DEVIATIONS` of its own deviations off.
    """

    def __init__(self, model: Model, lost: Lost | None) -> None:
        self._model, self._lost = model, lost
        self._steps: list[tuple[Any, ...]] = []
        self._estimates: list[Mapping[str, Any]] = []
        self._others: dict[float, dict[str, float]] = {}
        self._parameters: dict[str, tuple[float, float]] = {}

    def estimate(self, fields: Mapping[str, Any]) -> None:
        """The `estimate` message that a reading caused."""
        self._estimates.append(fields)

    def truth(self, fields: Mapping[str, float]) -> None:
        """The `truth` message that ends an instant."""
        if self._estimates:
            last, names = self._estimates[-1], self._model.estimated
            sizes = [each["n"] for each in self._estimates if each["stop"] != "predict"]
            truth, mean = ([state[name] for name in names] for state in (fields, last["state"]))
            self._steps.append((fields["t"], truth, mean, last["cov"], sum(sizes), len(sizes)))
            self._estimates = []

    def instead(self, estimate: Estimate | None) -> None:
        """A forecast or smoothed estimate, whose error replaces the filter's at its own time.

        States that it leaves out have NaN for their errors.
        """
        if estimate:
            self._others[estimate.t] = estimate.state

    def calibration(self, sensor: str, fitted: Calibration, truth: Mapping[str, float]) -> None:
        prior = self._model.priors[sensor]
        for name, std in zip(prior.names, prior.std, strict=True):
            if std:
                error = fitted.value[name] - truth[name]
                self._parameters[f"{sensor}/{name}"] = error, fitted.std[name]

    def _errors(self, mean: Floats, truth: Floats) -> Floats:
        """Rows are the states, as estimates have them."""
        model, names = self._model, self._model.estimated
        error = wrapped(mean - truth, [n in model.state and model.state[n].angle for n in names])
        for each in model.orientations:
            angles = each.errors(*(dict(zip(names, x, strict=True)) for x in (mean, truth)))
            error[[names.index(name) for name in each.angles]] = [angles[n] for n in each.angles]
        return error

    def track(self) -> Track:
        t, truth, mean, cov, drawn, fused = map(np.array, zip(*self._steps, strict=True))
        error = self._errors(mean.T, truth.T).T
        # A floor at the size of rounding: a state that is known exactly then adds nothing, and a
        # cloud that has collapsed in the wrong place scores high rather than dividing by zero.
        variance = cov.diagonal(axis1=1, axis2=2).copy()  # a view would keep all of `cov` alive
        floor = 1e-12 * variance + (1e-10 * (np.abs(truth) + np.abs(mean))) ** 2 + 1e-200
        solved = np.linalg.solve(cov + floor[:, None] * np.eye(len(error.T)), error[..., None])
        nees = np.sum(error * solved[..., 0], axis=1)
        if self._lost:
            lost = np.linalg.norm(error[:, self._lost.rows], axis=1) > self._lost.distance
        else:
            lost = np.any(error**2 > LOST_DEVIATIONS**2 * (variance + floor), axis=1)
        for row, time in enumerate(t.tolist()):
            if state := self._others.get(time):
                other = [state.get(name, np.nan) for name in self._model.estimated]
                error[row] = self._errors(np.array(other), truth[row])
        return Track(t, error, variance, nees, lost, drawn, fused, self._parameters)


def summarise(names: Sequence[str], tracks: Sequence[Track]) -> dict[str, Any]:
    """Figures over all runs and steps, and under `kept` over the runs that did not end lost."""
    kept = [track for track in tracks if not track.lost[-1]]
    drawn, fused = np.sum([(track.drawn, track.fused) for track in tracks], axis=(0, 2))
    calibration: dict[str, dict[str, Any]] = {}
    for key in tracks[0].parameters:
        sensor, name = key.rsplit("/", 1)
        error, std = np.array([track.parameters[key] for track in tracks]).T
        calibration.setdefault(sensor, {})[name] = {
            "coverage": float(np.mean(np.abs(error) <= INTERVAL * std)),
            "rmse": float(rms(error)),
            "std": float(rms(std)),
        }
    return {
        "runs": len(tracks),
        "steps": len(tracks[0].t),
        "lost": len(tracks) - len(kept),
        "lost_runs": [run for run, track in enumerate(tracks) if track.lost[-1]],
        "mean_n": float(drawn / max(fused, 1)),
        **_accuracy(names, tracks),
        "kept": _accuracy(names, kept) if kept else None,
        "calibration": calibration,
    }


def by_step(names: Sequence[str], tracks: Sequence[Track]) -> dict[str, list[float]]:
    """Columns with an entry for each step, over all runs."""
    rmse = rms(np.array([track.error for track in tracks]))
    drawn, fused = np.sum([(track.drawn, track.fused) for track in tracks], axis=0)
    return {
        "t": tracks[0].t.tolist(),
        **{f"{name}_rmse": row for name, row in zip(names, rmse.T.tolist(), strict=True)},
        "nees": np.mean([track.nees for track in tracks], axis=0).tolist(),
        "lost": np.sum([track.lost for track in tracks], axis=0).tolist(),
        "mean_n": (drawn / np.maximum(fused, 1)).tolist(),
    }


def _accuracy(names: Sequence[str], tracks: Sequence[Track]) -> dict[str, Any]:
    by_time = rms(np.array([track.error for track in tracks]))
    return {
        "rmse": dict(zip(names, rms(by_time).tolist(), strict=True)),
        "final_rmse": dict(zip(names, by_time[-1].tolist(), strict=True)),
        "nees": float(np.mean([track.nees for track in tracks])),
    }


def rms(values: Floats) -> Floats:
    """Over the first axis."""
    return np.asarray(np.sqrt(np.mean(values**2, axis=0)))
