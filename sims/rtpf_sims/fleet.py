"""Several simulated vehicles in one stream."""

import heapq
import math
from collections.abc import Iterator, Mapping

from rtpf_sims.simulation import Message, Simulation


def fleet_messages(
    vehicles: Mapping[str, Simulation], period: float, duration: float = math.inf
) -> Iterator[Message]:
    """Their messages in time order, each vehicle's under its name.

    Their starts are spread evenly over `period` (s), so that they do not all send at once.
    """
    streams = [
        _named(name, simulation.messages(duration, period * index / len(vehicles)))
        for index, (name, simulation) in enumerate(vehicles.items())
    ]
    return heapq.merge(*streams, key=lambda message: message[1]["t"])


def _named(vehicle: str, messages: Iterator[Message]) -> Iterator[Message]:
    return ((f"{vehicle}/{topic}", fields) for topic, fields in messages)
