"""KLD sampling that allows for the weights, and so speaks of the posterior."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf.rules.base import unseen
from rtpf.rules.effective_size import TRUSTED, size_for
from rtpf.rules.kld import KLD

if TYPE_CHECKING:
    from rtpf.update import Update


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

    def needed(self, update: Update) -> float:
        if self.cheap:
            return size_for(update, max(self._size(self._cells_with_weight(update)), TRUSTED))
        size = super().needed(update)
        if not update.ess:
            return math.inf
        summary = update.cloud.summary().tolist()
        losses = [
            update.n * summary[1][row] ** 2 / variance
            for row in map(int, self._grid[:, 0].tolist())
            if (variance := summary[2 + row][row]) > 0
        ]
        return max(size * max(losses, default=0.0), size_for(update, TRUSTED))

    def _cells_with_weight(self, update: Update) -> int:
        if not update.checked:
            self._masses = _CellMasses(self._grid)
        cloud, new = update.cloud, unseen(update)
        self._masses.add(cloud.particles[:, new], cloud.log_weights[new])
        masses = self._masses.masses
        # A cell counts if it holds half of an effective particle.
        return int(np.count_nonzero(masses * update.ess >= 0.5 * masses.sum()))


class _CellMasses:
    """The weight in each occupied cell, relative to the heaviest particle's."""

    def __init__(self, grid: Floats) -> None:
        self._rows, self._density = grid[:, 0].astype(int), grid[:, 1:2]
        self._angles = grid[:, 2] != 0
        self._keys, self._peak = np.empty(0, dtype=np.int64), -math.inf
        self.masses: Floats = np.empty(0)

    def add(self, particles: Floats, log_weights: Floats) -> None:
        peak = float(log_weights.max(initial=self._peak))
        kept = np.flatnonzero(log_weights > peak - 20)
        if not kept.size:
            return
        states = wrapped(particles[self._rows[:, None], kept], self._angles)
        keys = np.zeros(kept.size, dtype=np.int64)
        for cells in np.floor(states * self._density).clip(-1e18, 1e18).astype(np.int64):
            keys = keys * 0x5851F42D4C957F2D + cells  # overflows, which makes it a hash
        self._keys, places = np.unique(np.append(self._keys, keys), return_inverse=True)
        old, new = self.masses * math.exp(self._peak - peak), np.exp(log_weights[kept] - peak)
        self.masses = np.asarray(np.bincount(places, np.append(old, new)), dtype=float)
        self._peak = peak
