"""The noise level of readings, from their residuals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.factor import least_squares
from rtpf.calibration.problem import Problem, Solution


class Levelled(NamedTuple):
    solution: Solution
    level: Floats  # by channel: the deviation of a whitened reading
    dof: float  # of the least certain level; infinite if it was given


def solve_with_levels(problem: Problem, used: Floats, start: Floats, restarts: bool) -> Levelled:
    """Fit the parameters and the levels in turn. `used` is 1 for each value that counts, else 0."""
    channels, root = used.shape[1], problem.whiten.root
    # Channels may be in different units, unless the weights have said how they compare.
    separate = channels > 1 and root.shape[1:] == (1,)
    level, has_prior = np.ones(channels), problem.prior.known.any()
    if has_prior:  # from below, so that a wrong prior is not explained away as noise
        level *= 1e-3 * (float(np.sqrt(np.mean((problem.residuals(start) * used) ** 2))) or 1.0)
    for _ in range(30):
        solution = problem.solve(used / level, start, restarts)
        ratio, dof = _ratio(problem, solution, used, level, separate)
        if dof < 0.5 or np.abs(ratio - 1).max() < 1e-4:
            break
        if not (separate or has_prior):
            factor = solution.factor.scaled(1 / ratio[0])
            return Levelled(solution._replace(factor=factor), level * ratio, dof)
        start, restarts, used_level, level = solution.mean, False, level, level * ratio
    else:
        level = used_level
    return Levelled(solution, level, dof if dof >= 0.5 else 0.0)


def _ratio(
    problem: Problem, solution: Solution, used: Floats, level: Floats, separate: bool
) -> tuple[Floats, float]:
    """By how much each level is off, by what the readings alone cannot fit (Harville 1977)."""
    scale, factor = used / level, solution.factor
    residuals, has_prior = problem.residuals(solution.mean) * scale, problem.prior.known.any()
    if separate or has_prior:
        stack = problem.stack(solution.mean, solution.slopes, scale)
    if has_prior:
        step, factor = least_squares(stack, error=solution.error)
        residuals -= (stack[:, :-1] @ step).reshape(used.shape)
    squares, total = np.sum(residuals**2, axis=0), used.sum() - factor.rank
    # Exact readings still have rounding, which keeps the level above zero.
    sizes = np.sqrt(np.mean((problem.whiten(problem.readings) * scale) ** 2, axis=0))
    floor = np.maximum(1e-16 * sizes, 1e-100 / level)
    pooled = np.sqrt(squares.sum() / max(total, 1))
    if separate:
        leverage = np.sum((stack[:, :-1] @ factor.root) ** 2, axis=1).reshape(used.shape)
        dof = used.sum(axis=0) - leverage.sum(axis=0)
        if dof.min() > 0.99:
            ratio = np.sqrt(squares / dof)
            # An exact channel must not outweigh the others until rounding hides them.
            floor = np.maximum(floor, 1e-9 * (ratio * level).max() / level)
            return np.maximum(ratio, floor), float(dof.min())
    return np.full(len(level), max(pooled, floor.max())), float(total)
