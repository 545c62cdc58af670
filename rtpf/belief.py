"""The filter's whole state, as a value that is replaced and never changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rtpf.cloud import Cloud
from rtpf.legs import Legs
from rtpf.parameters import Parameters
from rtpf.regularisation import Wear
from rtpf.timeline import Timeline


@dataclass(slots=True)
class Belief:
    """`cloud` is the latest weighted one (None: the prior), and `legs` lead from it to now.

    `streaks` counts, for each sensor whose last reading was rejected, the rejections in a row.
    `serial` counts the changes so far, and keys the random numbers of the next.
    """

    timeline: Timeline
    cloud: Cloud | None
    legs: Legs
    parameters: Parameters
    streaks: Mapping[str, int]
    wear: Wear
    serial: int
