"""The `scene` message: what a page must know of a rig in order to draw it."""

import math

import numpy as np

from rtpf import Grid, Model, Sensor, StudentT
from rtpf_launch import finding
from rtpf_launch.rig import Rig
from rtpf_nodes.filter.position import Position
from rtpf_nodes.wire import Fields

_MOST_CELLS = 512  # along each side of the ground's picture
_USUAL_TRACKS = (["north", "east"], ["x", "y"])


def scene_of(rig: Rig, model: Model, deadline: float | None, position: Position | None) -> Fields:
    table, states = rig.view, model.estimated
    if table.track and not set(table.track) <= set(states):
        raise rig.error("view.track", f"should be two of the states {list(states)}")
    if table.landmarks and not any(
        set(table.landmarks) <= set(s.context) for s in model.sensors.values()
    ):
        raise rig.error("view.landmarks", f"no sensor has {table.landmarks} in its context")
    ground = getattr(model, "ground", None)
    if table.ground:
        ground = finding.find(table.ground, rig.path.parent, rig.place("view.ground"))
        if not isinstance(ground, Grid):
            raise rig.error("view.ground", f"{table.ground} is not a Grid")

    if position and not table.track:
        track = [
            {"name": name, "state": a.state, "sign": a.sign} for name, a in position.axes.items()
        ]
    else:
        usual = (pair for pair in _USUAL_TRACKS if set(pair) <= set(states))
        track = [{"name": n, "state": n} for n in table.track or next(usual, states[:2])]
    return {
        "rig": rig.path.name,
        "units": model.units,
        "angles": model.wrapping,
        "orientations": [each.name for each in model.orientations],
        "channels": {name: each.channels for name, each in model.sensors.items()},
        "heavy_tailed": [name for name, each in model.sensors.items() if _lacks_variance(each)],
        "deadline": deadline,
        "track": track,
        "ground": _picture(ground) if isinstance(ground, Grid) else None,
    }


def _lacks_variance(sensor: object) -> bool:
    parts = sensor.noise.parts if isinstance(sensor, Sensor) else ()
    return any(isinstance(each, StudentT) and each.dof <= 2 for each in parts)


def _picture(ground: Grid) -> Fields | None:
    down, across = strides = [math.ceil(size / _MOST_CELLS) for size in ground.values.shape]
    heights = ground.values[::down, ::across]
    if not (span := np.ptp(heights)):
        return None
    return {
        "origin": ground.origin,
        "spacing": np.multiply(strides, ground.spacing).tolist(),
        "shape": heights.shape,
        "shades": np.rint((heights - heights.min()) * (255 / span)).astype(np.uint8).tobytes(),
    }
