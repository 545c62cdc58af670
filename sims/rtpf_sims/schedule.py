"""When the messages of a log are due, whatever its stamps do."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from rtpf.fields import LARGEST

Entry: TypeAlias = tuple[int, str, dict[str, Any], float | None]
"""Line number, topic, fields and, in a recording, the time (s) of arrival."""

_JUMP = 1.0  # s; a larger step in either direction needs witnesses
_WITNESSES = 4
_PAUSE = 600.0  # s; a longer one is left out, unless the log has had one like it
_LONGEST_PAUSE = 86_400.0  # s
_MOST_TOPICS = 100_000


class Cue(NamedTuple):
    """A message in its place in a stream. Times are in seconds.

    `now` is the stream's source time, which follows neither late nor wild stamps. `elapsed` is the
    source time that has gone by, and never falls. `due` is when to send it in real time.
    """

    number: int
    topic: str
    fields: dict[str, Any]
    now: float
    elapsed: float
    due: float


def plain(value: Any) -> float | None:
    """The value, if it is a number fit for arithmetic."""
    return value if isinstance(value, int | float) and abs(value) < LARGEST else None


def in_order(messages: Iterable[tuple[str, dict[str, Any]]]) -> Iterator[Cue]:
    """The cues of a stream whose stamps can be trusted."""
    for number, (topic, fields) in enumerate(messages, 1):
        yield Cue(number, topic, fields, t := fields["t"], t, t)


def scheduled(entries: Iterable[Entry]) -> Iterator[Cue]:
    """The cues of a log: by the times of arrival if it has them, else by the stamps."""
    clock, elapsed, due, before = _Clock(), 0.0, 0.0, None
    for (number, topic, fields, received), following in _looking_ahead(entries):
        elapsed += (step := clock.advance(topic, plain(fields.get("t")), following))
        if received is not None and before is not None:
            step = min(max(received - before, 0.0), _PAUSE)
        due, before = due + step, received
        yield Cue(number, topic, fields, clock.now, elapsed, due)


class _Clock:
    """Follows the stamps that the next few messages agree with. Each topic has its own base."""

    def __init__(self) -> None:
        self.now, self._longest = 0.0, 0.0
        self._bases: dict[str, float] = {}

    def advance(self, topic: str, t: float | None, following: Sequence[Entry]) -> float:
        """Returns the time that goes by before this message."""
        if t is None:
            return 0.0
        if not self._bases:
            self.now = t
        base = self._bases.get(topic)
        step = t - (base or 0.0) - self.now
        doubted = abs(step) > _JUMP and not self._witnessed(step, following, base is not None)
        if base is None and len(self._bases) < _MOST_TOPICS:
            self._bases[topic] = step if doubted else 0.0
        if doubted or -_JUMP <= step <= 0:
            return 0.0
        self.now = t - (base or 0.0)
        usual = min(max(_PAUSE, 10 * self._longest), _LONGEST_PAUSE)
        if step < _LONGEST_PAUSE:
            self._longest = max(self._longest, step)
        return step if 0 < step <= usual else 0.0

    def _witnessed(self, step: float, following: Sequence[Entry], known: bool) -> bool:
        steps = [
            t - self._bases[topic] - self.now
            for _, topic, fields, _ in following
            if topic in self._bases and (t := plain(fields.get("t"))) is not None
        ]
        if not steps:
            return known and step < max(10 * _JUMP, 10 * self._longest)
        agreeing = sum(each > step / 2 if step > 0 else each < 0 for each in steps)
        return 2 * agreeing > len(steps)


def _looking_ahead(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Sequence[Entry]]]:
    """An error in reading comes after all the entries before it."""
    window: deque[Entry] = deque()
    failure = None
    try:
        for entry in entries:
            window.append(entry)
            if len(window) > _WITNESSES:
                yield window.popleft(), window
    except Exception as error:
        failure = error
    while window:
        yield window.popleft(), window
    if failure:
        raise failure
