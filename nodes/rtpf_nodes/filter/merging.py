"""What becomes of messages that have waited too long."""

import itertools
from collections import Counter
from collections.abc import Callable

from rtpf import Model
from rtpf.fields import LARGEST
from rtpf.motion import Input
from rtpf_nodes import topics
from rtpf_nodes.inbox import Waiting

_LONGEST_STEP = 1.0  # s between inputs that are merged; more may be a jump in time


def thin(
    model: Model, overdue: list[Waiting], is_newest: Callable[[Waiting], bool], counts: Counter[str]
) -> list[Waiting]:
    """Readings and calibrations give way to newer ones, and inputs between the rest are merged."""
    kept: list[Waiting] = []
    runs: dict[tuple[str, ...], list[Waiting]] = {}

    def flush() -> None:
        merged = []
        for (topic, *channels), run in runs.items():
            merged += (few := _merged(model.inputs[topics.parse(topic).name], channels, run))
            counts["merged"] += len(run) - len(few)
        kept.extend(sorted(merged, key=_stamp))
        runs.clear()

    for message in overdue:
        _, kind, name, _ = topics.parse(message.topic)
        if kind == "input" and (channels := _channels(model.inputs[name], message)):
            run = runs.get(key := (message.topic, *channels))
            if run and abs(_stamp(message) - _stamp(run[-1])) > _LONGEST_STEP:
                flush()
            runs.setdefault(key, []).append(message)
        elif kind in ("input", "command", "origin") or is_newest(message):
            flush()
            kept.append(message)
        elif kind == "meas":
            counts["shed"] += 1
    flush()
    return kept


def _stamp(message: Waiting) -> float:
    return float(message.fields["t"])


def _channels(source: Input, message: Waiting) -> list[str]:
    """Those that it has, or none if it is not fit: the filter will then say why."""
    channels = [name for name in source.channels if message.fields.get(name) is not None]
    values = [message.fields.get(name) for name in ("t", *channels)]
    fit = all(type(value) in (int, float) and abs(value) <= LARGEST for value in values)  # type: ignore[arg-type]
    return channels if fit else []


def _merged(source: Input, channels: list[str], run: list[Waiting]) -> list[Waiting]:
    """Increments are summed. Held values become their mean over time, and then the last.

    `merged` tells the filter that those before were not lost.
    """
    run = sorted(run, key=_stamp)
    first, last = run[0], run[-1]
    if len(run) == 1:
        return run
    last = last._replace(fields=last.fields | {"merged": len(run) - 1})
    if source.increments:
        sums = {name: sum(each.fields[name] for each in run) for name in channels}
        return [last._replace(fields=last.fields | sums)]
    if not (span := _stamp(last) - _stamp(first)):
        return [last]
    spans = [(a, _stamp(b) - _stamp(a)) for a, b in itertools.pairwise(run)]
    means = {name: sum(each.fields[name] * dt for each, dt in spans) / span for name in channels}
    return [first._replace(fields=first.fields | means), last]
