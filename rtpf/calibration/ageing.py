"""How much of the time between readings counts towards forgetting and drift."""

_LONGEST = 600.0  # s; more is likelier to be a clock that was set than a wait


class Ageing:
    """A silence counts for at most a quarter of `memory` (s), or four usual intervals.

    Old readings should give way to new ones, and a silence brings none.
    """

    def __init__(self, memory: float | None) -> None:
        self._most, self._usual = memory / 4 if memory else _LONGEST, 0.0

    def counted(self, interval: float) -> float:
        counted = min(interval, max(self._most, 4 * self._usual))
        self._usual = max(0.9 * self._usual, counted)
        return counted
