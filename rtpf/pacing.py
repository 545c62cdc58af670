"""Fitting chunks into the time that is left before a deadline."""

from collections.abc import Callable

GRANULE = 64  # chunk sizes that the filter chooses are multiples of this
_SMALLEST = 32
KEPT_SHARE, KEPT_SECONDS = 0.12, 60e-6  # left over for summarising, publishing and bad luck


class Pacer:
    """Predicts a chunk's cost from the one before.

    A chunk is given half of the time left, so it may take twice as long as predicted. Costs are
    per particle and stage (a leg or a reading), and carry over from step to step.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._cost = 0.0
        self._end = self._began = 0.0
        self._work = 0

    def begin(self, arrived: float, deadline: float) -> None:
        self._end = arrived + deadline * (1 - KEPT_SHARE) - KEPT_SECONDS

    def fit(self, size: int, stages: int, first: bool) -> int:
        """How many of `size` particles to draw now. Zero ends the step; the first is never zero."""
        self._began = self.clock()
        left = self._end - self._began
        if left <= 0:
            room = 0.0
        elif self._cost:
            room = left / (2 * self._cost * stages)
        else:
            room = GRANULE if first else size
        if room < size:
            size = int(room) // GRANULE * GRANULE or (min(size, _SMALLEST) if first else 0)
            if not size and room >= _SMALLEST:
                size = _SMALLEST
        self._work = size * stages
        return size

    def done(self) -> None:
        """The chunk from `fit` has been drawn."""
        self._cost = (self.clock() - self._began) / self._work
