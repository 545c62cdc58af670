"""How the filter's estimate depends on uncertain parameters.

A wrong parameter is partly absorbed into the state, so residuals alone understate it and the
cloud alone understates the state's error. An extended Kalman filter that shadows the particle
mean tracks the dependence, as in the two-stage estimator of Friedland 1969.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.functions import Step
from rtpf.kernels import kalman
from rtpf.linearise import MotionLineariser, sensor_linearisers
from rtpf.model import MOTION, Model
from rtpf.sensors import Reading

_ONE_MODE = 1.5  # a cloud up to this many times as wide as the shadow counts as one mode


class Linearised(NamedTuple):
    """A reading's Jacobian in the state, its total derivative in all parameters, and the
    covariance that their uncertainty adds to it."""

    by_state: Floats
    by_parameters: Floats
    unknown: Floats


class _Functions:
    """A model's linearisers, and where each one's own parameters start among all."""

    def __init__(self, model: Model, fuse: bool) -> None:
        self.columns = model.parameter_columns
        self.first = {name: part.start for name, part in self.columns.items()}
        self.moves = model.priors.get(MOTION) is model.motion.prior
        self.motion, self.sensors = MotionLineariser(model, fuse), sensor_linearisers(model, fuse)

    def joint_cov(self, calibrations: Mapping[str, Calibration]) -> Floats:
        cov = np.zeros((max(part.stop for part in self.columns.values()),) * 2)
        for (first, rows), (second, columns) in itertools.product(self.columns.items(), repeat=2):
            a, b = calibrations[first].factors, calibrations[second].factors
            if a is not None and b is not None and a.shape[1] == b.shape[1]:
                cov[rows, columns] = a.dot(b.T)
            elif first == second:
                cov[rows, rows] = calibrations[first].cov
        return cov


class Sensitivity(NamedTuple):
    """`slope` (states, parameters) is the derivative of the estimate."""

    mean: Floats
    cov: Floats
    slope: Floats
    calibrations: Mapping[str, Calibration]
    parameter_cov: Floats
    functions: _Functions

    @classmethod
    def begin(
        cls, model: Model, calibrations: Mapping[str, Calibration], fuse: bool
    ) -> Sensitivity:
        functions = _Functions(model, fuse)
        unknown = functions.joint_cov(calibrations)
        slope = np.zeros((len(model.names), len(unknown)))
        return cls(model.prior.mean, model.prior.cov, slope, calibrations, unknown, functions)

    def begun(self, mean: Floats, cov: Floats, slope: Floats) -> Sensitivity:
        """From a state whose covariance is `cov` if the parameters are right."""
        return Sensitivity(mean.copy(), cov.copy(), slope.copy(), *self[3:])

    def moved(self, legs: Iterable[Step]) -> Sensitivity:
        (mean, cov, slope), first = self[:3], self.functions.first.get(MOTION, 0)
        for leg in legs:
            mean, jacobian, noise_cov = self.functions.motion(mean, _scale(cov), leg)
            cov, slope = kalman.moved(jacobian, noise_cov, cov, slope, first)
        return Sensitivity(mean, cov, slope, *self[3:])

    def recalibrated(self, calibrations: Mapping[str, Calibration]) -> tuple[Sensitivity, Floats]:
        """Also returns the shift that gives the estimate which the new values would have led to."""
        change = [calibrations[name].mean - old.mean for name, old in self.calibrations.items()]
        shift = self.slope.dot(np.concatenate(change))
        rest = calibrations, self.functions.joint_cov(calibrations), self.functions
        return Sensitivity(self.mean + shift, self.cov, self.slope, *rest), shift

    def linearise(self, name: str, reading: Reading) -> Linearised:
        functions, rows = self.functions, np.array(reading.present)
        _, jacobian = functions.sensors[name](self.mean.tolist(), _scale(self.cov), reading.step)
        first = functions.first.get(name, 0)
        return Linearised(*kalman.observed(jacobian, rows, self.slope, first, self.parameter_cov))

    def fused(self, linearised: Linearised, noise_cov: Floats) -> Sensitivity:
        cov, slope = kalman.fused(*linearised[:2], noise_cov, self.cov, self.slope)
        return Sensitivity(self.mean, cov, slope, *self[3:])

    def centred(self, mean: Floats) -> Sensitivity:
        return Sensitivity(mean.copy(), *self[1:])

    def state_cov(self) -> Floats:
        """What the parameters' uncertainty adds to the state's covariance."""
        return kalman.carried(self.slope, self.parameter_cov, 0, np.zeros(self.cov.shape))

    def narrowed(self, before: Sensitivity) -> bool:
        """Whether some state's deviation is under a tenth of what it was."""
        pairs = zip(self.cov.diagonal().tolist(), before.cov.diagonal().tolist(), strict=True)
        return any(100 * now < then for now, then in pairs)

    def covers(self, summary: Floats) -> bool:
        """Whether a cloud is narrow enough for this one Gaussian to describe it."""
        pairs = zip(summary.diagonal(-2).tolist(), self.cov.diagonal().tolist(), strict=True)
        return all(cloud <= _ONE_MODE**2 * own + 1e-300 for cloud, own in pairs)


def _scale(cov: Floats) -> list[float]:
    return [math.sqrt(abs(each)) for each in cov.diagonal().tolist()]
