"""One elevation file: where its cells are, and their heights."""

import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from rtpf.arrays import Floats
from rtpf_nodes.errors import UsageError, extra, shortened

UNITS = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937}
_SPELLINGS = {
    **dict.fromkeys(("m", "metre", "meter", "metres", "meters"), "m"),
    **dict.fromkeys(("ft", "foot", "feet", "international foot"), "ft"),
    **dict.fromkeys(("us-ft", "ftus", "foot_us", "us survey foot", "us survey feet"), "us-ft"),
}
# A file is opened by this driver alone, as others follow links to further files and to URLs.
_DRIVERS = {
    **dict.fromkeys((".tif", ".tiff"), ("GTiff", "GeoTIFF")),
    **dict.fromkeys((".dt0", ".dt1", ".dt2"), ("DTED", "DTED")),
    ".hgt": ("SRTMHGT", "SRTM tile with a name like N36W085.hgt"),
}
_GDAL = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",  # no files beside it
    "GDAL_PAM_ENABLED": "NO",
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    "CPL_VSIL_GZIP_SAVE_INFO": "NO",  # or a file that is replaced is read as it was
    "DTED_VERIFY_CHECKSUM": "YES",
}
_LOWEST, _HIGHEST = -500.0, 9000.0  # m; beyond these a value is a marker, not land
_LARGEST_NPZ = 1 << 30  # bytes, unpacked
_UNZIPPING = zipfile.BadZipFile, zlib.error, RuntimeError


@dataclass
class Tile:
    """`corners` takes (column, row, 1), from the first cell's outer corner, to x and y in `crs`."""

    name: str
    shape: tuple[int, int]
    corners: Floats
    crs: Any
    values: Callable[[slice, slice], Floats]

    def __post_init__(self) -> None:
        sound = np.isfinite(self.corners).all() and np.linalg.det(self.corners[:, :2])
        if min(self.shape) < 2 or not sound:
            raise UsageError(f"{self.name} needs at least 2 x 2 cells, with a size and a place")
        self._project = Transformer.from_crs(4326, self.crs, always_xy=True).transform

    def heights(self, rows: slice, columns: slice) -> Floats:
        """In m, with NaN for a void."""
        values = self.values(rows, columns)
        return np.where((values > _LOWEST) & (values < _HIGHEST), values, np.nan)

    def geodetic(self, row: Any, column: Any) -> tuple[Any, Any]:
        """Latitude and longitude (rad). Whole rows and columns are the cells' middles."""
        x, y = (a * (column + 0.5) + b * (row + 0.5) + c for a, b, c in self.corners)
        longitude, latitude = self._project(x, y, direction="INVERSE")
        return np.radians(latitude), np.radians(longitude)

    def cell(self, latitude: Any, longitude: Any) -> tuple[Any, Any]:
        x, y = self._project(np.degrees(longitude), np.degrees(latitude))
        with np.errstate(invalid="ignore"):  # a projection gives inf where it does not reach
            if self.crs.is_geographic:
                middle = self.corners[0] @ (self.shape[1] / 2, self.shape[0] / 2, 1)
                x = middle + (x - middle + 180) % 360 - 180
            x, y = x - self.corners[0, 2], y - self.corners[1, 2]
            column, row = (a * x + b * y - 0.5 for a, b in np.linalg.inv(self.corners[:, :2]))
        return row, column


@contextmanager
def open_tile(path: Path, unit: str | None = None) -> Iterator[Tile]:
    """`unit` is one of `UNITS`, for heights whose file states none."""
    zipped = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if zipped else path).suffix.lower()
    if not path.is_file():
        raise UsageError(f"there is no file {shortened(path)}")
    if path.suffix.lower() == ".npz":
        yield _archived(path, UNITS[unit or "m"])
        return
    if suffix not in _DRIVERS:
        raise UsageError(f"{path.name} should end in .npz, or in {', '.join(_DRIVERS)} (or .gz)")
    rasterio, (driver, kind) = extra("rasterio", "terrain"), _DRIVERS[suffix]
    with rasterio.Env(**_GDAL):
        try:
            with warnings.catch_warnings(action="ignore"):  # of a missing place, refused below
                file = rasterio.open("/vsigzip/" * zipped + str(path.absolute()), driver=driver)
        except (rasterio.errors.RasterioError, ValueError):
            raise UsageError(f"{path.name} is not a {kind}, or it is cut short") from None
        with file:
            try:
                tile = _raster(path.name, file, unit)
            except (ProjError, ValueError) as error:
                problem = f"has coordinates that cannot be used: {shortened(error)}"
                raise UsageError(f"{path.name} {problem}") from None
            yield tile


def _raster(name: str, file: Any, unit: str | None) -> Tile:
    if not file.crs or file.transform.is_identity:
        raise UsageError(f"{name} does not say where on Earth it is")
    if file.count > 2 or "complex" in file.dtypes[0] or file.colorinterp[0].name == "palette":
        raise UsageError(f"{name} is a picture, not one band of heights")
    text = file.crs.to_wkt(version="WKT2_2019")
    if any(word in text for word in ("PARAMETERFILE", "PROJ-based", "PROJ4", "PROJ CRS string")):
        raise ValueError("they are defined by a PROJ string or by other files")
    crs = CRS(text)
    flat, stated = crs.to_2d(), (file.units[0] or "").strip().lower()
    if stated in _SPELLINGS:
        metres = UNITS[_SPELLINGS[stated]]
    elif len(crs.axis_info) == 3:
        metres = crs.axis_info[2].unit_conversion_factor
    elif not unit and (stated or (flat.is_projected and flat.axis_info[0].unit_name != "metre")):
        why = f"heights in {shortened(stated)!r}" if stated else "a map in feet, and no height unit"
        raise UsageError(f"{name} has {why}; give grid_unit, one of {', '.join(UNITS)}")
    else:
        metres = UNITS[unit or "m"]

    def values(rows: slice, columns: slice) -> Floats:
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        try:
            raw = file.read(1, window=window, masked=True, out_dtype="float32").filled(np.nan)
        except OSError:
            raise UsageError(f"{name} is damaged or cut short") from None
        return np.asarray((raw * file.scales[0] + file.offsets[0]) * metres)

    return Tile(name, file.shape, np.reshape(file.transform[:6], (2, 3)), flat, values)


def _archived(path: Path, metres: float) -> Tile:
    """Row 0 is north. Cells are `dx` by `dy` degrees, about the middle of the stated bounds."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _LARGEST_NPZ:
                raise UsageError(f"{path.name} holds over 1 GiB; a GeoTIFF may be of any size")
        with np.load(path) as file:
            heights, dx, dy = file["elevation"].astype(float), float(file["dx"]), float(file["dy"])
            y = float(file["ymin"] + file["ymax"]) / 2
            x = float(file["xmin"] + file["xmax"]) / 2 if "xmin" in file else 0.0
        rows, columns = heights.shape
        if not (abs(y) < 90 and math.isfinite(x)):
            raise ValueError
    except (KeyError, TypeError, ValueError, OSError, EOFError, MemoryError, *_UNZIPPING):
        problem = "is not a whole .npz of elevation, dx, dy, ymin and ymax in degrees"
        raise UsageError(f"{path.name} {problem}") from None
    corners = np.array([[dx, 0, x - dx * columns / 2], [0, -dy, y + dy * rows / 2]])
    return Tile(path.name, (rows, columns), corners, CRS(4326), lambda *at: heights[at] * metres)
