"""Keeping wild readings out of a recursion, without locking it into a mistake."""

from __future__ import annotations

from collections import deque

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.information import Information
from rtpf.calibration.outliers import gate
from rtpf.calibration.window import Held, gauss_newton, step_scale


class Guard:
    """Refuses readings far from their prediction, and remembers the latest.

    Wild readings disagree with each other. If those refused agree on other parameters, which
    explain more of the latest readings than the estimate does, it is the estimate that is wrong.
    """

    def __init__(self, size: int) -> None:
        self._enough, self._fresh = size + 6, 0
        self._latest: deque[tuple[Held, bool]] = deque(maxlen=6 * self._enough)

    def admits(self, known: Information, reading: Held) -> bool:
        """`reading` has been linearised at the estimate."""
        level, dof = known.level()
        whiten = (reading.whiten if reading.noise is None else reading.noise) / level
        gap, slope = whiten @ reading.gap, whiten @ reading.slope
        reach = slope @ known.root()
        squares = gap @ np.linalg.solve(
            np.eye(len(gap)) * (1 + 1e-12 * np.sum(reach**2)) + reach @ reach.T, gap
        )
        admitted = bool(squares <= gate(len(gap), dof))
        if not admitted and len(known.prior) < known.size:
            unseen = known.factor().unobserved.T
            admitted = bool((np.abs(slope @ unseen) > 1e-6 * np.abs(slope) @ np.abs(unseen)).any())
        self._latest.append((reading, admitted))
        self._fresh += not admitted
        return admitted

    def overrule(self, known: Information) -> Information | None:
        """What to believe in place of `known`, if the latest readings have shown it wrong."""
        refused = [each for each, admitted in self._latest if not admitted][-self._enough :]
        if len(refused) < self._enough or self._fresh < self._enough // 3:
            return None
        self._fresh, level, at = 0, known.level()[0], known.mean()
        latest = [each for each, _ in self._latest]
        since = latest[latest.index(refused[0]) :]
        # With no prior, what the refused readings leave open stays at the estimate.
        scale, blank = step_scale(known, at), Information(at, np.empty((0, known.size)))

        def misfit(reading: Held) -> float:
            residual = reading.residual(at) / level
            if reading.noise is not None:
                residual = reading.noise @ (reading.observed - np.ravel(reading.function(at)))
            return float(np.nan_to_num(residual @ residual, nan=np.inf)) / gate(len(residual))

        agreed = list(refused)
        for _ in range(3):  # there may be wild ones among them too
            at = gauss_newton(blank, agreed, at, scale).mean()
            if misfit(worst := max(agreed, key=misfit)) <= 1:
                break
            agreed.remove(worst)
        else:
            # With no level given, a long run of refusals says that the noise has grown.
            if not known.estimated or sum(ok for _, ok in self._latest) > len(latest) / 4:
                return None
            return self._restart(known, latest, known.mean(), scale) if self._full else None
        at = gauss_newton(blank, agreed + [r for r in since if r not in refused], at, scale).mean()
        explained = [each for each in since if misfit(each) <= 1]
        if len(explained) < max(len(since) - len(refused) + len(agreed) - 1, self._enough - 2):
            at = gauss_newton(blank, agreed, at, scale).mean()
            explained = [each for each in since if misfit(each) <= 1]
            if len(explained) < 0.75 * len(since):
                return None
        return self._restart(known, explained, at, scale)

    @property
    def _full(self) -> bool:
        return len(self._latest) == self._latest.maxlen

    def _restart(
        self, known: Information, readings: list[Held], at: Floats, scale: Floats
    ) -> Information:
        distance = float(np.linalg.norm(known.prior @ (at - known.origin)))
        refuted = len(known.prior) > 0 and distance**2 > gate(len(known.prior))
        fresh = Information(known.origin, known.prior / (distance if refuted else 1.0))
        fresh.estimated = known.estimated
        self._latest.clear()
        return gauss_newton(fresh, readings, at, scale)
