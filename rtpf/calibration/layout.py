"""A model's uncertain parameters as one vector."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.errors import ModelError
from rtpf.functions import Step
from rtpf.linearise import Lineariser, MotionLineariser, sensor_linearisers
from rtpf.model import Model


class Layout:
    """`free` says where the uncertain parameters are among all; `mean` and `std` are their priors.

    `root` is a square root of the priors' covariance, and `white` its inverse.
    `names` has the sensor and the parameter for each, and `rows` those of each sensor.
    """

    def __init__(self, model: Model) -> None:
        self.model, priors = model, model.priors
        if not any(prior.std.any() for prior in priors.values()):
            raise ModelError("no sensor has a parameter with a prior to calibrate")
        self._nominal, std = np.hstack([(prior.mean, prior.std) for prior in priors.values()])
        self.free = np.flatnonzero(std)
        self.mean, self.std = self._nominal[self.free], std[self.free]
        cov = np.zeros((len(std), len(std)))
        for owner, part in model.parameter_columns.items():
            cov[part, part] = priors[owner].cov
        self.root = np.asarray(np.linalg.cholesky(cov[self.free][:, self.free]), dtype=float)
        self.white = np.asarray(np.linalg.inv(self.root), dtype=float)
        names = [(owner, name) for owner, prior in priors.items() for name in prior.names]
        self.names = [names[index] for index in self.free]
        self.rows = {
            owner: [row for row, pair in enumerate(self.names) if pair[0] == owner]
            for owner in priors
        }

    @cached_property
    def motion(self) -> MotionLineariser:
        return MotionLineariser(self.model)

    @cached_property
    def sensors(self) -> dict[str, Lineariser]:
        return sensor_linearisers(self.model)

    def stacked(self, state: Floats, owner: str, free: Floats) -> Floats:
        """A state on one owner's parameters, for each column of the uncertain ones."""
        size, part = len(state), self.model.parameter_columns[owner]
        every = np.concatenate((state, self._nominal))[:, None].repeat(free.shape[1], axis=1)
        every[size:][self.free] = free
        return np.concatenate((every[:size], every[size:][part]))

    def values(self, free: Floats) -> Floats:
        """All parameters, given the uncertain ones."""
        values: Floats = self._nominal.copy()
        values[self.free] = free
        return values

    def step(self, owner: str, step: Step, free: Floats) -> Step:
        """A step of a sensor's or of the motion, with its part of the parameters."""
        values = self.values(free)[self.model.parameter_columns[owner]]
        return step.having(step.p._make(values.tolist()))

    def vector(self, given: Mapping[str, Mapping[str, float]], title: str) -> Floats:
        """Numbers by sensor and name, and zero for the rest."""
        vector = np.zeros(len(self.names))
        for owner, values in given.items():
            for name, value in values.items():
                if (owner, name) not in self.names:
                    raise ValueError(f"{title}: {owner!r} has no parameter {name!r} with a prior")
                vector[self.names.index((owner, name))] = value
        return vector

    def directions(self, owner: str, units: Floats) -> list[Mapping[str, float]]:
        """One sensor's part, by name, in those of the rows that it has a part in.

        The rows are unit vectors of whitened parameters.
        """
        if not len(units):
            return []
        units = units @ self.root.T / self.std
        parts = [
            {
                self.names[i][1]: float(unit[i] * self.std[i])
                for i in self.rows[owner]
                if abs(unit[i]) > 0.1
            }
            for unit in units
        ]
        return [part for part in parts if part]

    def spread(self, rows: Floats) -> Floats:
        """Rows for all parameters, given those for the uncertain ones; the others are zero."""
        out = np.zeros((len(self._nominal), rows.shape[1]))
        out[self.free] = rows
        return out

    def calibrations(
        self, version: int, mean: Floats, root: Floats, sampled: bool = False
    ) -> dict[str, Calibration]:
        """By sensor, for uncertain parameters whose covariance is root @ root.T."""
        values, factors, results = self.values(mean), self.spread(root), {}
        details = {"sampled": True} if sampled else None
        for owner, part in self.model.parameter_columns.items():
            prior, own = self.model.priors[owner], factors[part]
            if self.rows[owner]:
                value = dict(zip(prior.names, values[part].tolist(), strict=True))
                results[owner] = Calibration(
                    version, value, own.dot(own.T), "converging", own, details=details
                )
        return results
