"""The ready-made `terrain` model, above the ground that its rig names."""

from typing import Any

import numpy as np

from rtpf.coverage import Coverage
from rtpf.models.terrain import Terrain
from rtpf_launch.finding import blame
from rtpf_launch.rig import Rig
from rtpf_sims import terrain as generated


def model(
    rig: Rig,
    /,
    grid: str | list[str] = "hills",
    grid_unit: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Terrain:
    """`grid` is "hills", "flat" or elevation files. The other `options` are those of `Terrain`."""
    origin, start, stated = rig.origin.radians if rig.origin else None, None, None
    if rig.source and rig.source.format == "jsbsim":
        from rtpf_nodes.sources.jsbsim_plan import checked

        with blame(rig.place("source")):
            table = checked(rig.source.model_extra or {}).start
        start, stated = table.place(), None if table.latitude is None else table.place()
    if grid == "flat":
        return Terrain(generated.flat(), None, origin or start, **options)
    if grid == "hills":
        ground = generated.hills(seed)
        none = np.zeros(ground.values.shape, bool)
        coverage = Coverage(none, none, ground.origin, ground.spacing)
        return Terrain(ground, coverage, origin or start, **options)

    from rtpf_nodes.elevation.ground import read_ground

    ground, coverage, frame = read_ground(grid, origin, grid_unit, stated, rig.path.parent)
    return Terrain(ground, coverage, (frame.latitude, frame.longitude), **options)
