"""The pages that `--plot` draws."""

import json
import os
import sys

import numpy as np
import pytest
from bokeh.models import Title
from scipy.spatial.transform import Rotation

from browser import chromium, opened, titles
from rtpf.instruments import KINDS, Function
from rtpf_launch.calibrate import calibrate
from rtpf_launch.pages import calibration, figures, plots, studies
from rtpf_launch.pages.calibration_residuals import misfit
from rtpf_launch.studies import Study
from rtpf_nodes.errors import UsageError
from rtpf_sims.campaign import Track, summarise

MODEL = """
from rtpf import Gaussian, Model, Motion, Sensor, State, Uniform

def model(edge=False):
    noise = {"y": Uniform(-1, 1) if edge else Gaussian(0, 0.5)}
    gain = {"k": Gaussian(1, 0.01)}
    sensor = Sensor(lambda x, step: {"y": step.p.k * x.x}, noise, parameters=gain)
    motion = Motion(lambda x, e, step: {"x": 0.9 * x.x + e.w}, {"w": Gaussian(0, 1)}, period=1)
    return Model({"x": State(Gaussian(0, 1), unit="<b>m</b>")}, motion, {"s": sensor})
"""
RIG = """
model = "model.py:model"
seed = 1
simulator.rates.s = 1
calibrator.sensors.s = "truth"
campaign.duration = 9
"""
CURVES = """title => Object.fromEntries([...Bokeh.documents[0].all_models]
    .find(each => each.title?.text?.text == title).below.find(each => each.items).items
    .map(item => [item.label.value, [...item.renderers[0].data_source.data.y]]))"""
NOISE = 0.01


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def drawn(bench, *arguments):
    summary = bench.summary(*arguments, "--workers", 1, "--plot", "page.html")
    return summary, (bench.folder / "page.html").as_uri()


@pytest.fixture
def rig(bench):
    bench.write("model.py", MODEL)
    return bench.write("<b>x.toml", RIG)


def test_a_campaign_is_drawn_beside_the_kalman_filters_deviation(bench, rig, browser):
    summary, address = drawn(bench, "campaign", rig, "--runs", 20, "--particles", 1000)
    with opened(browser, address) as page:
        error, nees = (page.evaluate(CURVES, title) for title in ("x: error", "NEES"))
        coverage = summary["calibration"]["s"]["k"]["coverage"]
        assert f"s/k: error, {coverage:.0%} inside" in titles(page)
        assert page.locator("h1").inner_text() == "Campaign of <b>x.toml"
        assert f"{summary['rmse']['x']:.3g}" in page.locator("td").all_inner_texts()
    assert error["RMSE"][-1] == pytest.approx(summary["final_rmse"]["x"])
    assert error["bound"][-1] ** 2 == pytest.approx(0.2059, rel=0.02)
    assert error["reported"][-1] ** 2 == pytest.approx(0.2059, rel=0.1)
    # From a table of chi-squared with 20 degrees of freedom.
    band = nees["band, low"][0], nees["band, high"][0]
    assert band == pytest.approx((9.591 / 20, 34.170 / 20), rel=1e-3)


def test_a_campaign_without_a_bound_is_drawn_too(bench, rig):
    drawn(bench, "campaign", rig, "--runs", 1, "--set", "options.edge=true")
    assert "This model has no Cram" in (bench.folder / "page.html").read_text()


def test_a_design_shows_its_choice(bench, rig, browser):
    summary, address = drawn(bench, "design", rig, "--runs", 10, "--size", 3, "--size", 300)
    with opened(browser, address) as page:
        curves = page.evaluate(CURVES, "x: RMSE")
    assert curves["measured"] == [each["rmse"]["x"] for each in summary["candidates"]]
    assert curves["bound"] == [summary["bound"]["x"]] * 2
    assert curves["chosen: 300"] == curves["measured"][1:]


def test_an_example_is_drawn_beside_the_published_values(bench, browser):
    summary, address = drawn(bench, "examples", "2-rate", "--runs", 20)
    with opened(browser, address) as page:
        assert "0.555" in page.locator("td").all_inner_texts()
        assert "var(squared error)" in titles(page)
        curves = page.evaluate(CURVES, "MSE by step")
    assert curves["adaptive"] == summary["examples"]["2-rate"]["curves"]["adaptive"]["mse"]


def test_a_large_campaign_stays_small_and_keeps_its_spikes(tmp_path, browser):
    rng, names = np.random.default_rng(0), ["<b>x</b>", *(f"s{k}" for k in range(5))]
    t, ones, error = np.arange(20_000.0), np.ones(20_000), rng.normal(size=(3, 20_000, 6))
    error[:, 12_345, 0] = 99.0
    tracks = [
        Track(t, each, each**2, ones, ones * k, ones, ones, {}) for k, each in enumerate(error)
    ]
    study = Study(summarise(names, tracks), dict.fromkeys(names, "$$m$$"), tracks, error[0] ** 2)
    figures.save(path := tmp_path / "page.html", "large", [], studies.campaign(study))
    assert path.stat().st_size < 5e6
    with opened(browser, path.as_uri()) as page:
        assert max(page.evaluate(CURVES, "<b>x</b>: error")["RMSE"]) == 99


