"""How the filter's estimate depends on uncertain parameters.

A wrong parameter is partly absorbed into the state, so residuals alone understate it and the
cloud alone understates the state's error. An extended Kalman filter that shadows the particle
mean tracks the dependence, as in the two-stage estimator of Friedland 1969.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.functions import Step
from rtpf.linearise import linearise_motion, linearise_sensor, mean_move, parameter_slopes
from rtpf.model import MOTION, Model
from rtpf.sensors import Reading, Sensor

_ONE_MODE = 1.5  # a cloud up to this many times as wide as the shadow counts as one mode


class Linearised(NamedTuple):
    """A reading's Jacobian in the state, and its total derivative in all parameters."""

    by_state: Floats
    by_parameters: Floats


class Sensitivity:
    """Immutable. `slope` (states, parameters) is the derivative of the estimate."""

    def __init__(self, model: Model, calibrations: Mapping[str, Calibration]) -> None:
        self.model, self.calibrations = model, calibrations
        self.columns = model.parameter_columns
        self.moves = model.priors.get(MOTION) is model.motion.prior
        self.parameter_cov = self._joint_cov()
        self.mean, self.cov = model.prior.mean, model.prior.cov
        self.slope = np.zeros((len(model.names), len(self.parameter_cov)))

    def _joint_cov(self) -> Floats:
        cov = np.zeros((max(part.stop for part in self.columns.values()),) * 2)
        for (first, rows), (second, columns) in itertools.product(self.columns.items(), repeat=2):
            a, b = self.calibrations[first].factors, self.calibrations[second].factors
            if a is not None and b is not None and a.shape[1] == b.shape[1]:
                cov[rows, columns] = a @ b.T
            elif first == second:
                cov[rows, rows] = self.calibrations[first].cov
        return cov

    def _scale(self) -> Floats:
        return np.asarray(np.sqrt(np.abs(self.cov.diagonal())))

    def moved(self, legs: Iterable[Step]) -> Sensitivity:
        after, model = copy.copy(self), self.model
        for leg in legs:
            start = after.mean
            after.mean, by_state, added = linearise_motion(model, start, after._scale(), leg)
            after.cov = by_state @ after.cov @ by_state.T + added
            after.slope = by_state @ after.slope
            if self.moves:
                with np.errstate(all="ignore"):
                    move = partial(mean_move, model, start)
                    direct = parameter_slopes(move, leg, model.motion.prior, model.angles)
                after.slope[:, self.columns[MOTION]] += np.where(np.isfinite(direct), direct, 0.0)
        return after

    def recalibrated(self, calibrations: Mapping[str, Calibration]) -> tuple[Sensitivity, Floats]:
        """Also returns the shift that gives the estimate which the new values would have led to."""
        change = [calibrations[name].mean - old.mean for name, old in self.calibrations.items()]
        shift = self.slope @ np.concatenate(change)
        after = copy.copy(self)
        after.calibrations, after.mean = calibrations, self.mean + shift
        after.parameter_cov = after._joint_cov()
        return after, shift

    def linearise(self, name: str, sensor: Sensor, reading: Reading) -> Linearised:
        model, step = self.model, reading.step
        with np.errstate(all="ignore"):
            _, by_state = linearise_sensor(model, sensor, self.mean, self._scale(), step)
            by_parameters = by_state @ self.slope
            if name in self.columns:
                by_parameters[:, self.columns[name]] += parameter_slopes(
                    lambda varied: model.expect(sensor, self.mean[:, None], varied)[:, 0],
                    step,
                    sensor.prior,
                    sensor.angles,
                )
        # Where the function has no derivative, the reading tells the shadow nothing.
        usable = np.isfinite(by_parameters).all(axis=1, keepdims=True)
        rows = reading.present
        return Linearised(*(np.where(usable, m, 0.0)[rows] for m in (by_state, by_parameters)))

    def unknown_variance(self, linearised: Linearised) -> Floats:
        """What the parameters' uncertainty adds to each channel's variance."""
        slope = linearised.by_parameters
        return np.asarray(((slope @ self.parameter_cov) * slope).sum(axis=1))

    def fused(self, linearised: Linearised, noise_cov: Floats) -> Sensitivity:
        by_state, after = linearised.by_state, copy.copy(self)
        shared = by_state @ self.cov
        gain = np.linalg.solve(shared @ by_state.T + noise_cov, shared).T
        kept = np.eye(len(self.mean)) - gain @ by_state
        after.cov = kept @ self.cov @ kept.T + gain @ noise_cov @ gain.T
        after.slope = self.slope - gain @ linearised.by_parameters
        return after

    def begun(self, mean: Floats, cov: Floats, slope: Floats) -> Sensitivity:
        """From a state whose covariance is `cov` if the parameters are right."""
        after = copy.copy(self)
        after.mean, after.cov, after.slope = mean, cov, slope
        return after

    def centred(self, mean: Floats) -> Sensitivity:
        after = copy.copy(self)
        after.mean = mean.copy()
        return after

    def state_cov(self) -> Floats:
        """What the parameters' uncertainty adds to the state's covariance."""
        cov = self.slope @ self.parameter_cov @ self.slope.T
        return np.asarray((cov + cov.T) / 2)

    def covers(self, summary: Floats) -> bool:
        """Whether a cloud is narrow enough for this one Gaussian to describe it."""
        return bool(np.all(summary.diagonal(-2) <= _ONE_MODE**2 * self.cov.diagonal() + 1e-300))
