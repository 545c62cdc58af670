"""Knowing a message that has come before."""

import math
from collections import OrderedDict
from collections.abc import Hashable

_MOST = 20_000


class Recent:
    """The keys that were added within `span` seconds of either of the last two.

    So one wild stamp makes it forget nothing, and a restart of time everything. No key has
    had a later time than `latest`.
    """

    def __init__(self, span: float) -> None:
        self._span, self.times = span, OrderedDict[Hashable, float]()
        self._last, self.latest = math.inf, -math.inf

    def add(self, key: Hashable, t: float) -> bool:
        """Returns whether it is new."""
        times, span, last = self.times, self._span, self._last
        if key in times:
            return False
        times[key] = self._last = t
        self.latest = max(self.latest, t)
        while len(times) > _MOST or (
            abs((oldest := next(iter(times.values()))) - t) > span and abs(oldest - last) > span
        ):
            times.popitem(last=False)
        return True