def recording(kind, rows=2400):
    """Columns of a sensor whose only error, once it is calibrated, is `NOISE`."""
    rng, ramp = np.random.default_rng(0), np.linspace(1, 10, rows)
    sphere = Rotation.random(rows, 0).apply([0, 0, 1])
    turn = np.linspace(0, 4 * np.pi, rows)
    north, east = 20 * np.cos(turn), 20 * np.sin(turn)
    angles = rng.uniform(-1, 1, (rows, 3))
    true, others = {
        "affine": (ramp, {"reference": ramp}),
        "function": (np.sqrt(ramp), {"reference": ramp}),
        "polynomial": (ramp**2 + np.sin(turn), {"reference": ramp, "temperature": np.sin(turn)}),
        "barometer": (101325 * (1 - 2.25577e-5 * ramp) ** 5.25588, {"altitude": ramp}),
        "pitot": (np.hypot(north - 3, east), {"velocity_north": north, "velocity_east": east}),
        "magnetometer": (sphere, {}),
        "compass": (
            Rotation.from_euler("xyz", angles).inv().apply([0.2, 0, 0.4]),
            dict(zip(("roll", "pitch", "yaw"), angles.T, strict=True)),
        ),
        "accelerometer": (9.80665 * sphere[:20].repeat(rows // 20, axis=0), {}),
        "gyroscope": (np.outer((ramp > 7) & (ramp < 8), [50, 0, 0]), {}),
    }[kind]
    reading = 1.03 * true + 0.3 + rng.normal(0, NOISE, true.shape)
    channels = {"reading": reading} if true.ndim == 1 else dict(zip("xyz", reading.T, strict=True))
    return channels | others


@pytest.mark.parametrize("kind", [*KINDS, "function"])
def test_every_kind_leaves_its_noise_and_is_drawn(kind):
    root = Function(lambda c, p: p.a * np.sqrt(c.reference) + p.b, {"a": 1, "b": 0})
    instrument, columns = KINDS[kind]() if kind in KINDS else root, recording(kind)
    result = instrument.fit(columns)
    residuals = misfit(instrument, result, columns).residuals
    assert residuals
    for values in residuals.values():
        assert np.sqrt(np.nanmean(values**2)) == pytest.approx(NOISE, rel=0.1)
    page = plots.column(calibration.calibration(instrument, result, columns))
    found = [each.text.text for each in page.select({"type": Title})]
    assert {"After", "Length"} & set(found)
    assert sum(" ± " in title for title in found) == len(result.names)


def test_a_long_file_with_holes_gives_a_small_page(bench, browser):
    table = np.column_stack(list(recording("magnetometer", 100_000).values()))
    table[5, 1] = np.nan
    np.savetxt(bench.folder / "<b>x.csv", table, "%.5f", ",", header="x,y,z", comments="")
    bench.summary("calibrate", "<b>x.csv", "--sensor", "magnetometer", "--plot", "page.html")
    path = bench.folder / "page.html"
    assert path.stat().st_size < 5e6
    with opened(browser, path.as_uri()) as page:
        assert page.get_by_text("<b>x.csv: 100000 rows").count() == 1
        assert not page.locator("b").count()
        lengths = page.evaluate(CURVES, "Length")
    assert np.std(lengths["after"]) < 1.1 * NOISE < np.std(lengths["before"]) / 10


def test_a_curve_with_no_inverse_is_drawn_without_one(tmp_path, capsys):
    (table := tmp_path / "t.csv").write_text("reading,reference\n1,1\n1.1,2\n0.9,3\n1,4\n")
    calibrate(table, "polynomial", ["degree=0"], [], None, None, True, tmp_path / "page.html")
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx({"c0": 1})
    assert "cannot be inverted" in (tmp_path / "page.html").read_text()


def test_paths_are_checked_and_left_as_they_are(tmp_path):
    (table := tmp_path / "table.csv").write_text("kept")
    (tmp_path / "link.html").symlink_to(table)
    os.link(table, tmp_path / "twin.html")
    (tmp_path / "folder.html").mkdir()
    before = set(tmp_path.iterdir())
    causes = {"link": "overwrite", "twin": "overwrite", "out": "overwrite", "folder": "not a file"}
    for name, cause in (causes | {"absent/page": "cannot write", "x" * 300: "too long"}).items():
        with pytest.raises(UsageError, match=cause):
            plots.check_path(tmp_path / f"{name}.html", table, None, tmp_path / "out.html")
    plots.check_path(tmp_path / "new.html", table)
    assert (set(tmp_path.iterdir()), table.read_text()) == (before, "kept")


@pytest.mark.parametrize(
    "command",
    [
        ["campaign", "radar", "--runs", 1_000_000],
        ["design", "radar", "--runs", 1_000_000],
        ["examples", "--runs", 100_000],
        ["calibrate", "absent.csv", "--sensor", "affine"],
    ],
)
def test_refusals_come_before_the_work(bench, command, monkeypatch):
    wrong = bench.run(*command, "--plot", "page.png")
    bench.write("bokeh.py", "raise ImportError('absent')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(bench.folder), *sys.path]))
    lacking = bench.run(*command, "--plot", "page.html")
    for done, cause in (wrong, "must end in .html"), (lacking, ".[view]"):
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
        assert cause in done.stderr
