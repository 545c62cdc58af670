import gzip
import math

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from pyproj import Transformer
from rasterio.transform import Affine

from rtpf import ParticleFilter
from rtpf.coverage import Coverage
from rtpf.models.terrain import Terrain
from rtpf_nodes.elevation import ground as resampling
from rtpf_nodes.elevation.ground import read_ground
from rtpf_nodes.errors import UsageError
from rtpf_sims.terrain import hills

CELL = 1 / 1200  # degrees
NORTH_UP = Affine(CELL, 0, -84.3, 0, -CELL, 36.6)
MARGINALISED = ["north_drift", "east_drift", "baro_bias"]


def land(latitude, longitude):
    """Its slopes reach 0.1, so half a cell's shift would show as 4 m."""
    longitude = (longitude + 180) % 360 - 180
    return 900 + 200 * np.sin(latitude * 60) + 150 * np.cos(longitude * 60)


def sampled(transform=NORTH_UP, crs=4326, shape=(40, 50)):
    rows, columns = np.indices(shape) + 0.5
    x, y = transform @ (columns, rows)
    return land(*Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)[::-1])


def write(path, values, transform=NORTH_UP, crs=4326, nodata=None, tags=(), **band):
    layout = {"height": len(values), "width": values.shape[1], "count": 1, "dtype": values.dtype}
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform, nodata=nodata, **layout
    ) as f:
        f.update_tags(**dict(tags))
        for name, value in band.items():
            setattr(f, name, [value])
        f.write(values, 1)
    return str(path)


def worst_error(ground, reach=1200, middle=(0, 0)):
    north, east = np.random.default_rng(0).uniform(-reach, reach, (2, 2000)) + np.c_[[*middle]]
    assert ground.coverage.holds(middle, (reach, reach))
    true = land(*np.degrees(ground.frame.geodetic(north, east)))
    return np.abs(ground.heights(north, east) - true).max()


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (NORTH_UP, 4326),
        (Affine(CELL, 0, -84.3, 0, CELL, 36.6), 4326),  # south up
        (Affine(CELL, 0, 275.7, 0, -CELL, -36.6), 4326),  # longitudes to 360
        (Affine(90, 0, 740e3, 0, -90, 4050e3), 32616),  # UTM, turned by 1.6 degrees here
        (Affine(80, 30, 740e3, 30, -80, 4050e3), 32616),
    ],
)
def test_a_geotiff_lies_where_it_says(tmp_path, transform, crs):
    values = sampled(transform, crs)
    for kind in ("Area", "Point"):
        file = write(tmp_path / "a.tif", values, transform, crs, tags={"AREA_OR_POINT": kind})
        assert worst_error(read_ground(file), 1000) < 0.25


def test_feet_and_scaled_values_become_metres_and_an_unstated_unit_is_asked_for(tmp_path):
    counts = ((sampled() / 0.3048 - 1000) * 10).round().astype("int16")
    file = write(tmp_path / "a.tif", counts, units="ft", scales=0.1, offsets=1000)
    assert worst_error(read_ground(file)) < 0.25
    plane = Affine(300, 0, 2.4e6, 0, -300, 8e5)  # Tennessee's, in US survey feet
    feet = sampled(plane, 2274) * 3937 / 1200
    assert worst_error(read_ground(write(tmp_path / "b.tif", feet, plane, "EPSG:2274+6360"))) < 0.25
    with pytest.raises(UsageError, match="map in feet, and no height unit; give grid_unit"):
        read_ground(file := write(tmp_path / "c.tif", feet, plane, 2274))
    assert worst_error(read_ground(file, unit="us-ft")) < 0.25


