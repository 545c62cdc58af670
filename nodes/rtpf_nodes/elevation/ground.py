"""Elevation files as one grid in a local frame, so that a model's lookup needs no geodesy."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from rtpf import Grid
from rtpf.arrays import Floats
from rtpf.coverage import Coverage
from rtpf_nodes.elevation.tiles import UNITS, Tile, open_tile
from rtpf_nodes.errors import UsageError
from rtpf_nodes.geodesy import LocalFrame

MOST = 4096  # points along a side
_FINEST = 4  # points to a file's cell: a second interpolation rounds off ridges unless it is finer
_REFINED = 2048  # points along a side, beyond which that is not worth the memory
_MESH = 16  # points between those that geodesy places exactly
_MOST_READ = 100_000_000  # cells of one file
_FURTHEST = 500e3  # m from the origin, at which the frame's lengths are wrong by 0.1%
_WHOLE = 0.999


class Ground(NamedTuple):
    """Elevation (m) by north and east (m) of `frame`. Voids are filled, and not in `coverage`."""

    heights: Grid
    coverage: Coverage
    frame: LocalFrame


def read_ground(
    files: str | Sequence[str],
    origin: tuple[float, float] | None = None,
    unit: str | None = None,
    near: tuple[float, float] | None = None,
    folder: Path = Path(),
) -> Ground:
    """`origin` is latitude and longitude (rad). By default it is the files' middle or, if they
    are too large to hold, `near`. Where files overlap, the first that has a height gives it.

    A file is looked for in `folder`, and then from the working directory.
    """
    if unit is not None and unit not in UNITS:
        raise UsageError(f"grid_unit should be one of {', '.join(UNITS)}, not {unit!r}")
    files = [files] if isinstance(files, str) else files
    if not (isinstance(files, Sequence) and files and all(isinstance(f, str) for f in files)):
        raise UsageError(f"grid should be a file or a list of files, not {files!r}")
    paths = [folder / name if (folder / name).exists() else Path(name) for name in files]
    with ExitStack() as stack:
        tiles = [stack.enter_context(open_tile(path, unit)) for path in paths]
        outline = np.hstack([_outline(tile) for tile in tiles])
        frame, cell = LocalFrame(*origin or _middle(outline)), min(map(_cell_size, tiles))
        reach = min(cell * MOST / 2, _FURTHEST)
        edge = np.array(frame.local(*outline))
        if origin is None and np.abs(edge).max() > reach:
            if near is None:
                problem = f"is over {2 * reach / 1000:.0f} km across, so only a part can be held"
                raise UsageError(f"{tiles[0].name} {problem}; give an [origin] near the flight")
            frame = LocalFrame(*near)
            edge = np.array(frame.local(*outline))
        low, high = edge.min(axis=1), edge.max(axis=1)
        if (high - low).max() > 2 * reach or np.abs(edge).max() > _FURTHEST:
            # An outline seen from within a very large file says little of its extent.
            within = any(_holds(tile, frame) for tile in tiles)
            low = np.full(2, -reach) if within else np.maximum(low, -reach)
            high = np.full(2, reach) if within else np.minimum(high, reach)
        spacing = float(np.clip((high - low).max() / _REFINED, cell / _FINEST, cell))
        if (high > low).all():
            shape = np.ceil((high - low) / spacing).astype(int) + 1
            heights, weights = _resampled(tiles, frame, low, spacing, shape)
    if not (high > low).all() or not (weights > _WHOLE).any():
        where = f"{math.degrees(frame.latitude):.4f}, {math.degrees(frame.longitude):.4f}"
        raise UsageError(f"{tiles[0].name} has no heights near the origin, {where}")
    place = (low[0], low[1]), (spacing, spacing)
    coverage = Coverage(weights == 0, weights < _WHOLE, *place)
    return Ground(Grid(_filled(heights, weights > 0), *place), coverage, frame)


def _outline(tile: Tile) -> Floats:
    rows, columns = np.meshgrid(*(np.linspace(0, size - 1, 9) for size in tile.shape))
    points = np.reshape(tile.geodetic(rows, columns), (2, -1))
    if not (np.abs(points.T) <= (math.pi / 2 + 1e-9, math.tau + 1e-9)).all():
        raise UsageError(f"{tile.name} has coordinates that are not on Earth")
    return np.array([np.clip(points[0], -math.pi / 2, math.pi / 2), points[1]])


def _middle(outline: Floats) -> tuple[float, float]:
    latitudes, turns = outline[0], (outline[1] - outline[1, 0] + math.pi) % math.tau - math.pi
    longitude = math.remainder(outline[1, 0] + (turns.min() + turns.max()) / 2, math.tau)
    return float(latitudes.min() + latitudes.max()) / 2, longitude


def _cell_size(tile: Tile) -> float:
    """The longer side (m) of the middle cell."""
    row, column = tile.shape[0] / 2 - 1, tile.shape[1] / 2 - 1
    frame = LocalFrame(*tile.geodetic(row, column))
    neighbours = tile.geodetic(row + np.array([1, 0]), column + np.array([0, 1]))
    if not (size := float(np.hypot(*frame.local(*neighbours)).max())) > 1e-3:
        raise UsageError(f"{tile.name} has cells of under a millimetre")
    return size


def _holds(tile: Tile, frame: LocalFrame) -> bool:
    place = tile.cell(frame.latitude, frame.longitude)
    return all(0 <= at <= size for at, size in zip(place, tile.shape, strict=True))


def _resampled(
    tiles: Sequence[Tile], frame: LocalFrame, low: Floats, spacing: float, shape: Any
) -> tuple[Floats, Floats]:
    """Bilinear heights, and the share of each that comes from real cells.

    Shares add up, so that tiles which only abut leave no seam.
    """
    knots = [np.arange(0, size + _MESH, _MESH) for size in shape]
    mesh = frame.geodetic(low[0] + spacing * knots[0][:, None], low[1] + spacing * knots[1])
    totals, weights = np.zeros((2, *shape), np.float32)
    for tile in tiles:
        cells = np.clip(np.nan_to_num(tile.cell(*mesh), nan=-1e9), -1e9, 1e9)
        rows, columns = map(_window, cells, tile.shape)
        if (count := (rows.stop - rows.start) * (columns.stop - columns.start)) > _MOST_READ:
            raise UsageError(f"{tile.name} has {count} cells around the origin, which is too many")
        if not count:
            continue
        values = tile.heights(rows, columns)
        layers = np.nan_to_num(values), np.isfinite(values).astype(np.float32)
        across = _between(cells - [[[rows.start]], [[columns.start]]], np.arange(shape[1]), 2)
        for start in range(0, shape[0], 256):
            band = slice(start, start + 256)
            at = _between(across, np.arange(shape[0])[band], 1)
            used = (at > -1).all(axis=0) & (at[0] < len(values)) & (at[1] < values.shape[1])
            used &= weights[band] < _WHOLE
            total, weight = (
                ndimage.map_coordinates(layer, at[:, used], order=1, mode="grid-constant")
                for layer in layers
            )
            partial = weight < _WHOLE
            totals[band][used] = total + partial * totals[band][used]
            weights[band][used] = weight + partial * weights[band][used]
    weights[weights < 1e-6] = 0
    return totals / np.maximum(weights, 1e-6), weights


def _window(places: Floats, size: int) -> slice:
    start, stop = np.clip([places.min() - 2, places.max() + 3], 0, size).astype(int).tolist()
    return slice(start, stop)


def _between(mesh: Floats, points: Any, axis: int) -> Floats:
    knot, part = np.divmod(points, _MESH)
    before, after = mesh.take(knot, axis), mesh.take(knot + 1, axis)
    return np.asarray(before + (after - before) * (part / _MESH).reshape(-1, *[1] * (2 - axis)))


def _filled(heights: Floats, known: Any) -> Floats:
    """A void takes a height from near by, so that every lookup is finite."""
    step = 8 if known[::8, ::8].any() else 1
    nearest = ndimage.distance_transform_edt(
        ~known[::step, ::step], return_distances=False, return_indices=True
    )
    coarse = heights[::step, ::step][tuple(nearest)].repeat(step, axis=0).repeat(step, axis=1)
    return np.where(known, heights, coarse[: len(known), : known.shape[1]])
