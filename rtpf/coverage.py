"""Where a grid's values are real."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_GUESSED = 0.25  # the share of a region that may be guessed


class Coverage:
    """Marks a `Grid`'s points that are `void`, and those only `guessed` from their neighbours."""

    def __init__(
        self,
        void: ArrayLike,
        guessed: ArrayLike,
        origin: Sequence[float],
        spacing: Sequence[float],
    ) -> None:
        self._void, self._guessed = np.array(void, bool), np.array(guessed, bool)
        self._axes = list(zip(origin, spacing, self._void.shape, strict=True))

    def holds(self, middle: Sequence[float], reach: Sequence[float]) -> bool:
        """Whether the box `middle` ± `reach` is on the grid, with no void and few guesses."""
        box = []
        for (origin, spacing, size), at, far in zip(self._axes, middle, reach, strict=True):
            place, span = (at - origin) / spacing, abs(far / spacing)
            if not span <= place <= size - 1 - span:
                return False
            box.append(slice(int(place - span), int(place + span) + 2))
        guessed = self._guessed[box[0], box[1]]
        count = int(np.count_nonzero(guessed))
        return count <= _GUESSED * guessed.size and not self._void[box[0], box[1]].any()
