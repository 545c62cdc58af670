"""Readings that a recursion still holds, so that it can linearise them again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.information import Information
from rtpf.derivatives import differentiate

_CLOSE = 1e-3  # deviations
_DIFFERENCES = 1e-8  # the relative error of a Jacobian that is not given


@dataclass(eq=False)
class Held:
    """observed = function(parameters) + noise. `whiten` is a root of the weight that it is fitted
    with; `noise`, if the two differ, is a root of the inverse of its covariance."""

    observed: Floats
    function: Callable[[Floats], ArrayLike]
    jacobian: Callable[[Floats], ArrayLike] | None
    whiten: Floats
    noise: Floats | None

    @property
    def standard(self) -> Floats:
        """Takes the reading to units of its noise."""
        return self.whiten if self.noise is None else self.noise

    def residual(self, at: Floats) -> Floats:
        return self.whiten @ self.error(at)

    def error(self, at: Floats) -> Floats:
        try:
            return np.asarray(self.observed - np.ravel(self.function(at)))
        except (ArithmeticError, ValueError):  # as `math` raises outside a function's domain
            return np.full(len(self.observed), np.nan)

    def linearise(self, at: Floats, scale: Floats) -> None:
        def columns(points: Floats) -> Floats:
            values = [self.function(point) for point in points.T.copy()]
            return np.array(values, dtype=float).reshape(len(values), -1).T

        if self.jacobian is None:
            value, slope = differentiate(columns, at, scale, [])
        else:
            value, slope = np.ravel(self.function(at)), np.asarray(self.jacobian(at), dtype=float)
        if value.shape != self.observed.shape or slope.size != len(value) * len(at):
            raise ValueError(
                f"the function must give {len(self.observed)} values, and its Jacobian {len(at)} "
                "slopes for each"
            )
        if not (np.isfinite(value).all() and np.isfinite(slope).all()):
            raise ValueError("the function or its Jacobian must be finite")
        self.at, self.gap, self.slope = at, self.observed - value, slope.reshape(len(value), -1)

    def predicted(self, at: Floats) -> Floats:
        """The residual, going by the last linearisation."""
        return self.whiten @ (self.gap - self.slope @ (at - self.at))

    def fade(self, factor: float) -> None:
        self.whiten = self.whiten * factor**0.5
        self.noise = None if self.noise is None else self.noise * factor**0.5

    def add_to(self, known: Information) -> None:
        if self.jacobian is None:
            known.error = _DIFFERENCES
        stack = np.column_stack([self.slope, self.gap + self.slope @ (self.at - known.origin)])
        weighted = self.whiten @ stack
        if self.noise is None:
            known.absorb(weighted[self.whiten.any(axis=1)], weighted[self.whiten.any(axis=1)])
            return
        rows = weighted[:, :-1]
        spread = np.linalg.solve(self.noise.T, self.whiten.T @ rows)
        known.absorb(weighted, self.noise @ stack)
        known.add_excess(spread.T @ spread - rows.T @ rows)


def step_scale(known: Information, at: Floats) -> Floats:
    """The range over which each parameter matters, for differences."""
    std, alone = np.sqrt(known.cov().diagonal()), np.linalg.norm(known.total[:-1, :-1], axis=0)
    alone = np.where(alone > 0, 1 / alone, 0.1 * (at == 0))
    return np.asarray(np.minimum(0.1 * std, np.maximum(0.1 * alone, 0.01 * np.abs(at))))


def still_linear(readings: Sequence[Held], at: Floats, level: float) -> bool:
    gaps = np.concatenate([each.residual(at) - each.predicted(at) for each in readings])
    return bool(np.linalg.norm(gaps) <= _CLOSE * level)


def gauss_newton(
    before: Information, readings: Sequence[Held], at: Floats, scale: Floats, shortcut: bool = False
) -> Information:
    """`before` with the readings added, linearised where they and it fit best.

    With `shortcut`, they have been linearised `at` the start, which is kept if it proves good.
    """
    for turn in range(30):
        after = before.copy()
        for each in readings:
            if turn or not shortcut:
                each.linearise(at, scale)
            each.add_to(after)
        step, level = after.mean() - at, after.level()[0]
        if np.linalg.norm(after.total[:-1, :-1] @ step) < _CLOSE:
            return after
        if shortcut and still_linear(readings, at + step, level):
            return after
        known = before.total
        if before.estimated:
            known = np.vstack([before.prior_triangle, before.readings / level])

        def cost(point: Floats, known: Floats = known, level: float = level) -> float:
            misfit = known[:, :-1] @ (point - before.origin) - known[:, -1]
            residuals = np.concatenate([each.residual(point) for each in readings]) / level
            return float(misfit @ misfit + residuals @ residuals)

        present = cost(at)
        for _ in range(30):
            if cost(at + step) < present:
                break
            step /= 2
        else:
            break
        at = at + step
    after.move_to(at)
    return after
