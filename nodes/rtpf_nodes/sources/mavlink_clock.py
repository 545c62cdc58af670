"""One clock for an autopilot's records: seconds since it booted, from their own stamps alone.

Some records have no stamp, and some a stale one, such as a receiver's that has lost its fix. So a
stamp far from the clock moves it only when the next ones agree, and is held until they do.
"""

from collections import deque

from rtpf_nodes.sources.records import Record
from rtpf_nodes.tally import Tally

NEAR = 3.0  # s; a longer step is a gap
_SLACK = 0.5  # s; a stamp that is less behind the clock is brought up to it
_WITNESSES = 3
_PATIENCE = 100  # far stamps in a row, after which any kind may be a witness
_MOST_HELD = 2000
_MOST_SAID = 10  # gaps, and as many resets


class BootClock:
    """`now` (s) is the latest stamp, or None before the first. `who` is named in warnings."""

    def __init__(self, tally: Tally, who: str) -> None:
        self._tally, self._who = tally, who
        self.now: float | None = None
        self._held = deque[tuple[Record, float | None]]()
        self._far: list[float] = []  # the stamps of those that are held
        self._strangers: set[str] = set()  # kinds whose stamps the others have contradicted
        self._agreed = self._ignored = 0

    def place(self, record: Record, stamp: float | None) -> list[Record]:
        """The records whose time is now settled, in the order in which they came.

        Without a `stamp`, a record keeps its own `t` if that is near the clock.
        """
        if stamp is not None and (self.now is None or abs(stamp - self.now) <= NEAR):
            self.now, settled = stamp if self.now is None else self.now, []
            if self._held:
                self._strangers.update(each.name for each, far in self._held if far is not None)
                settled = self._overruled()
            self._strangers.discard(record.name)
            self.now, self._agreed, self._ignored = max(self.now, stamp), self._agreed + 1, 0
            return [*settled, self._stamped(record, stamp)]
        if stamp is not None:
            self._ignored += 1
            if record.name not in self._strangers or self._ignored > _PATIENCE:
                return self._witness(record, stamp)
        if self.now is not None and not self._held:
            near = record.t is not None and abs(record.t - self.now) <= NEAR / 3
            return [self._stamped(record, record.t if near else None)]
        self._held.append((record, None))
        if len(self._held) <= _MOST_HELD:
            return []
        if self.now is not None:
            return self._overruled()
        self._held.popleft()
        self._tally.counts["untimed"] += 1
        return []

    def finish(self) -> list[Record]:
        """Nothing is left to contradict what is held."""
        return self._jump() if len(self._far) > 1 else self._overruled()

    def _witness(self, record: Record, stamp: float) -> list[Record]:
        assert self.now is not None
        far, settled = self._far, []
        if far and not (stamp > far[-1] - NEAR and (stamp > self.now) == (far[0] > self.now)):
            settled = self._overruled()
        self._held.append((record, stamp))
        self._far.append(stamp)
        if len(self._far) < _WITNESSES:
            return settled
        kinds = {each.name for each, its in self._held if its is not None}
        frozen = min(self._far) == max(self._far) and len(kinds) < _WITNESSES
        if frozen and len(self._far) < 2 * _WITNESSES:
            return settled
        return settled + (self._overruled() if frozen else self._jump())

    def _stamped(self, record: Record, stamp: float | None) -> Record:
        """A fix is sent a little after its stamp, and would make the filter go back every time."""
        assert self.now is not None
        punctual = stamp is None or 0 < self.now - stamp < _SLACK
        return record._replace(t=self.now if punctual else stamp)

    def _overruled(self) -> list[Record]:
        held, self._held, self._far = self._held, deque(), []
        return [record._replace(t=self.now) for record, _ in held]

    def _jump(self) -> list[Record]:
        assert self.now is not None
        before, settled = self.now, []
        first = self.now = self._far[0]
        if self._agreed >= _WITNESSES:  # or else it was the first stamp that was wrong
            self._announce(before, first)
        for record, stamp in self._held:
            self.now = max(self.now, stamp or 0.0)
            settled.append(self._stamped(record, stamp))
        self._held, self._far = deque(), []
        self._strangers.clear()
        return settled

    def _announce(self, before: float, after: float) -> None:
        if after < before:
            self._say("clock_resets", f"went back from {before:.1f} to {after:.1f} s: a reboot")
            if after > NEAR:
                self._say("gaps", f"has a gap of at least {after:.1f} s, since the reboot")
        else:
            self._say("gaps", f"has a gap of {after - before:.1f} s, from {before:.1f} s")

    def _say(self, counter: str, text: str) -> None:
        self._tally.counts[counter] += 1
        if self._tally.counts[counter] <= _MOST_SAID:
            self._tally.warn(f"the clock of {self._who} {text} (counted in {counter})")
