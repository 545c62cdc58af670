"""Jacobians of a model's functions for many particles: exact, or else by differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Flags, Floats, Indices, read_only
from rtpf.duals import Dual, primal
from rtpf.functions import Step, UserFunction
from rtpf.kernels.differences import quotients, stencil


def differentiate(
    function: Callable[[Floats], Floats], point: ArrayLike, scale: ArrayLike, angles: ArrayLike
) -> tuple[Floats, Floats]:
    """The value at `point` and the Jacobian, for a function that maps columns to columns.

    `scale` is the range over which each argument matters; `angles` flags outputs that wrap.
    """
    points = np.array(point, float)[:, None]
    values, slopes = _differences(function, points, np.arange(len(points)), scale, angles)
    return values[:, 0], slopes[:, :, 0]


def _differences(
    function: Callable[[Floats], Floats],
    points: Floats,
    rows: Indices,
    scale: ArrayLike,
    angles: ArrayLike,
) -> tuple[Floats, Floats]:
    columns, steps = stencil(points, rows, np.array(scale, float))
    values = np.ascontiguousarray(function(columns), float).reshape(-1, columns.shape[1])
    return values[:, -points.shape[1] :], quotients(values, steps, np.asarray(angles, bool))


class Differentiable:
    """A user's function of one or two records, seen as a map from their stacked rows."""

    def __init__(
        self,
        function: UserFunction,
        kinds: Sequence[Any],
        scale: Floats,
        angles: Flags | list[bool],
    ) -> None:
        self.function, self.scale, self.angles = function, scale, np.array(angles, bool)
        self.kinds = tuple(kinds)
        ends = np.cumsum([len(kind._fields) for kind in kinds]).tolist()
        self._parts = list(zip(kinds, map(slice, [0, *ends], ends), strict=False))
        self.exact = True

    def records(self, rows: Sequence[Any] | Floats) -> list[Any]:
        return [kind._make(rows[part]) for kind, part in self._parts]

    def __call__(self, points: Floats, step: Any) -> Floats:
        out = np.empty((len(self.function.outputs), points.shape[1]))
        self.function.into(out, *self.records(read_only(points)), step)
        return out

    def jacobian(self, points: Floats, step: Step, rows: Sequence[int]) -> tuple[Floats, Floats]:
        """Values (outputs, n), and derivatives in `rows`: (outputs, rows, n), or 1 for n if known
        to be the same for all. One that is not finite is taken as zero."""
        with np.errstate(all="ignore"):
            result = self._by_duals(points, step, rows) if self.exact else None
            if result is None:
                at, varied = np.array(points, order="C"), np.array(rows, np.int64)
                result = _differences(lambda x: self(x, step), at, varied, self.scale, self.angles)
                self.exact = False  # only now, as the function itself might have been at fault
        values, slopes = map(np.ascontiguousarray, result)
        slopes[~np.isfinite(slopes)] = 0.0
        return values, slopes

    def _by_duals(
        self, points: Floats, step: Step, rows: Sequence[int]
    ) -> tuple[Floats, Floats] | None:
        arguments: list[Any] = list(points)
        for key, row in enumerate(rows):
            arguments[row] = Dual(points[row], {key: 1.0})
        try:
            result = self.function(*self.records(arguments), step)
            outputs = [result[name] for name in self.function.outputs]
            partials = [getattr(output, "partials", {}) for output in outputs]
            varies = any(getattr(p, "ndim", 0) for each in partials for p in each.values())
            values = np.empty((len(outputs), points.shape[1]))
            slopes = np.zeros((len(outputs), len(rows), points.shape[1] if varies else 1))
            for index, output in enumerate(outputs):
                values[index] = primal(output)
                for key, partial in partials[index].items():
                    slopes[index, key] = partial
        except (LookupError, TypeError, ValueError):
            return None
        return values, slopes


def curved_outputs(
    function: Callable[[Floats], Floats], points: Floats, rows: Sequence[int], scale: Floats
) -> list[int]:
    """The outputs that are not affine in `rows` taken together, by second differences."""
    shift = np.zeros_like(points)
    # Irregular and off centre, so that no symmetry of the function hides its curvature.
    pattern = 2 * np.sin(np.arange(len(rows) * points.shape[1]) ** 2 + 1.0)
    shift[rows] = np.where(scale > 0, scale, 1.0)[rows, None] * pattern.reshape(len(rows), -1)
    with np.errstate(all="ignore"):
        low, middle, high = (function(points + times * shift) for times in (-0.7, 0.3, 1.3))
        allowed = 1e-9 * np.abs(high - low).max(axis=1) + 1e-14 * np.abs(middle).max(axis=1)
        return list(np.flatnonzero(~(np.abs(low - 2 * middle + high).max(axis=1) <= allowed)))
