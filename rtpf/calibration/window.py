"""A recursion's first nonlinear readings, which are solved together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.held import Held, gauss_newton, still_linear
from rtpf.calibration.information import Information


class Window:
    """All that is `known`, with the readings in it that are still `held` to be linearised again.

    It closes for good after `room` more nonlinear readings.
    """

    def __init__(self, known: Information, room: int) -> None:
        self.room = room
        self.settle(known)

    def settle(self, known: Information) -> None:
        """Go on from `known`, holding nothing."""
        self.known = self._before = known  # with the held readings, and without them
        self.held: list[Held] = []
        self._wandered = 0.0

    def forget(self, factor: float) -> None:
        self.known.forget(factor)
        if self.held:
            self._before.forget(factor)
            for each in self.held:
                each.fade(factor)

    def drift(self, steps: Floats) -> None:
        if self.held:
            # Readings can be solved together only while the parameters are about the same.
            self._wandered += float(np.sum((self.known.total[:-1, :-1] * steps) ** 2))
            if self._wandered > 0.1:
                self.settle(self.known)
            else:
                self._before.drift(steps)
        self.known.drift(steps)

    def add_linear(self, reading: Held) -> None:
        reading.add_to(self.known)
        if self.held:
            reading.add_to(self._before)

    def add_nonlinear(self, reading: Held, at: Floats, scale: Floats) -> bool:
        """`reading` has been linearised `at` the estimate. Returns False if it was left out.

        A full window stays open while it is too early to linearise, as when a sensor has stood
        still. It then holds the most telling readings.
        """
        crowded = self.room == 1 and bool(self.held) and _curved(reading, self.known)
        if crowded and not self._make_room(reading):
            return False
        known = gauss_newton(self.known, [reading], at, scale, shortcut=True)
        if self.held or crowded:
            together, mean = [*self.held, reading], known.mean()
            if self.room == 1 or crowded or not still_linear(together, mean, 10 * known.level()[0]):
                start = min(at, mean, key=lambda point: _squares(together, point))
                known = gauss_newton(self._before, together, start, scale)
        self.room = max(self.room - 1, 0)
        if self.room:
            self.known = known
            self.held.append(reading)
        else:
            self.settle(known)
        return True

    def _make_room(self, reading: Held) -> bool:
        """Let go of the least telling reading, if this one tells much more."""
        worth = _leverages([*self.held, reading], self.known)
        if worth[-1] <= 2 * worth.min() and not self.known.factor().blind_to(reading.slope).any():
            return False
        del self.held[worth[:-1].argmin()]
        self.room += 1
        return True


def _curved(reading: Held, known: Information) -> bool:
    """Whether its linearisation is off by more than its noise where the parameters may yet be."""
    axes = known.root().T
    if len(known.prior) < known.size:
        axes = np.vstack([axes, 0.3 * np.linalg.norm(reading.at) * known.factor().unobserved])
    points = reading.at + np.vstack([axes, axes.sum(axis=0) / np.sqrt(len(axes))])
    gaps = [np.linalg.norm(reading.residual(point) - reading.predicted(point)) for point in points]
    return not np.max(gaps) <= known.level()[0]


def _leverages(readings: Sequence[Held], known: Information) -> Floats:
    """How much of what is known each reading accounts for."""
    root = known.root()
    return np.array([np.sum((each.whiten @ each.slope @ root) ** 2) for each in readings])


def _squares(readings: Sequence[Held], at: Floats) -> float:
    return float(np.nan_to_num(sum(np.sum(r.residual(at) ** 2) for r in readings), nan=np.inf))
