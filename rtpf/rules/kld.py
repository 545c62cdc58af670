"""KLD sampling: more particles for a cloud that covers more cells."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from rtpf.cells import Cells
from rtpf.rules.base import Rule
from rtpf.rules.checks import positive, probability, state_rows

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class KLD(Rule):
    """Enough particles for the number of grid cells that they occupy (Fox 2003).

    With probability `confidence`, the binned sample is within `epsilon` nats of the binned
    prediction. `cells` gives widths by state name; the default is the states' resolutions.
    """

    _cells: Cells

    def __init__(
        self,
        cells: Mapping[str, float] | None = None,
        epsilon: float = 0.05,
        confidence: float = 0.95,
    ) -> None:
        if not isinstance(cells, Mapping | None):
            raise ValueError(f"cells must give widths by state name, not {cells!r}")
        self.cells, self.epsilon = cells, positive("epsilon", epsilon)
        self.confidence = probability("confidence", confidence)

    def bind(self, model: Model, n_max: int) -> Self:
        cells, title = self.cells or resolutions(model), type(self).__name__
        if not cells:
            raise ValueError(f"{title} needs cells, or a model whose states have a resolution")
        rows = state_rows(f"{title} cells", cells, model)
        widths = np.array([positive(f"{title} cells: {s!r}", w) for s, w in cells.items()])
        bound = copy.copy(self)
        bound._cells = Cells(rows, widths, model.angles, n_max)
        return bound

    def needed(self, update: Drawing) -> float:
        count = self._cells.count(update.cloud.particles, update.checked, update.n)
        return self._size(count) if update.ess else math.inf

    def _size(self, cells: int) -> float:
        return chi_square(max(cells - 1, 1), self.confidence) / (2 * self.epsilon)


def resolutions(model: Model) -> dict[str, float]:
    return {name: state.resolution for name, state in model.state.items() if state.resolution}


@lru_cache(maxsize=4096)
def chi_square(dof: int, share: float) -> float:
    """The value that `share` of a chi-square distribution lies below."""
    from scipy.special import chdtri

    return float(chdtri(dof, 1 - share))
