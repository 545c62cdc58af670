"""Latitude and longitude: the local frame, and what the filter makes of an origin."""

import csv
import math

import msgpack
import numpy as np
import pytest

from desk import Desk
from rtpf import Gaussian, Model, Motion, Sensor, State
from rtpf_nodes.filter.position import Position
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.results import Results
from rtpf_nodes.sheet import open_table

EQUATOR, FLATTENING = 6_378_137.0, 1 / 298.257223563
MERIDIAN = EQUATOR * (1 - FLATTENING) ** 2  # its radius of curvature at the equator

DRIFT = Model(
    {"a": State(Gaussian(100, 1)), "b": State(Gaussian(-50, 1))},
    Motion(lambda x, noise, step: {"a": x.a + noise.w, "b": x.b}, {"w": Gaussian(0, 0.01)}),
    {
        "fix": Sensor(lambda x, step: {"y": x.a}, {"y": Gaussian(0, 9)}, context=["north", "east"]),
        "other": Sensor(lambda x, step: {"north": x.a}, {"north": Gaussian(0, 9)}),
    },
)


def desk(north="a", east="b", **settings):
    return Desk(DRIFT, 200, position=Position({"north": north, "east": east}, DRIFT), **settings)


def metres(estimate, longitude=0.0):
    """From a point on the equator."""
    return estimate["latitude"] * MERIDIAN, (estimate["longitude"] - longitude) * EQUATOR


def test_the_frame_holds_across_the_date_line_and_the_pole():
    line = LocalFrame(0.0, math.pi - 0.01)
    assert line.local(0.0, 0.01 - math.pi) == pytest.approx((0, 0.02 * EQUATOR), abs=1e-6)
    near = math.pi / 2 - 0.001
    polar = EQUATOR / (1 - FLATTENING)
    assert LocalFrame(near, 0.0).local(near, math.pi) == pytest.approx((0.002 * polar, 0), abs=1e-3)
    north, east = np.random.default_rng(1).uniform(-3e5, 3e5, (2, 100))
    for frame in (line, LocalFrame(-math.pi / 2, 1.0), LocalFrame(0.8, -2.0)):
        np.testing.assert_allclose(frame.local(*frame.geodetic(north, east)), [north, east])
    with pytest.raises(ValueError, match="radians"):
        LocalFrame(36.6, -84.2)


def test_convergence_is_the_angle_between_the_two_norths():
    frame = LocalFrame(0.8, 0.0)
    latitude, longitude = frame.geodetic(2e4, 1e5)
    north, east = frame.local(latitude + 1e-6, longitude)
    true_north = math.atan2(east - 1e5, north - 2e4)
    assert frame.convergence(2e4, 1e5) == pytest.approx(-true_north, abs=3e-5)


def test_a_field_is_added_and_carried_to_other_messages_for_a_while():
    at = desk("north + a", "east - b", origin=(0.0, 0.0), horizon=0.5)
    for t in (0.0, 1.0):
        (estimate,) = at.give("meas/fix", t=t, y=100.0, north=40 * t, east=7.0)
    assert metres(estimate) == pytest.approx((140, 57), abs=0.5)
    assert metres(at.of("forecast")[-1]) == pytest.approx((160, 57), abs=0.5)
    (between,) = at.give("meas/other", t=1.5, north=100.0)
    assert metres(between) == pytest.approx((160, 57), abs=0.5)
    at.give("meas/other", t=2.5, north=100.0)
    assert "latitude" not in at.give("meas/other", t=3.5, north=100.0)[0]


def test_each_vehicle_keeps_its_origin_through_expiry_and_a_checkpoint():
    at = desk()
    assert "latitude" not in at.give("meas/other", t=0.0, north=100.0)[0]
    at.give("one/origin", t=0.0, latitude=0.0, longitude=1.0)
    at.give("two/origin", t=0.0, latitude=0.0, longitude=2.0)
    at.give("origin", t=0.0, latitude=0.0, longitude=3.0)
    resumed = desk()
    resumed.filtering.resume(msgpack.unpackb(msgpack.packb(at.filtering.fleet.states())))
    resumed.give("origin", t=0.0, latitude=0.0, longitude=3.0)
    resumed.filtering.expire("two")
    for number, name in enumerate(("one", "two", "three"), 1):
        (estimate,) = resumed.give(f"{name}/meas/other", t=1.0, north=100.0)
        assert metres(estimate, number) == pytest.approx((100, -50), abs=0.5)
    assert not resumed.tally.counts["origin_changes"]


def test_a_changed_origin_restarts_the_filter_and_one_in_degrees_is_refused(caplog):
    at = desk(origin=(0.0, 1.0))
    at.give("meas/other", t=0.0, north=100.0)
    at.give("origin", t=0.0, latitude=0.0, longitude=1.0 - math.tau)
    at.give("origin", t=0.0, latitude=36.6, longitude=-84.2)
    assert at.give("meas/other", t=1.0, north=100.0)[0]["resets"] == 0
    assert at.tally.refused == {"out_of_range": 1}
    edited = desk(origin=(0.0, 2.0))
    edited.filtering.resume(at.filtering.fleet.states())
    at.give("origin", t=1.0, latitude=0.0, longitude=2.0)
    for each in (at, edited):
        (estimate,) = each.give("meas/other", t=2.0, north=100.0)
        assert (estimate["resets"], each.tally.counts["origin_changes"]) == (1, 1)
        assert metres(estimate, 2.0) == pytest.approx((100, -50), abs=0.5)
    assert "has moved" in caplog.text


def test_the_table_gains_degrees_once_there_is_an_origin(tmp_path):
    at = desk()
    at.give("meas/other", t=0.0, north=100.0)
    at.give("origin", t=0.0, latitude=math.pi / 4, longitude=-math.pi / 2)
    at.give("uav/meas/other", t=1.0, north=100.0)
    with open_table(tmp_path / "out.csv") as table:
        results = Results(["a", "b"], [], table)
        for message in at.sent:
            results.take(*message)
    before, after = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (before["latitude_deg"], before["vehicle"], after["vehicle"]) == ("", "", "uav")
    assert float(after["latitude_deg"]) == pytest.approx(45 + 100 / 111_132, abs=1e-5)
    summary = results.summary()["vehicles"]["uav"]
    assert math.degrees(summary["longitude"]) == float(after["longitude_deg"]) < -90


def test_a_recording_is_replayed_with_its_origins(bench):
    fix = {"range": 1414.2, "bearing": math.pi / 4}
    messages = [
        ("origin", {"t": 0.0, "latitude": 0.5, "longitude": 0.5}),
        ("meas/radar", {"t": 0.0} | fix),
        ("origin", {"t": 0.1, "latitude": 0.0, "longitude": 1.0}),
        ("meas/radar", {"t": 0.1} | fix),
    ]
    log, position = bench.write_log("log.jsonl", messages), "filter.position={north='x',east='y'}"
    first = bench.summary("run", "radar", log, "--set", position, "-o", "run.mcap")
    again = bench.summary("run", "radar", "run.mcap")
    assert (again["replayed"], again["resets"]) == (True, 1)
    assert metres(again, 1.0) == metres(first, 1.0) == pytest.approx((1000, 1000), abs=5)


@pytest.mark.parametrize(
    ("text", "words"), [("c", "states"), ("y + a", "context"), ("2 * a", "should be")]
)
def test_a_position_that_does_not_fit_the_model_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        Position({"north": text, "east": "b"}, DRIFT)
