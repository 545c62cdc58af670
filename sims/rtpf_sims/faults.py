"""Outages, biases, delays, loss and duplication, put into a stream on schedule."""

import heapq
import itertools
import logging
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from rtpf_sims.fault_syntax import Fault, parse
from rtpf_sims.schedule import Cue, plain


class Injector:
    """`counts` has the messages struck so far, as `injected_<kind>`. A wrong fault is a ValueError.

    Each fault has its own random numbers, so adding one to the list changes no other's draws.
    """

    def __init__(self, faults: Iterable[str], seed: int = 0) -> None:
        self.faults = [parse(text) for text in faults]
        self.counts: Counter[str] = Counter()
        self._random = [random.Random(f"{seed} {index}") for index in range(len(self.faults))]
        self._matched: set[tuple[int, str]] = set()
        self._next: Counter[str] = Counter()
        self._silenced: Counter[str] = Counter()
        self._aimed = lru_cache(1 << 16)(self._aimed_at)

    def check(self, channels: Mapping[str, Collection[str]]) -> None:
        """Raise a ValueError if a fault fits none of these topics and their channels."""
        for fault in self.faults:
            aimed = [known for topic, known in channels.items() if fault.aims_at(topic)]
            if not aimed:
                raise ValueError(f"{fault.text!r} matches none of {list(channels)[:8]}")
            if missing := set(fault.biases).difference(*aimed):
                raise ValueError(f"{fault.text!r}: {min(missing)!r} is not in {list(aimed[0])}")

    def apply(self, cues: Iterable[Cue]) -> Iterator[Cue]:
        """Every message leaves with a `seq`: its own, or else its place in its topic."""
        delayed: list[tuple[float, int, Cue]] = []
        order, sent = itertools.count(), 0.0
        for cue in cues:
            while delayed and delayed[0][0] <= cue.elapsed:
                late = heapq.heappop(delayed)[2]
                yield late._replace(due=(sent := max(sent, min(late.due, cue.due))))
            for delay, fields in self.strike(cue.topic, cue.fields):
                number, topic, _, now, elapsed, due = cue
                struck = Cue(number, topic, fields, now + delay, elapsed + delay, due + delay)
                if delay:
                    heapq.heappush(delayed, (struck.elapsed, next(order), struck))
                else:
                    sent = due
                    yield struck
        yield from (late for _, _, late in sorted(delayed))
        self._warn_of_unmatched()

    def _aimed_at(self, topic: str) -> list[tuple[int, Fault]]:
        return [(index, fault) for index, fault in enumerate(self.faults) if fault.aims_at(topic)]

    def strike(self, topic: str, fields: dict[str, Any]) -> list[tuple[float, dict[str, Any]]]:
        """What becomes of a message: each copy's delay (s) and fields."""
        aimed = self._aimed(topic)
        hits = self._hits(aimed, plain(fields.get("t"))) if aimed else []
        kinds = [fault.kind for _, fault in hits]
        if "outage" in kinds:
            self.counts["injected_outage"] += 1
            self._silenced[topic] += 1
            return []
        fields = fields | {"seq": self._seq(topic, fields.get("seq"))}
        if "loss" in kinds:
            self.counts["injected_loss"] += 1
            return []
        delay = 0.0
        for index, fault in hits:
            if fault.delay:
                delay += self._random[index].uniform(*fault.delay)
            if fault.kind != "bias" or self._bias(index, fault, fields):
                self.counts[f"injected_{fault.kind}"] += 1
        return [(delay, fields)] + [(delay, dict(fields)) for kind in kinds if kind == "duplicate"]

    def _hits(self, aimed: list[tuple[int, Fault]], t: float | None) -> list[tuple[int, Fault]]:
        due = [each for each in aimed if t is not None and each[1].begin <= t < each[1].end]
        self._matched.update((index, "") for index, _ in due)
        return [(index, f) for index, f in due if self._random[index].random() < f.share]

    def _seq(self, topic: str, own: Any) -> Any:
        """A sensor that is out numbers nothing, so a recorded numbering closes up after it."""
        self._next[topic] += 1
        if own is None:
            return self._next[topic] - 1
        if type(own) is not int:
            return own
        if own < self._silenced[topic]:  # the numbering has begun again
            self._silenced[topic] = 0
        return own - self._silenced[topic]

    def _bias(self, index: int, fault: Fault, fields: dict[str, Any]) -> bool:
        found = [name for name in fault.biases if plain(fields.get(name)) is not None]
        for name in found:
            fields[name] += fault.biases[name]
            self._matched.add((index, name))
        return bool(found)

    def _warn_of_unmatched(self) -> None:
        for index, fault in enumerate(self.faults):
            if missed := [
                name for name in ("", *fault.biases) if (index, name) not in self._matched
            ]:
                lacking = f" with a number in {missed[0]!r}" if missed[0] else ""
                logging.getLogger("inject").warning(
                    "WARNING: %r matched no message%s", fault.text, lacking
                )