@pytest.mark.parametrize("shared", [0, 1])
def test_tiles_leave_no_seam_even_at_the_antimeridian(tmp_path, shared):
    west = Affine(CELL, 0, 180 - 25 * CELL, 0, -CELL, -17)
    east = Affine(CELL, 0, -180, 0, -CELL, -17)
    values = sampled(west)
    halves = [
        write(tmp_path / "west.tif", values[:, : 25 + shared], west),
        write(tmp_path / "east.tif", values[:, 25:], east),
    ]
    joined, whole = read_ground(halves), read_ground(write(tmp_path / "a.tif", values, west))
    north, east = np.random.default_rng(0).uniform(-1500, 1500, (2, 2000))
    assert joined.coverage.holds((0, 0), (1500, 1500))
    assert joined.heights(north, east) == pytest.approx(whole.heights(north, east), abs=0.05)


def test_srtm_and_dted_are_read_in_a_window_if_large_and_refused_if_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(resampling, "MOST", 100)
    transform = Affine(CELL, 0, -85 - CELL / 2, 0, -CELL, 37 + CELL / 2)
    values = sampled(transform, shape=(1201, 1201)).round().astype("int16")
    (srtm := tmp_path / "N36W085.hgt").write_bytes(values.astype(">i2").tobytes())
    (zipped := tmp_path / "N36W085.hgt.gz").write_bytes(gzip.compress(srtm.read_bytes(), 1))
    tiff, dted = tmp_path / "a.tif", tmp_path / "a.dt1"
    rasterio.shutil.copy(write(tiff, values, transform), dted, driver="DTED")
    origin = math.radians(36.3), math.radians(-84.2)
    for file in (srtm, zipped, dted, tiff):
        ground = read_ground(str(file), origin)
        assert worst_error(ground, 4000) < 0.8
        assert ground.heights.origin == pytest.approx((-4620, -4620), abs=10)  # 50 cells
        with pytest.raises(UsageError, match=r"only a part can be held; give an \[origin\]"):
            read_ground(str(file))
        with pytest.raises(UsageError, match="has no heights near the origin"):
            read_ground(str(file), (0.1, 0.1))
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        with pytest.raises(UsageError, match="cut short"):
            read_ground(str(file), origin)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_foreign_files_are_refused_and_lead_to_no_other(tmp_path):
    real = write(tmp_path / "real.tif", sampled())
    rasterio.shutil.copy(real, link := tmp_path / "link.tif", driver="VRT")
    with rasterio.open(link) as followed:  # as GDAL would by default
        assert followed.read(1) == pytest.approx(sampled())
    with pytest.raises(UsageError, match=r"link\.tif is not a GeoTIFF"):
        read_ground(str(link))
    beside = '<PAMDataset><PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand></PAMDataset>'
    (tmp_path / "real.tif.aux.xml").write_text(beside)
    assert worst_error(read_ground(real)) < 0.25
    for name in ("a.tif", "a.dt2", "N00E000.hgt", "a.npz", "a.vrt", "a.tif.gz"):
        for content in (b"", b"t,x\n1,2\n" * 500):
            (tmp_path / name).write_bytes(content)
            with pytest.raises(UsageError, match=name):
                read_ground(str(tmp_path / name))
    with pytest.raises(UsageError, match="does not say where on Earth"):
        read_ground(write(tmp_path / "b.tif", sampled(), None, None))
    with pytest.raises(UsageError, match="not on Earth"):
        read_ground(write(tmp_path / "b.tif", sampled(), Affine(CELL, 0, 740e3, 0, -CELL, 36)))
    with pytest.raises(UsageError, match="there is no file"):
        read_ground("/vsimem/a.tif")


def test_voids_are_finite_and_uncovered_whatever_marks_them(tmp_path):
    values = sampled()
    values[17:23, 22:28], values[5:9, 5:9], values[30:34, 40:44] = 0, -32768, np.nan
    values[8, 35] = 0
    ground = read_ground(write(tmp_path / "a.tif", values, nodata=0))
    assert 500 < ground.heights.values.min() < ground.heights.values.max() < 1300

    def holds(row, column, reach):
        place = np.radians(NORTH_UP @ (column + 0.5, row + 0.5))[::-1]
        return ground.coverage.holds(ground.frame.local(*place), (reach, reach))

    assert not any(holds(*void, 400) for void in [(20, 25), (7, 7), (32, 42), (20, 1), (20, 90)])
    assert holds(30, 12, 400)
    assert [holds(8, 35, reach) for reach in (30, 400)] == [False, True]  # one cell is bridged


