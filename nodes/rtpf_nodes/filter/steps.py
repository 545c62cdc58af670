"""One entry through a particle filter, with the clock's decisions on record."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from rtpf import Estimate, ParticleFilter
from rtpf.update import Update
from rtpf_nodes import topics
from rtpf_nodes.filter.history import Entry

Work: TypeAlias = Generator[None, None, None]
"""It pauses between chunks of particles. Whoever asked for it must run it to its end."""


@dataclass(slots=True)
class Pace:
    """All that the clock has to say about some work, which is `strained` under overload.

    Each update has `deadline` seconds, the first from `began`. What that allows goes to `chunks`,
    unless a `script` of an earlier run's says it.
    """

    deadline: float | None
    began: float | None = None
    strained: bool = False
    script: Iterator[list[int]] | None = None
    chunks: list[list[int]] = field(default_factory=list)


class Step(NamedTuple):
    """`update` is None unless there was a reading to weigh."""

    estimate: Estimate
    update: Update | None


def fuse(pf: ParticleFilter, entry: Entry, pace: Pace, *piece: int) -> Generator[None, None, Step]:
    """Raises `Refused` or `ModelError`."""
    _, kind, name, _ = topics.parse(entry.topic)
    if kind == "input":
        return Step(pf.input(name, entry.fields, t=entry.t), None)
    if entry.off:
        return Step(pf.predict(entry.t), None)
    began, pace.began = pace.began, None
    update = pf.begin(name, entry.fields, t=entry.t, deadline=pace.deadline, arrived=began)
    if pace.deadline is not None:
        pace.chunks.append(update.chunks)
        if pace.script:
            update.repeat(next(pace.script, []))
    update.promise()
    while update.draw(*piece):
        yield
    return Step(update.finish(), update)


def complete(work: Work) -> None:
    for _ in work:
        pass
