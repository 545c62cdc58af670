"""Fixes in the local frame, and the origin of that frame."""

import math
from collections.abc import Sequence

from rtpf.errors import Refused
from rtpf_nodes import topics
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.sources.entries import POSITION
from rtpf_nodes.wire import Fields, Message


class Places:
    """All vehicles share one `origin` (rad), which is the first fix unless one is given."""

    def __init__(self, origin: tuple[float, float] | None) -> None:
        self.origin = origin
        self._frame: LocalFrame | None = None
        self._told: set[str] = set()

    def localise(self, fields: Fields, names: Sequence[str]) -> bool:
        """Put north and east (m), under `names`, in the place of latitude and longitude.

        Returns False for the zeros that a receiver sends when it has no fix.
        """
        if names == POSITION or not ("latitude" in fields or "longitude" in fields):
            return True
        latitude, longitude = fields.pop("latitude", None), fields.pop("longitude", None)
        if latitude is None or longitude is None or latitude == longitude == 0:
            return False
        if abs(latitude) > math.pi / 2 or abs(longitude) > math.tau:
            where = f"{math.degrees(latitude):.6g}, {math.degrees(longitude):.6g} degrees"
            raise Refused("out_of_range", f"{where} is not on Earth; check the unit")
        if self._frame is None:
            self.origin = self.origin or (latitude, math.remainder(longitude, math.tau))
            self._frame = LocalFrame(*self.origin)
        fields[names[0]], fields[names[1]] = map(float, self._frame.local(latitude, longitude))
        return True

    def announce(self, vehicle: str, t: float) -> list[Message]:
        """The origin, if it is known and this vehicle has not been told."""
        if self.origin is None or vehicle in self._told:
            return []
        self._told.add(vehicle)
        fields = {"t": t} | dict(zip(POSITION, self.origin, strict=True))
        return [(topics.of(vehicle, "origin"), fields)]