def test_the_archive_and_a_geotiff_of_it_agree_with_its_cells(data, tmp_path):
    archive = data / "jacksboro" / "jacksboro_fault_dem.npz"
    with np.load(archive) as file:
        values = file["elevation"]
        transform = Affine(file["dx"], 0, file["xmin"], 0, -file["dy"], file["ymin"])
    rows, columns = np.indices(values.shape)[:, 1:-1, 1:-1] + 0.5
    for file in (str(archive), write(tmp_path / "a.tif", values, transform)):
        ground = read_ground(file)
        found = ground.heights(*ground.frame.local(*np.radians(transform @ (columns, rows))[::-1]))
        assert np.sqrt(np.mean((found - values[1:-1, 1:-1]) ** 2)) < 1.0


def cross(model, true_ground, start, seconds, seed=0):
    """Fly east at 70 m/s. Returns the estimates, and their errors in deviations."""
    pf, rng = (
        ParticleFilter(model, seed=seed, marginalise=MARGINALISED),
        np.random.default_rng(seed),
    )
    pf.warm_up()
    error, estimates = np.array([200.0, -150.0]), []
    for t in np.arange(0, seconds, 0.2):
        north, east = start[0], start[1] + 70 * t
        clearance = 1500 - true_ground(north, east) + rng.normal(0, 4)
        fields = {"north": north - error[0], "east": east - error[1], "altitude": 1510}
        estimates.append(pf.update("radar", t=t, clearance=clearance, **fields))
    stds = np.array([np.sqrt(each.cov.diagonal()[:2]) for each in estimates])
    return estimates, stds, np.abs([each.mean[:2] - error for each in estimates]) / stds


def test_over_a_void_and_off_the_grid_the_filter_coasts_and_its_error_bar_grows():
    true, mapped = hills(), hills()
    void = np.zeros(true.values.shape, bool)
    void[:, 400:440] = True  # from 7.2 to 9.2 km east; the grid ends at 12.8 km
    void[250:260, 250:260] = True  # where the warm-up flies
    mapped.values[void] = 0
    model = Terrain(mapped, Coverage(void, void, true.origin, true.spacing))
    estimates, stds, errors = cross(model, true, (0, 3000), 170)
    assert {each.rejected for each in estimates[305:435] + estimates[705:]} == {"unmapped"}
    assert {each.rejected for each in estimates[:280] + estimates[470:680]} == {None}
    assert (stds[435] > 1.5 * stds[290]).all()
    assert (stds[680] < stds[435]).all()
    assert (stds[-1] > 1.5 * stds[690]).all()
    assert errors.max() < 4
    # A cloud that is partly over the void keeps both parts.
    estimates, stds, errors = cross(model, true, (0, 7000), 90)
    assert stds[150] == pytest.approx([300, 300], rel=0.1)
    assert stds[-1].max() < 40
    assert np.mean(errors < 3) > 0.99  # the true mode may be the lesser one for a moment


def test_over_the_sea_the_filter_does_not_claim_to_know_where_it_is(data):
    origin = math.radians(0.7), math.radians(6.2)
    ground = read_ground(str(data / "dted" / "n00_e006_3arc_v2.dt1.gz"), origin)
    assert 1500 < ground.heights.values.max() < 2030  # the peak of São Tomé has 2,024 m
    estimates, stds, errors = cross(Terrain(*ground[:2]), lambda north, east: 0, (0, 0), 20)
    assert {each.rejected for each in estimates} == {None}
    assert stds.min() > 280
    assert errors.max() < 1
