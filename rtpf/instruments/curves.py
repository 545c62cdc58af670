"""Sensors of one channel that read a line or a polynomial of their reference."""

from __future__ import annotations

from collections.abc import Mapping
from math import comb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.fields import number
from rtpf.instruments.base import Column, Data, Instrument, parameters, report
from rtpf.instruments.solution import regress

READING = Column("reading", aliases=("measured", "measurement", "raw", "output", "sensor", "value"))
REFERENCE = Column("reference", reference=True, aliases=("ref", "true", "truth", "actual"))
TEMPERATURE = Column("temperature", optional=True, aliases=("temp",))


class Polynomial(Instrument):
    """reading = c0 + c1 r + c2 r² + ... + temperature_1 T + temperature_2 T² + ...

    `degree` is that in the reference r. `covariates` gives the degree in each further column
    (default: 1 in `temperature`, if there is one). Each column is counted from its `origin`.
    """

    def __init__(
        self,
        degree: int = 2,
        covariates: Mapping[str, int] | None = None,
        origin: Mapping[str, float] | None = None,
    ) -> None:
        further = {"temperature": 1} if covariates is None else covariates
        if not isinstance(further, Mapping) or {"reading", "reference"} & set(further):
            raise ValueError("'covariates' must give a degree for each further column, by name")
        self.degrees = {"reference": degree, **further}
        for name, each in self.degrees.items():
            if type(each) is not int or not 0 <= each <= 12:
                raise ValueError(f"the degree in {name!r} must be from 0 to 12, not {each!r}")
        if not isinstance(origin or {}, Mapping) or set(origin or {}) - set(self.degrees):
            raise ValueError(f"'origin' must give numbers for some of {list(self.degrees)}")
        self.origin = {name: number((origin or {}).get(name, 0), "origin") for name in self.degrees}
        extra = [
            TEMPERATURE._replace(optional=covariates is None)
            if name == "temperature"
            else Column(name)
            for name in further
        ]
        self.columns = (READING, REFERENCE, *extra)
        self.names = tuple(self._name(*term) for term in self._terms(self.degrees))

    def _name(self, column: str, power: int) -> str:
        return f"c{power}" if column == "reference" else f"{column}_{power}"

    def _terms(self, columns: Any) -> list[tuple[str, int]]:
        present = [name for name in self.degrees if name in columns]
        powers = [(name, k + 1) for name in present for k in range(self.degrees[name])]
        return [("reference", 0), *powers]

    def expected(self, p: Any, reference: Any, **covariates: Any) -> Any:
        """The reading without noise. `p` has the parameters as attributes, like `step.p`."""
        columns = {"reference": reference, **covariates}
        return sum(
            getattr(p, self._name(name, power)) * (columns[name] - self.origin[name]) ** power
            for name, power in self._terms(columns)
        )

    def _fit(self, data: Data) -> Calibration:
        terms, reading = self._terms(data), data["reading"]
        # Powers of a column that is far from zero are nearly parallel, so fit them on -1 to 1.
        regressors = np.ones((len(terms), len(reading)))
        expand, reach = np.eye(len(terms)), np.ones(len(terms))
        for index, (name, power) in enumerate(terms[1:], start=1):
            low, high = data[name].min(), data[name].max()
            middle, half = (high + low) / 2, (high - low) / 2 or abs(high) or 1.0
            regressors[index], reach[index] = ((data[name] - middle) / half) ** power, half**power
            shift = self.origin[name] - middle
            for k in range(power + 1):
                row = terms.index((name, k)) if k else 0
                expand[row, index] = comb(power, k) * shift ** (power - k) / half**power
        spread = 3 * float(max(np.abs(reading).max(), np.abs(data["reference"]).max(), 1e-12))
        solution = regress(regressors.T, reading, spread)
        curve = solution.mean @ regressors
        # Rounding of the wide, unobserved directions may leave this below zero.
        error = np.sqrt(abs(np.trace(regressors @ regressors.T @ solution.cov)) / len(reading))
        stuck = [
            name for name in self.degrees if name in data and _few(data[name], self.degrees[name])
        ]
        wanted = " and ".join(f"more values of the {name}" for name in stuck)
        return report(
            [self._name(*term) for term in terms],
            solution.linear(expand),
            precise=len(reading) > len(terms) and (error < 0.1 * curve.std() or len(terms) == 1),
            advice=f"Record {wanted or 'more rows over a wider range, varying each column alone'}.",
            units=1 / reach,
        )

    def correct(self, calibration: Calibration, columns: Mapping[str, ArrayLike]) -> Data:
        """The reference that explains each reading, by Newton's method from the `origin`."""
        from scipy.optimize import newton

        if not self.degrees["reference"]:
            raise ValueError("at degree 0 a reading says nothing of the reference")
        p, reading = parameters(calibration), np.asarray(columns["reading"], float)
        names = [name for name in self.degrees if self._name(name, 1) in calibration.names]
        others = {name: np.asarray(columns[name], float) for name in names if name != "reference"}
        line = getattr(p, self._name("reference", 1))
        start = np.full_like(reading, self.origin["reference"])
        start = start + (reading - self.expected(p, start, **others)) / line
        if self.degrees["reference"] == 1:
            return {"reading": start}
        solved = newton(lambda r: self.expected(p, r, **others) - reading, start, maxiter=200)
        return {"reading": np.asarray(solved)}


class Affine(Polynomial):
    """reading = scale * reference + bias."""

    def __init__(self) -> None:
        super().__init__(1, {})

    def _name(self, column: str, power: int) -> str:
        return ("bias", "scale")[power] if column == "reference" else super()._name(column, power)


def _few(values: Floats, degree: int) -> bool:
    return len(np.unique(values)) <= degree
