"""KLD sampling that allows for the weights, and so speaks of the posterior."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.kernels.rules import add_masses
from rtpf.rules.base import unseen
from rtpf.rules.effective_size import TRUSTED, size_for
from rtpf.rules.kld import KLD

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class CorrectedKLD(KLD):
    """KLD's size, times what importance sampling loses against direct sampling (Soto 2005).

    With probability `confidence`, the weighted histogram is within `epsilon` nats of the binned
    posterior. The `cheap` variant counts only the cells that hold weight, and asks for KLD's size
    as an effective size: far fewer particles when the reading is sharp.
    """

    least = TRUSTED
    _masses: _CellMasses

    def __init__(
        self,
        cells: Mapping[str, float] | None = None,
        epsilon: float = 0.05,
        confidence: float = 0.95,
        cheap: bool = False,
    ) -> None:
        super().__init__(cells, epsilon, confidence)
        self.cheap = cheap

    def bind(self, model: Model, n_max: int) -> Self:
        bound = super().bind(model, n_max)
        bound._masses = _CellMasses(bound._cells.grid, n_max if self.cheap else 0)
        return bound

    def needed(self, update: Drawing) -> float:
        if self.cheap:
            return size_for(update, max(self._size(self._cells_with_weight(update)), TRUSTED))
        size = super().needed(update)
        if not update.ess:
            return math.inf
        summary = update.cloud.summary().tolist()
        losses = [
            update.n * summary[1][row] ** 2 / variance
            for row in map(int, self._cells.grid[:, 0].tolist())
            if (variance := summary[2 + row][row]) > 0
        ]
        return max(size * max(losses, default=0.0), size_for(update, TRUSTED))

    def _cells_with_weight(self, update: Drawing) -> int:
        if not update.checked:
            self._masses.clear()
        self._masses.add(update.cloud, unseen(update))
        masses = self._masses.masses
        # A cell counts if it holds half of an effective particle.
        return int(np.count_nonzero(masses * update.ess >= 0.5 * masses.sum()))


class _CellMasses:
    """The weight in each occupied cell, relative to the heaviest particle's."""

    def __init__(self, grid: Floats, most: int) -> None:
        self._grid, self._slots = grid, np.zeros(2 << most.bit_length(), np.int64)
        self._marks, self._room = np.zeros((2, most), np.int64), np.zeros(most)
        self._peak, self.masses = -math.inf, self._room[:0]

    def clear(self) -> None:
        self._slots[self._marks[1, : len(self.masses)]] = 0
        self._peak, self.masses = -math.inf, self._room[:0]

    def add(self, cloud: Cloud, some: slice) -> None:
        log_weights = cloud.log_weights[some]
        peak = float(log_weights.max(initial=self._peak))
        (kept,) = (log_weights > peak - 20).nonzero()
        if not kept.size:
            return
        if peak > self._peak:
            self.masses *= math.exp(self._peak - peak)
        picked, weights = some.start + some.step * kept, np.exp(log_weights[kept] - peak)
        cells = self._grid, self._slots, self._marks, self._room, len(self.masses)
        count = add_masses(cloud.particles, picked, some.step * weights, *cells)
        self._peak, self.masses = peak, self._room[:count]
