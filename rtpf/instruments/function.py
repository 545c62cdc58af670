"""A sensor given by its user's own equation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.batch import fit
from rtpf.calibration.report import Fit
from rtpf.calibration.result import Calibration
from rtpf.distributions import Distribution
from rtpf.errors import ModelError
from rtpf.fields import number
from rtpf.functions import record
from rtpf.instruments.base import Column, Data, Instrument, parameters, report, select
from rtpf.instruments.curves import READING, REFERENCE
from rtpf.instruments.rows import strided
from rtpf.instruments.solution import SEARCHED, Solution, assess, linearised, plausible, widened
from rtpf.instruments.uneven import find_uneven


class Function(Instrument):
    """reading = function(c, p) + noise, where `c` has the `columns` and `p` the `parameters`.

    Both are read as attributes. A parameter is given by a start value or by a prior. The first
    of the columns comes from the reference, and is what `correct` solves for.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        parameters: Mapping[str, Distribution | float],
        columns: Sequence[str | Column] = ("reference",),
    ) -> None:
        if not parameters or not columns or isinstance(columns, str):
            raise ValueError("a Function needs parameters by name and a list of columns")
        inputs = [
            each if isinstance(each, Column) else Column(each, reference=index == 0)
            for index, each in enumerate(columns)
        ]
        self.columns = (READING, *(REFERENCE if c.name == "reference" else c for c in inputs))
        self.function, self._inputs = function, record("columns", [c.name for c in inputs])
        self._parameters = record("parameters", parameters)
        self.names = tuple(parameters)
        moments = [
            each.moments if isinstance(each, Distribution) else (number(each, name), np.inf)
            for name, each in parameters.items()
        ]
        self._start, self._stds = np.array(moments, float).T
        self.priors = dict(zip(parameters, moments, strict=True))  # means and deviations

    def expected(self, p: Any, **columns: Any) -> Any:
        return self.function(self._inputs(**columns), p)

    def check(self, row: Mapping[str, Any]) -> None:
        given = {name: np.array([row[name]] * 2) for name in self._inputs._fields if name in row}
        try:
            with np.errstate(all="ignore"):
                self.expected(
                    self._parameters._make(self._start),
                    **dict.fromkeys(self._inputs._fields) | given,
                )
        except Exception as error:
            raise ModelError(f"the sensor's function failed: {error!r}") from error

    def _fit(self, data: Data) -> Calibration:
        def predict(values: Floats, rows: Data) -> Floats:
            inputs = {name: rows.get(name) for name in self._inputs._fields}
            try:
                result = self.expected(self._parameters._make(values), **inputs)
                return np.broadcast_to(np.asarray(result, float), rows["reading"].shape)
            except Exception as error:
                raise ValueError(f"the sensor's function failed: {error!r}") from error

        solution = solve(predict, data, self._start, self._stds**2)
        curve = predict(solution.mean, data)
        error = solution.noise * np.sqrt(len(solution.mean) * solution.span / solution.used)
        return report(
            self.names,
            solution,
            precise=solution.used > len(solution.mean) and error < 0.1 * (curve.std() or np.inf),
            advice="Record a wider range of the columns, or give better start values or priors.",
        )

    def correct(self, calibration: Calibration, columns: Mapping[str, ArrayLike]) -> Data:
        """The first column that explains each reading, by Newton's method from the reading."""
        from scipy.optimize import newton

        p, reading = parameters(calibration), np.asarray(columns["reading"], float)
        first, *rest = self._inputs._fields
        others = {name: np.asarray(columns[name]) for name in rest}
        solved = newton(
            lambda x: self.expected(p, **{first: x}, **others) - reading, reading.copy()
        )
        return {"reading": np.asarray(solved)}


def solve(
    predict: Callable[[Floats, Data], Floats], data: Data, start: Floats, variances: Floats
) -> Solution:
    """Fit the column `reading` with predict(parameters, rows). A variance may be infinite."""
    reading, size = data["reading"], len(start)
    prior = (start, np.diag(variances)) if np.isfinite(variances).any() else None
    good, uneven = np.ones(len(reading), bool), None
    if len(reading) > 3 * size + 2:
        some = select(data, strided(len(reading), SEARCHED))
        search = fit(lambda p: predict(p, some), some["reading"], start, prior=prior, robust=True)
        start = search.mean
        curve, slopes = linearised(lambda p: predict(p, data), start, _scales(search)[1])
        uneven = find_uneven(np.linalg.qr(slopes)[0], reading - curve, curve)
        good = plausible(reading, curve, uneven)
    rows = select(data, good)
    found = fit(lambda p: predict(p, rows), rows["reading"], start, prior=prior)
    if found.status == "not converged":
        raise ValueError("the fit found no minimum; give better start values")
    sizes, scale = _scales(found)
    curve, slopes = linearised(lambda p: predict(p, rows), found.mean, scale)
    basis, upper = np.linalg.qr(slopes)
    unknown = float(np.abs(reading).max()) or 1.0
    errors = assess(np.zeros(len(upper)), basis, rows["reading"] - curve, unknown=unknown)
    errors = widened(errors, basis, uneven, good)
    # The estimate weighs the readings as independent; its error has their true covariance.
    wide = 10 * np.maximum(sizes, 1.0)
    spreads = np.where(np.isinf(found.cov.diagonal()), np.minimum(wide**2, variances), variances)
    noise = max(errors.noise, 1e-14 * unknown)
    stacked = np.vstack([upper / noise, np.diag(spreads**-0.5)]) * scale
    gain = scale[:, None] * np.linalg.pinv(stacked)
    of_readings, of_prior = gain[:, : len(upper)] / noise, gain[:, len(upper) :]
    cov = of_readings @ errors.cov @ of_readings.T + of_prior @ of_prior.T
    blind = np.reshape(found.unobserved, (-1, size))
    if np.isinf(found.cov).any():
        lengths = blind / np.linalg.norm(blind / wide, axis=1)[:, None]
        cov += lengths.T @ lengths
    return errors._replace(mean=found.mean, cov=cov, blind=blind, outliers=int(np.sum(~good)))


def _scales(found: Fit) -> tuple[Floats, Floats]:
    """The parameters' sizes, and steps over which to take derivatives."""
    sizes = np.where(found.mean != 0, np.abs(found.mean), 1.0)
    return sizes, np.clip(np.sqrt(found.cov.diagonal()), 1e-3 * sizes, sizes)
