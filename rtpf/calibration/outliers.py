"""Finding wild readings: least trimmed squares, then readmission (Rousseeuw and Leroy 1987)."""

from __future__ import annotations

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.calibration.problem import Problem

_FALSE_ALARMS = 1e-4  # the share of good readings left out: 3.9 deviations for one channel
_TRIALS, _SAMPLE = 300, 1500


def gate(channels: int, dof: float = np.inf) -> float:
    """The most that a good reading's squared deviations add up to, for a level known to `dof`."""
    from scipy.special import chdtri, fdtri

    if dof > 1e6:
        return float(chdtri(channels, _FALSE_ALARMS))
    return channels * float(fdtri(channels, dof, 1 - _FALSE_ALARMS)) if dof >= 1 else np.inf


def find_outliers(
    problem: Problem, used: Floats, start: Floats, level_known: bool
) -> tuple[Flags, Floats]:
    """A flag for each reading, and the parameters that fit the others."""
    counted, channels = used.any(axis=1), used.shape[1]
    count, size = int(counted.sum()), len(start)
    half = (count + -(-size // channels) + 1) // 2
    if half >= count:
        return np.zeros(len(used), dtype=bool), start

    def levels(at: Floats) -> Floats:
        least = 1.0 if level_known else 0.0
        residuals = problem.residuals(at)[counted]
        return np.maximum(_spread(residuals, half, problem.whiten(problem.readings)), least)

    def best_half(at: Floats, level: Floats) -> Flags:
        squares = np.where(counted, np.sum((problem.residuals(at) / level) ** 2, axis=1), np.inf)
        return np.asarray(squares <= np.partition(squares, half - 1)[half - 1])

    at = problem.solve(used, start, restarts=True).mean
    if not problem.linear:  # wild readings may have led that fit into another valley
        other = problem.solve(used * best_half(start, levels(start))[:, None], start).mean
        at = min(at, other, key=lambda point: np.log(levels(point)).sum())
    for _ in range(1 if problem.linear else 3):
        level = levels(at)
        trial = at + _elemental_step(problem, used / level, at, half / count)
        if not np.log(levels(trial)).sum() < np.log(level).sum():
            break
        at = trial
    for _ in range(2):
        level = levels(at)
        kept = best_half(at, level)
        solution = problem.solve(used * kept[:, None] / level, at)
        at = solution.mean
    # The best half of a few readings fits far better than their noise would suggest.
    level = levels(at) * (1 if level_known else 1 + 5 / (count - size / channels))
    for turn in range(20):
        if turn:
            solution = problem.solve(used * kept[:, None] / level, at)
        at, factor = solution.mean, solution.factor
        stack = problem.stack(at, solution.slopes, used / level).reshape(*used.shape, -1)
        slopes, residuals = stack[:, :, :-1], stack[:, :, -1]
        dof = used[kept].sum() - factor.rank
        ratio = np.sqrt(np.sum(residuals[kept] ** 2, axis=0) * channels / max(dof, 1))
        ratio = np.maximum(ratio, np.maximum(levels(at) / level, 0.0 if turn else 1.0))
        # A reading that was left out is judged with the doubt in its prediction.
        doubt = np.sum((slopes @ factor.root) ** 2, axis=2) * ~kept[:, None]
        squares = np.sum((residuals / ratio) ** 2 / (1 + doubt), axis=1)
        good = squares <= gate(channels, np.inf if level_known else dof)
        good |= factor.blind_to(slopes).any(axis=1)
        if turn and np.array_equal(good & counted, kept):
            break
        kept, level = good & counted, level * ratio
    return counted & ~kept, at


def _spread(residuals: Floats, half: int, readings: Floats) -> Floats:
    """Each channel's deviation, from the `half` smallest of its residuals."""
    from scipy.special import ndtri

    sizes = np.nan_to_num(np.abs(residuals), nan=np.inf)
    middle = np.partition(sizes, half - 1, axis=0)[half - 1]
    spread = middle / ndtri(0.5 + 0.5 * half / (len(sizes) + 1))
    rounding = 1e-12 * (np.abs(readings[:: 1 + len(sizes) // _SAMPLE]).mean(axis=0) + 1e-100)
    for channel in np.flatnonzero(spread <= rounding):
        # Coarse counts can mostly be met exactly; those that are one count off are not wild.
        rest = sizes[sizes[:, channel] > rounding[channel], channel]
        if np.sum(rest < 1.01 * rest.min(initial=np.inf)) >= max(2, 0.25 * len(rest)):
            spread[channel] = rest.min() / 2
    return np.asarray(np.maximum(spread, rounding))


def _elemental_step(problem: Problem, scale: Floats, at: Floats, share: float) -> Floats:
    """Of exact fits to a few readings each, the one that leaves a `share` of all nearest."""
    rng, size = np.random.default_rng(0), len(at)
    stack = problem.stack(at, problem.slopes(at, precise=False)[0], scale)
    sample = rng.permutation(np.flatnonzero(scale.any(axis=1)))[:_SAMPLE]
    stack = stack.reshape(*scale.shape, -1)[sample]
    lengths = np.linalg.norm(stack[:, :, :-1], axis=(0, 1)) + 1e-300
    slopes, residuals = stack[:, :, :-1] / lengths, stack[:, :, -1]
    few = -(-size // scale.shape[1])
    picks = np.argsort(rng.random((_TRIALS, len(sample))), axis=1)[:, :few]
    inverses = np.linalg.pinv(slopes[picks].reshape(_TRIALS, -1, size), rcond=1e-10)
    steps = (inverses @ residuals[picks].reshape(_TRIALS, -1, 1))[:, :, 0]
    squares = np.sum((residuals[:, :, None] - slopes @ steps.T) ** 2, axis=1)
    return np.asarray(steps[np.quantile(squares, share, axis=0).argmin()] / lengths)
