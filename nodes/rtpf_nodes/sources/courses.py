"""A map's `function` for receivers that give a speed and a course."""

import math

from rtpf_nodes.sources.records import Record
from rtpf_nodes.wire import Fields


def velocity(fields: Fields, record: Record) -> Fields:
    """`speed` (m/s) and `course` (rad from north) become `velocity_north` and `velocity_east`."""
    speed, course = fields.pop("speed", None), fields.pop("course", None)
    if speed is None or course is None:
        return fields
    north, east = speed * math.cos(course), speed * math.sin(course)
    return fields | {"velocity_north": north, "velocity_east": east}
