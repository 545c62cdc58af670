"""Generated hills, and a flight above them, for the `terrain` rig."""

import math
from collections.abc import Mapping

import numpy as np

from rtpf import Grid

_CELLS, _SPACING = 512, 50.0
_SPEED, _RADIUS, _ALTITUDE = 70.0, 4000.0, 1200.0


def hills(seed: int = 0) -> Grid:
    """25 km of fractal terrain around the origin, 600 m high with a deviation of 120 m."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_CELLS, _SPACING)] * 2))
    white = np.random.default_rng(seed).standard_normal((_CELLS, _CELLS))
    heights = np.fft.ifft2(np.fft.fft2(white) / (frequency**2 + 4000.0**-2)).real
    heights = 600 + 120 * (heights - heights.mean()) / heights.std()
    corner = -_SPACING * (_CELLS - 1) / 2
    return Grid(heights, origin=(corner, corner), spacing=(_SPACING, _SPACING))


def flat() -> Grid:
    return Grid(np.full((2, 2), 600.0), (0, 0), (1, 1))


def flight(t: float, truth: Mapping[str, float]) -> dict[str, float]:
    """A wide circle with slow climbs and descents, as the aircraft's own instruments have it."""
    angle = _SPEED * t / _RADIUS
    return {
        "north": _RADIUS * math.cos(angle),
        "east": _RADIUS * math.sin(angle),
        "altitude": _ALTITUDE + 80 * math.sin(t / 15),
        "roll": math.atan(_SPEED**2 / _RADIUS / 9.81),
        "pitch": math.atan(80 / 15 * math.cos(t / 15) / _SPEED),
        "yaw": math.remainder(angle + math.pi / 2, math.tau),
    }
