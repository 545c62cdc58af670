"""Generated hills, and a flight above them, for the `terrain` rig."""

import math
from collections.abc import Mapping

import numpy as np

from rtpf import Grid, Model
from rtpf.models import terrain

_CELLS, _SPACING = 512, 50.0
_SPEED, _RADIUS, _ALTITUDE = 70.0, 4000.0, 1200.0
_METRES_A_DEGREE = 111_195.0


def hills(seed: int = 0) -> Grid:
    """25 km of fractal terrain around the origin, 600 m high with a deviation of 120 m."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_CELLS, _SPACING)] * 2))
    white = np.random.default_rng(seed).standard_normal((_CELLS, _CELLS))
    heights = np.fft.ifft2(np.fft.fft2(white) / (frequency**2 + 4000.0**-2)).real
    heights = 600 + 120 * (heights - heights.mean()) / heights.std()
    corner = -_SPACING * (_CELLS - 1) / 2
    return Grid(heights, origin=(corner, corner), spacing=(_SPACING, _SPACING))


def survey(path: str) -> Grid:
    """An .npz file's `elevation` (m; row 0 is north), with its middle at the origin.

    Cells are `dx` by `dy` degrees, between the latitudes `ymin` and `ymax`.
    """
    try:
        with np.load(path) as file:
            heights, latitude = file["elevation"], math.radians((file["ymin"] + file["ymax"]) / 2)
            north = -_METRES_A_DEGREE * float(file["dy"])
            east = _METRES_A_DEGREE * float(file["dx"]) * math.cos(latitude)
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not an .npz of elevation, dx, dy, ymin and ymax") from None
    rows, columns = heights.shape
    return Grid(heights, (-north * (rows - 1) / 2, -east * (columns - 1) / 2), (north, east))


def model(grid: str = "hills", seed: int = 0) -> Model:
    """`grid` is "hills", "flat", or a file for `survey`."""
    if grid == "flat":
        return terrain.over(Grid(np.full((2, 2), 600.0), (0, 0), (1, 1)))
    return terrain.over(hills(seed) if grid == "hills" else survey(grid))


def flight(t: float, truth: Mapping[str, float]) -> dict[str, float]:
    """A wide circle with slow climbs and descents, as the aircraft's own instruments have it."""
    angle = _SPEED * t / _RADIUS
    return {
        "north": _RADIUS * math.cos(angle),
        "east": _RADIUS * math.sin(angle),
        "altitude": _ALTITUDE + 80 * math.sin(t / 15),
    }
