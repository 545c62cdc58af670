"""A sensor's parameters as estimated at one moment."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from rtpf.errors import Refused
from rtpf.fields import LARGEST, number


class Calibration:
    """Absolute values by name, with their error covariance in the same order (default: exact).

    `version` rises with each new result, so that a repeated or late one can be told.
    """

    def __init__(
        self,
        version: int,
        value: Mapping[str, float],
        cov: ArrayLike | None = None,
        status: str = "converged",
    ) -> None:
        self.version, self.status = int(number(version, "version")), status
        if not 0 <= self.version < 2**53:
            raise Refused("out_of_range", f"the version {version} is not from 0 to 2**53")
        self.names = tuple(value)
        self.mean = np.array([number(each, name) for name, each in value.items()])
        size = len(self.names)
        try:
            self.cov = np.zeros((size, size)) if cov is None else np.array(cov, dtype=float)
        except (TypeError, ValueError):
            raise Refused("not_a_number", "'cov' must be rows of numbers") from None
        if self.cov.shape != (size, size) or not (np.abs(self.cov) < LARGEST).all():
            raise Refused("out_of_range", f"'cov' must be {size} rows of {size} finite numbers")

    @property
    def value(self) -> dict[str, float]:
        return dict(zip(self.names, self.mean.tolist(), strict=True))

    @property
    def std(self) -> dict[str, float]:
        return dict(zip(self.names, np.sqrt(self.cov.diagonal()).tolist(), strict=True))

    def updated(self, newer: Calibration) -> Calibration:
        """This calibration, with the parameters that `newer` names replaced."""
        if not newer.names or set(newer.names) - set(self.names):
            raise Refused("unknown_parameter", f"the parameters must be among {list(self.names)}")
        scale = np.sqrt(np.abs(newer.cov.diagonal())) + 1e-150
        correlation = newer.cov / scale / scale[:, None]
        skew = np.abs(correlation - correlation.T).max()
        if not (skew < 1e-6 and np.linalg.eigvalsh(correlation)[0] > -1e-6):
            raise Refused("out_of_range", "'cov' is not a covariance matrix")
        rows, cov = [self.names.index(name) for name in newer.names], self.cov.copy()
        cov[rows] = cov[:, rows] = 0.0
        cov[np.ix_(rows, rows)] = newer.cov
        return Calibration(newer.version, self.value | newer.value, cov, newer.status)

    def __repr__(self) -> str:
        std = self.std
        values = ", ".join(f"{name}={x:.6g}±{std[name]:.2g}" for name, x in self.value.items())
        return f"Calibration(version={self.version}, {values}, status={self.status!r})"
