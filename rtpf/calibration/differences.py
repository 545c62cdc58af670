"""Jacobians by differences, with steps that are found by trial, whatever the parameters' units."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rtpf.arrays import Floats

_EPSILON = float(np.finfo(float).eps)


class Differences:
    """Of a function from parameters to a flat array. Steps are kept while the point stays near."""

    def __init__(self, function: Callable[[Floats], Floats], size: int) -> None:
        self._function = function
        self._steps, self._tuned_at = np.zeros(size), np.full(size, np.inf)
        self._idle = np.zeros(size, dtype=bool)  # nothing but rounding came of changing these

    def quick(self, at: Floats) -> Floats:
        """Central differences: about ten digits."""
        far = np.abs(at - self._tuned_at) > np.minimum(0.5 * np.abs(at), 1e5 * self._steps)
        far |= self._idle
        if far.any():
            self._tune(at, np.flatnonzero(far).tolist())
        columns = [self._central(at, index, step) for index, step in enumerate(self._steps)]
        return np.nan_to_num(np.array(columns).T, posinf=0.0, neginf=0.0) * ~self._idle

    def precise(self, at: Floats) -> tuple[Floats, Floats]:
        """Extrapolated (Richardson), with each column's relative error."""
        self._tune(at, list(range(len(at))))
        columns, errors = [], []
        for index, step in enumerate(self._steps):
            plain, near, middle, far = (self._central(at, index, k * step) for k in (1, 7, 14, 28))
            fine, coarse = near + (near - middle) / 3, middle + (middle - far) / 3
            error = _gap(fine, coarse)
            if not error < 1e-9:  # a kink, or the edge of the function's domain, may be in reach
                plain_error = _gap(plain, self._central(at, index, 0.6 * step))
                if not error < plain_error:
                    fine, error = plain, plain_error
            # A column that is all rounding must not pass for information.
            columns.append(fine if error < 0.1 else np.zeros_like(fine))
            errors.append(error if error < 0.1 else 0.0)
        return np.array(columns).T, np.array(errors)

    def _central(self, at: Floats, index: int, step: float) -> Floats:
        above, below = at.copy(), at.copy()
        above[index] += step
        below[index] -= step
        high, low = self._function(above), self._function(below)
        if not np.isfinite(low).all():
            below, low = at, self._function(at)
        elif not np.isfinite(high).all():
            above, high = at, self._function(at)
        return np.asarray((high - low) / (above[index] - below[index]))

    def _tune(self, at: Floats, indices: list[int]) -> None:
        rounding = _EPSILON * float(np.linalg.norm(self._function(at)))
        for index in indices:
            self._steps[index], self._tuned_at[index] = self._step(at, index, rounding), at[index]

    def _step(self, at: Floats, index: int, rounding: float) -> float:
        """Go up or down by tens for as long as the error falls."""

        def error(step: float) -> float:
            slope = self._central(at, index, step)
            total = _gap(slope, self._central(at, index, 1.7 * step))
            total += float(rounding / (step * np.linalg.norm(slope)))
            return total if total < 0.1 else np.inf

        size = abs(at[index])
        first = best = 1e-5 * (size or 1.0)
        least = error(best)
        for ratio in (10.0, 0.1):
            step = first * ratio if size > 1e-12 else 1e-14 if ratio > 1 else 0.0
            while least > 1e-10 and max(1e-14 * size, 1e-30) < step < 0.02 * max(size, 1.0):
                trial = error(step)
                if trial < least:
                    best, least = step, trial
                elif least < 1e-6:
                    break
                step *= ratio
            if best != first and least < 1e-6:
                break
        self._idle[index] = least == np.inf
        return float(best)


def _gap(slope: Floats, other: Floats) -> float:
    return float(np.linalg.norm(slope - other) / np.linalg.norm(slope))
