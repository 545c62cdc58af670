"""What every kind of sensor has: columns, a fit, and a result that explains itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtpf.arrays import Floats, Indices
from rtpf.calibration.result import Calibration
from rtpf.fields import LARGEST, number
from rtpf.functions import record
from rtpf.instruments.rows import cells, evenly
from rtpf.instruments.solution import Solution

Data: TypeAlias = dict[str, NDArray[Any]]


class Column(NamedTuple):
    """One input of a fit. A `reference` column comes from the reference, not from the sensor."""

    name: str
    optional: bool = False
    reference: bool = False
    text: bool = False
    aliases: tuple[str, ...] = ()
    angle: bool = False  # in radians, and wraps


class Instrument(ABC):
    """A kind of sensor. `hints` are words by which a file's header may name its columns."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]  # every parameter that a fit may report
    hints: tuple[str, ...] = ()
    capacity = 2000  # rows that `Online` holds
    slack = 1e-12  # the share of each variance that `Online` adds to make a covariance regular

    def fit(self, columns: Mapping[str, ArrayLike]) -> Calibration:
        """Calibrate from columns of equal length, in order of time. Rows with NaN are left out."""
        data = self._arrays(columns)
        total = len(next(iter(data.values())))
        numbers = [values for values in data.values() if values.dtype == float]
        complete = np.logical_and.reduce([np.abs(values) <= LARGEST for values in numbers])
        if not complete.any():
            raise ValueError(f"no row has a number in each of the columns {list(data)}")
        result = self._fit(data if complete.all() else select(data, complete))
        result.details = {"rows": total} | result.details
        return result

    @abstractmethod
    def _fit(self, data: Data) -> Calibration: ...

    @abstractmethod
    def correct(self, calibration: Calibration, columns: Mapping[str, ArrayLike]) -> Data:
        """What the sensor would have read without its errors, by column."""

    def check(self, row: Mapping[str, Any]) -> None:  # noqa: B027
        """Raises `ModelError` for a row of a stream that would make every later fit fail."""

    def spare(self, data: Data, room: int) -> Indices:
        """At most `room` rows, in order, that keep the most of what a full buffer tells."""
        names = [name for name in data if name != "t" and data[name].dtype == float]
        points = np.column_stack([data[name] for name in names])
        low, high = np.quantile(points, [0.01, 0.99], axis=0)
        return evenly(cells(points, (high - low) / 8), room)

    def enough(self, calibration: Calibration) -> bool:
        """Whether a stream may let go of the rows behind a fit."""
        return calibration.status == "converged"

    def unfinished(self, data: Data) -> int:
        """How many of a stream's last rows mean nothing until more have come."""
        return 0

    def _arrays(self, columns: Mapping[str, ArrayLike]) -> Data:
        data: Data = {}
        for column in self.columns:
            name = column.name
            if name not in columns:
                if column.optional:
                    continue
                raise ValueError(f"the column {name!r} is missing")
            try:
                values = np.asarray(columns[name], dtype=str if column.text else float)
            except (TypeError, ValueError):
                raise ValueError(f"the column {name!r} must hold numbers") from None
            if values.ndim != 1:
                raise ValueError(f"the column {name!r} must have one value a row")
            if column.text or not (column.optional and np.isnan(values).all()):
                data[name] = values
        lengths = {name: len(values) for name, values in data.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns differ in length: {lengths}")
        return data


def select(data: Data, rows: Any) -> Data:
    return {name: values[rows] for name, values in data.items()}


def parameters(calibration: Calibration) -> Any:
    """A calibration's values as attributes, as an instrument's `expected` takes them."""
    return record("parameters", calibration.names)._make(calibration.mean.tolist())


def stack(data: Mapping[str, ArrayLike], names: Sequence[str]) -> Floats | None:
    """The named columns side by side, or None if there is none of them."""
    missing = [name for name in names if name not in data]
    if len(missing) == len(names):
        return None
    if missing:
        raise ValueError(f"the columns {list(names)} go together, but {missing[0]!r} is missing")
    return np.column_stack([np.asarray(data[name], float) for name in names])


def positive(value: Any, name: str) -> float:
    if number(value, name) <= 0:
        raise ValueError(f"{name!r} must be positive, not {value}")
    return float(value)


def report(
    names: Sequence[str],
    solution: Solution,
    *,
    precise: bool,
    advice: str,
    units: Floats | None = None,
    **details: Any,
) -> Calibration:
    """Name a solution. `units` are changes of the parameters that matter about equally."""
    status = "unobservable" if len(solution.blind) else "converged" if precise else "converging"
    sizes = np.sqrt(solution.cov.diagonal()) + 1e-300 if units is None else units
    found = {
        "rows_used": solution.used,
        "outliers": solution.outliers,
        "noise_std": solution.noise,
        "correlated_rows": solution.span,
    }
    return Calibration(
        1,
        dict(zip(names, solution.mean.tolist(), strict=True)),
        (solution.cov + solution.cov.T) / 2,
        status,
        unobserved=_directions(names, solution.blind / sizes, sizes),
        advice="" if status == "converged" else advice,
        details=found | details,
    )


def _directions(names: Sequence[str], blind: Floats, sizes: Floats) -> list[dict[str, float]]:
    """The same span as `blind`, in directions that each change one parameter by 1 and few more."""
    from scipy.linalg import qr

    if not len(blind):
        return []
    leading = np.sort(qr(blind, mode="r", pivoting=True)[1][: len(blind)])
    reduced = np.linalg.pinv(blind[:, leading]) @ blind
    return [
        {
            names[int(k)]: float(row[k] * sizes[k] / sizes[lead])
            for k in np.flatnonzero(abs(row) > 0.05)
        }
        for lead, row in zip(leading, reduced, strict=True)
    ]
