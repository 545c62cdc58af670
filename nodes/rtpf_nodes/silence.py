"""Knowing when a stream has fallen silent."""

_LEAST, _GAPS = 1.0, 3  # a silence is long after so many seconds, and of the longest recent gaps


class Silence:
    """`heard` (s) is when the latest message came. A pause is forgotten after a few messages."""

    def __init__(self, heard: float) -> None:
        self.heard, self.gap = heard, 0.0

    def hear(self, arrived: float) -> None:
        gap, self.heard = arrived - self.heard, arrived
        self.gap = max(0.8 * self.gap, min(gap, self._limit()))

    def is_long(self, now: float) -> bool:
        return now - self.heard > self._limit()

    def _limit(self) -> float:
        return max(_LEAST, _GAPS * self.gap)
