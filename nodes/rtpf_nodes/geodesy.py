"""Latitude and longitude to metres north and east of an origin, and back."""

import math
from typing import Any

import numpy as np


class LocalFrame:
    """The azimuthal equidistant plane of WGS 84 about an origin, which may be anywhere.

    Angles are in radians and lengths in m; each argument is a float or an array. Distance and
    bearing from the origin are exact, and other lengths 100 km away are true to 41 parts in a
    million. Heights play no part.
    """

    def __init__(self, latitude: float, longitude: float) -> None:
        from pyproj import Geod

        if not (abs(latitude) <= math.pi / 2 and abs(longitude) <= 2 * math.pi):
            raise ValueError(f"({latitude}, {longitude}) is no latitude and longitude in radians")
        self.latitude, self.longitude = float(latitude), float(longitude)
        self._earth: Any = Geod(ellps="WGS84")

    def local(self, latitude: Any, longitude: Any) -> tuple[Any, Any]:
        """North and east. They are NaN for a latitude beyond a pole."""
        maths, *places = self._with_origin(longitude, latitude)
        bearing, _, distance = self._earth.inv(*places, radians=True)
        return distance * maths.cos(bearing), distance * maths.sin(bearing)

    def geodetic(self, north: Any, east: Any) -> tuple[Any, Any]:
        """Latitude, and longitude within ±π."""
        longitude, latitude, _ = self._travel(north, east)
        return latitude, longitude

    def convergence(self, north: Any, east: Any) -> Any:
        """The true bearing of the frame's north at a place: take it from a true heading there.

        No plane keeps both lengths and north. This is about east * tan(latitude) / 6,400 km.
        """
        turn = self._travel(north, east)[2] - np.arctan2(east, north)
        return turn % math.tau - math.pi

    def _travel(self, north: Any, east: Any) -> Any:
        """Longitude, latitude and the bearing back to the origin."""
        maths, *start, north, east = self._with_origin(north, east)
        bearing, distance = maths.atan2(east, north), maths.hypot(north, east)
        return self._earth.fwd(*start, bearing, distance, radians=True)

    def _with_origin(self, first: Any, second: Any) -> tuple[Any, ...]:
        """pyproj does not broadcast, and `math` is the quicker on floats."""
        if isinstance(first, float | int) and isinstance(second, float | int):
            return math, self.longitude, self.latitude, first, second
        return np, *np.broadcast_arrays(self.longitude, self.latitude, first, second)
