"""A sensor's parameters as estimated at one moment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.named import Named
from rtpf.errors import Refused
from rtpf.fields import LARGEST, number
from rtpf.kernels.kalman import is_covariance


class Calibration(Named):
    """Absolute values by name, with their error covariance in the same order (default: exact).

    `version` rises with each new result, so that a repeated or late one can be told. Sensors
    that were fitted together have `factors`: the errors of two have the covariance a @ b.T.

    `status` is "prior", "converging", "converged" or "unobservable". Each of `unobserved` is a
    change of the parameters, by name, that the readings do not notice; `advice` says what would
    reveal it. `details` has plain data about the fit, such as the noise level that it found.
    """

    mean: Floats
    cov: Floats

    def __init__(
        self,
        version: int,
        value: Mapping[str, float],
        cov: ArrayLike | None = None,
        status: str = "converged",
        factors: ArrayLike | None = None,
        *,
        unobserved: Sequence[Mapping[str, float]] = (),
        advice: str = "",
        details: Mapping[str, Any] | None = None,
    ) -> None:
        self.unobserved, self.advice, self.details = list(unobserved), advice, dict(details or {})
        self.version, self.status = int(number(version, "version")), status
        if not 0 <= self.version < 2**53:
            raise Refused("out_of_range", f"the version {version} is not from 0 to 2**53")
        self.names = tuple(value)
        self.mean = np.array([number(each, name) for name, each in value.items()])
        size = len(self.names)
        self.cov = np.zeros((size, size)) if cov is None else matrix(cov, "cov", size, size)
        self.factors = None if factors is None else matrix(factors, "factors", size, None)

    def supersedes(self, held: Calibration) -> bool:
        """Whether it is newer, and no step back from the work of another calibrator.

        A calibrator that began without that work says so by `details["follows"]`. Its result
        must then be about as narrow, or show that the one `held` is wrong.
        """
        follows = self.details.get("follows")
        if self.version <= held.version:
            return False
        if follows is None or follows == held.details.get("follows"):
            return True
        if held.status == "prior" or not held.version or held.details.get("sampled"):
            return True
        value, std, other, known = self.value, self.std, held.value, held.std
        names = [name for name in self.names if name in other]
        if any(abs(value[n] - other[n]) > 5 * np.hypot(std[n], known[n]) for n in names):
            return True
        if not held.cov.any():
            return self.status == "converged"
        return all(std[name] <= 1.1 * known[name] for name in names)

    def updated(self, newer: Calibration) -> Calibration:
        """This calibration, with the parameters that `newer` names replaced."""
        if not newer.names or set(newer.names) - set(self.names):
            raise Refused("unknown_parameter", f"the parameters must be among {list(self.names)}")
        if not is_covariance(newer.cov):
            raise Refused("out_of_range", "'cov' is not a covariance matrix")
        if newer.names == self.names:
            return newer
        rows, cov = [self.names.index(name) for name in newer.names], self.cov.copy()
        cov[rows] = cov[:, rows] = 0.0
        cov[np.ix_(rows, rows)] = newer.cov
        whole = len(rows) == len(self.names)
        factors = newer.factors[np.argsort(rows)] if whole and newer.factors is not None else None
        value, details = self.value | newer.value, newer.details
        return Calibration(newer.version, value, cov, newer.status, factors, details=details)

    def __repr__(self) -> str:
        return f"Calibration(version={self.version}, {self._listed()}, status={self.status!r})"


def matrix(values: Any, name: str, *shape: int | None) -> Floats:
    """`values` as finite numbers in a shape, of which None is any length; or `Refused`."""
    try:
        array = np.array(values, dtype=float, order="C")
        fits = all(size in (None, given) for size, given in zip(shape, array.shape, strict=True))
        if fits and all(abs(each) < LARGEST for each in array.ravel().tolist()):
            return array
    except (TypeError, ValueError):
        pass
    raise Refused("not_a_number", f"{name!r} must be finite numbers in the shape {shape}")
