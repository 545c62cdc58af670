"""The filter's whole state, as a value that is replaced and never changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from rtpf.cloud import Cloud
from rtpf.legs import Legs
from rtpf.parameters import Parameters
from rtpf.regularisation import Wear
from rtpf.timeline import Timeline

Numbers: TypeAlias = tuple[float, ...]


class Suspicion(NamedTuple):
    """What speaks against one sensor's readings, or against the track; see `watch.py`.

    `score` sums the misfit beyond `slack`. `recent` has, for each of the last readings, its time,
    then the channels' residuals, their deviations and its context. `verdict` is the health that
    they imply, and `doubt` what a lost track adds to each state's variance. `barred` channels are
    left out, as other sensors contradict them. For `urged` seconds, the sensor's `align` has asked
    for a restart, or its `patience` has put one off.
    """

    score: float = 0.0
    slack: float = 0.0
    recent: tuple[Numbers, ...] = ()
    verdict: int = 0
    doubt: Numbers = ()
    barred: tuple[int, ...] = ()
    urged: float = 0.0


class Search(NamedTuple):
    """The restarts tried since the track last held, and counts of readings to come: those whose
    prediction may be far wider than their noise, those after unseen motion, and those until the
    track has held."""

    attempts: int = 0
    careful: int = 0
    wary: int = 0
    calm: int = 0


class Rhythm(NamedTuple):
    """An input's last time and `seq` (or -1), and the time until which its silence is allowed for.

    Over the messages `heard`: their `usual` and `longest` gaps (s), and their channels' moments.
    """

    t: float
    covered: float
    seq: int
    heard: int
    usual: float
    longest: float
    means: Numbers
    variances: Numbers


NO_SEARCH = Search()


@dataclass(slots=True)
class Belief:
    """`cloud` is the latest weighted one (None: the prior), and `legs` lead from it to now.

    `streaks` counts, for each sensor whose last reading was rejected, the rejections in a row.
    `serial` counts the changes so far, and keys the random numbers of the next. `heard` has for
    each sensor its last reading's time, its usual gap and, if the model has other sensors, that
    reading's context and values.
    """

    timeline: Timeline
    cloud: Cloud | None
    legs: Legs
    parameters: Parameters
    streaks: Mapping[str, int]
    wear: Wear
    serial: int
    resets: int = 0
    heard: Mapping[str, Numbers] = field(default_factory=dict)
    suspicions: Mapping[str, Suspicion] = field(default_factory=dict)
    search: Search = NO_SEARCH
    rhythms: Mapping[str, Rhythm] = field(default_factory=dict)
