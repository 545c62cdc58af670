"""Keeping wild readings out of a recursion, without locking it into a mistake."""

from __future__ import annotations

from collections import deque
from statistics import median
from typing import NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.held import Held, gauss_newton, step_scale
from rtpf.calibration.information import Information
from rtpf.calibration.outliers import find_outliers, gate
from rtpf.calibration.priors import Prior
from rtpf.calibration.problem import Problem
from rtpf.calibration.weighting import UNIT


class _Verdict(NamedTuple):
    reading: Held
    admitted: bool
    squares: float  # of its deviations from the prediction, per channel


class Guard:
    """Refuses readings far from their prediction, and remembers the latest.

    Wild readings disagree with each other. If those refused agree on other parameters, which
    explain most of the readings since, it is the estimate that is wrong.
    """

    def __init__(self, size: int) -> None:
        self._enough, self._refusals, self._unchecked = size + 6, 0, 0
        self._latest: deque[_Verdict] = deque(maxlen=6 * self._enough)

    def admits(self, known: Information, reading: Held) -> bool:
        """`reading` has been linearised at the estimate."""
        level, dof = known.level()
        gap, slope = reading.standard @ reading.gap / level, reading.standard @ reading.slope
        reach = slope @ known.root() / level
        own = np.eye(len(gap)) * (1 + 1e-12 * np.vdot(reach, reach))  # not lost in rounding
        squares = float(gap @ np.linalg.solve(own + reach @ reach.T, gap))
        admitted = squares <= gate(len(gap), dof)
        if not admitted and len(known.prior) < known.size:
            admitted = bool(known.factor().blind_to(slope).any())
        self._latest.append(_Verdict(reading, admitted, squares / len(gap)))
        self._refusals += not admitted
        self._unchecked += 1
        return admitted

    def overrule(self, known: Information) -> Information | None:
        """What to believe in place of `known`, if the latest readings have shown it wrong."""
        better = None
        if self._refusals >= self._enough // 3:
            self._refusals, better = 0, self._challenge(known)
        if not better and known.estimated and self._unchecked >= 2 * self._enough:
            self._unchecked, better = 0, self._check_level(known)
        if better:
            self._latest.clear()
            self._unchecked = 0
        return better

    def _challenge(self, known: Information) -> Information | None:
        refused = [each.reading for each in self._latest if not each.admitted][-self._enough :]
        if len(refused) < self._enough:
            return None
        level, at, latest = known.level()[0], known.mean(), [each.reading for each in self._latest]
        since, scale = latest[latest.index(refused[0]) :], step_scale(known, at)
        # With no prior, what the refused readings leave open stays at the estimate.
        blank = Information(at, np.empty((0, known.size)))

        def misfit(reading: Held) -> float:
            residual = reading.standard @ reading.error(at) / level
            return float(np.nan_to_num(residual @ residual, nan=np.inf)) / gate(len(residual))

        for _ in range(3):  # there may be wild ones among them too
            at = gauss_newton(blank, refused, at, scale).mean()
            if misfit(worst := max(refused, key=misfit)) <= 1:
                explained = [each for each in since if misfit(each) <= 1]
                if len(explained) < 0.75 * len(since):
                    return None
                return _restart(known, explained, at)
            refused.remove(worst)
        return None

    def _check_level(self, known: Information) -> Information | None:
        """An estimated level is too high if wild readings came before it could tell them, and too
        low if the noise has grown. Either way the latest readings are fitted afresh."""
        verdicts, at = list(self._latest), known.mean()
        refused = sum(not each.admitted for each in verdicts)
        first = len(verdicts) == 2 * self._enough
        # The median of good readings is 0.45 or more.
        if (
            not first
            and median(v.squares for v in verdicts) > 0.1
            and refused < 0.75 * len(verdicts)
        ):
            return None
        readings, scale = [each.reading for each in verdicts], step_scale(known, at)
        for each in readings:
            each.linearise(at, scale)
        rows = np.vstack([each.whiten @ each.slope for each in readings])
        gaps = np.concatenate([each.whiten @ each.gap for each in readings])[:, None]
        none = Prior(None, (), known.size)
        problem = Problem(rows.__matmul__, lambda at: rows, gaps, UNIT, none, linear=True)
        used = np.asarray(rows.any(axis=1, keepdims=True), dtype=float)
        wild, step = find_outliers(problem, used, 0 * at, False)
        flags = np.split(wild, np.cumsum([len(each.gap) for each in readings])[:-1])
        good = [each for each, flag in zip(readings, flags, strict=True) if not flag.any()]
        fresh = _restart(known, good, at + step)
        (level, dof), old = fresh.level(), known.level()[0]
        return None if not dof or 1 / 3 < level / old < 2 else fresh


def _restart(known: Information, readings: list[Held], at: Floats) -> Information:
    """From the prior and `readings`, which fit `at`. A prior that they refute is widened."""
    distance = float(np.linalg.norm(known.prior @ (at - known.origin)))
    refuted = distance**2 > gate(max(len(known.prior), 1))
    fresh = Information(known.origin, known.prior / (distance if refuted else 1.0))
    fresh.estimated = known.estimated
    return gauss_newton(fresh, readings, at, step_scale(known, at))
