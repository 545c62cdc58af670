"""Fitting chunks into the time that is left before a deadline."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

GRANULE = 64  # chunk sizes that the filter chooses are multiples of this
_SMALLEST = 32
KEPT_SHARE, KEPT_SECONDS = 0.12, 6e-6  # left over for bad luck and publishing, and for summarising
_PROBE = 1 / 16  # of the time left, for a first chunk's particles: caches may have gone cold
_REACH = 8  # times the largest recent chunk, beyond which a cost may be that many times too low


class _Cost:
    """A chunk takes `fixed + each * work` seconds; its work is particles times stages."""

    def __init__(self) -> None:
        self.fixed = self.each = 0.0
        self._last = 0, 0.0
        self._intercepts = deque[float](maxlen=5)
        self._recent = deque[float](maxlen=16)
        self.works = deque([GRANULE], maxlen=16)

    def learn(self, work: int, seconds: float, first: bool) -> None:
        """`each` follows a jump at once. `fixed` is a median, as any chunk may be interrupted."""
        (other, its), self._last = self._last, (work, seconds)
        if seconds <= 0:
            return
        self.works.append(work)
        if not self.each:
            self.fixed = seconds * GRANULE / (work + GRANULE)
            self.each = self.fixed / GRANULE
            return
        # A step's first chunk has costs of its own, which must not pass for those of every chunk.
        if not first and other >= 2 * work:
            lines = self._intercepts
            lines.append((its * work - seconds * other) / (work - other))
            self.fixed = max(sorted(lines)[len(lines) // 2], 0.0)
        self._recent.append(seconds)
        self.fixed = min(self.fixed, 0.95 * min(self._recent))
        # A chunk that was nearly all fixed cost says little about the rest.
        seen, expected = seconds - self.fixed, self.each * work
        trust = min(max(seen, expected) / seconds, 1.0)
        self.each += trust * (seen - expected) / work


class Pacer:
    """Sizes chunks so that the last ends just before the time that is kept back.

    None is given more than half of the time to the deadline itself, so each may take twice as
    long as predicted. A stage is a leg or a reading. Each sensor's costs carry over between steps.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._costs: defaultdict[str, _Cost] = defaultdict(_Cost)
        self._cost = _Cost()
        self._aim = self._end = self._began = self._sorting = 0.0
        self._work = self._ancestors = 0
        self._first = True

    def begin(self, arrived: float, deadline: float, sensor: str = "") -> None:
        self._end = arrived + deadline - KEPT_SECONDS
        self._aim = self._end - deadline * KEPT_SHARE
        self._cost = self._costs[sensor]

    def prepared(self, ancestors: int, seconds: float) -> None:
        """Sorting and resampling so many took so much of this step's time.

        The next step will pay the same for each particle of this one, and cannot stop halfway.
        So a cloud that outgrows its ancestors is charged for that now.
        """
        sorting = seconds / ancestors
        if self._sorting and 4 * ancestors < self._ancestors:  # then much of it was a fixed cost
            sorting = min(sorting, self._sorting)
        self._ancestors, self._sorting = ancestors, sorting

    def fit(self, size: int, stages: int, drawn: int, only: bool = False) -> int:
        """How many of `size` particles to add to those `drawn`; `only` if no chunk can follow.

        Zero ends the step, so a first chunk is never empty.
        """
        self._began = now = self.clock()
        fixed, each, left = self._cost.fixed, self._cost.each * stages, self._aim - now
        if left <= 0:
            room = 0.0
        elif not each:
            room = size if drawn else GRANULE
        else:
            allowed = min(left, (self._end - now) / 2)
            if not drawn and not only:
                allowed = min(allowed, fixed + max(_PROBE * left, fixed))
            room = (allowed - fixed) / each
            if room < _REACH * size and not only:
                room = min(room, max(_REACH * max(self._cost.works) / stages, room / _REACH))
            if self._sorting and drawn + room > self._ancestors:
                # The next step may need a chunk more for as many, or its size would swing.
                paid = self._ancestors - drawn
                grown = (left - 2 * fixed + self._sorting * paid) / (each + self._sorting)
                room = min(room, max(grown, paid))
        if room < size:
            least = min(size, _SMALLEST) if room >= _SMALLEST or not drawn else 0
            size = max(math.floor(room / GRANULE) * GRANULE, least)
        self._work, self._first = size * stages, not drawn
        return size

    def done(self) -> None:
        """The chunk from `fit` has been drawn."""
        self._cost.learn(self._work, self.clock() - self._began, self._first)


class Script:
    """Stands in for a `Pacer`, with the sizes that one has chosen before."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = iter(sizes)

    def fit(self, size: int, stages: int, drawn: int, only: bool = False) -> int:
        return min(max(next(self._sizes, 0), 0 if drawn else 1), size)

    def done(self) -> None:
        pass
