"""The `airdata` rig: on a real flight, on JSBSim's truth, and on flights with a closed form."""

import contextlib
import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from autopilot import Sender, tlog
from rtpf import Calibrator, Gaussian, Input, Model, Motion, ParticleFilter, Refused, Sensor, State
from rtpf.errors import ModelError
from rtpf.instruments import Compass
from rtpf.models import airdata
from rtpf.rules import Fixed


def kalman(model):
    return ParticleFilter(
        model, Fixed(1), marginalise=model.names, n_min=1, regularise=False, seed=1
    )


def test_the_x8_dead_reckons_and_finds_its_magnetometers_offset(data, tmp_path):
    x8 = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/x8.py")))
    rows = x8.quickened(data, x8.DELAY, thinner=2)
    first, summary = x8.outages(rows, 0, 0, tmp_path)
    # The magnetometer is only calibrated, so once will do.
    second, _ = x8.outages([x for x in rows if x["topic"] != "meas/magnetometer"], 10, 0, tmp_path)
    miss, squared, radius = np.vstack([first, second]).T
    assert len(miss) == 14
    assert np.median(miss) <= 25
    assert np.mean(squared < x8.INSIDE) >= 0.8
    assert np.median(radius) < 100
    offset = summary["calibration"]["magnetometer"]["value"]
    assert [offset[f"offset_{axis}"] for axis in "xyz"] == pytest.approx([-174, 17, 131], abs=25)


def test_the_rig_finds_jsbsims_wind_and_errors_with_late_fixes(tmp_path):
    log, command = tmp_path / "flight.jsonl", [sys.executable, "-m", "rtpf_launch"]
    flown = ["simulate", "airdata", "-o", log, "--duration", "70", "--seed", "1"]
    subprocess.run([*command, *flown, "--set", "source.rate=10"], check=True)
    run = ["run", "airdata", log, "--json", "--seed", "1", "--inject", "delay gnss 0.15"]
    summary = json.loads(subprocess.run([*command, *run], check=True, capture_output=True).stdout)
    state, std, found = summary["state"], summary["std"], summary["calibration"]
    assert summary["rmse"]["north"] < 2
    assert summary["rmse"]["east"] < 2
    for name, true in {"wind_north": 6, "wind_east": -4}.items():
        assert abs(state[name] - true) < 2 * std[name] < 4
    assert abs(found["pitot"]["value"]["scale"] - 1.06) < 2 * found["pitot"]["std"]["scale"] < 0.04
    offset, spread = found["magnetometer"]["value"], found["magnetometer"]["std"]
    for name, true in {"offset_x": 8e-6, "offset_y": -5e-6, "offset_z": 6e-6}.items():
        assert abs(offset[name] - true) < 2 * spread[name] < 1e-5


def test_straight_flight_leaves_the_scale_open_and_a_spike_leaves_the_position():
    """Far from the origin, with no GNSS velocity, a turned attitude source, and attitude last."""
    model = airdata.model(mounting=(180, 10, 90), lever_arm=(-6, 2, -1))
    pf, calibrator = kalman(model), Calibrator(model)
    body = Rotation.from_euler("z", 0.7)
    sensor = body * Rotation.from_euler("xyz", (180, 10, 90), degrees=True)
    attitude = dict(zip(("roll", "pitch", "yaw"), sensor.as_euler("xyz"), strict=True))
    velocity, rng = body.apply([40, 0, 0]) + np.array([3, -5, 0]), np.random.default_rng(1)
    for k in range(400):
        t, place = k / 5, np.array([4e4, -7e4, 0]) + velocity * k / 5
        north, east, down = place + body.apply([-6, 2, -1]) + rng.normal(0, 1, 3)
        readings = {"pitot": {"airspeed": 42 + rng.normal(0, 0.3) + 30 * (65 < t < 66.5)}}
        if t < 60:
            readings["gnss"] = {"north": north, "east": east, "altitude": -down}
        for name, reading in readings.items():
            estimate = pf.update(name, reading, t=t)
            with contextlib.suppress(Refused):
                pf.calibrate("pitot", calibrator.against_filter(pf.innovation())["pitot"])
        if t > 1:
            pf.input("attitude", attitude, t=t)
        miss = np.hypot(*(estimate.mean[:2] - place[:2]))
        if k == 299:
            scale = calibrator.calibrations["pitot"]
            assert abs(scale.value["scale"] - 1.05) < scale.std["scale"] > 0.09
            assert miss < 1.5
            assert not estimate.resets
            for name, true in {"wind_north": 3, "wind_east": -5}.items():
                assert abs(estimate.state[name] - true) < estimate.std[name] < 5
    assert miss < 2 * estimate.std["north"] < 1000  # a fresh start would leave a million


def circling(t):
    """Heading, velocity and place at 25 m/s and 0.1 rad/s, in a wind of (-5, 7) m/s."""
    nose, wind = np.array([np.cos(t / 10), np.sin(t / 10)]), np.array([-5, 7])
    return t / 10, 25 * nose + wind, 250 * np.array([nose[1], 1 - nose[0]]) + wind * t


def test_a_gnss_glitch_is_flown_through_and_a_lasting_jump_keeps_the_wind():
    pf, rng = kalman(airdata.model()), np.random.default_rng(1)
    for t in np.arange(550) / 5:
        _, velocity, place = circling(t)
        jump = np.array([0, 50 * (60 < t < 70 or t > 80)])
        values = [*place + jump + rng.normal(0, 1, 2), 0, *velocity + rng.normal(0, 0.1, 2)]
        names = ["north", "east", "altitude", "velocity_north", "velocity_east"]
        pf.update("pitot", airspeed=25 + rng.normal(0, 0.3), t=t)
        estimate = pf.update("gnss", dict(zip(names, values, strict=True)), t=t)
        pf.input("attitude", roll=0.25, pitch=0, yaw=circling(t + 0.1)[0], t=t)
        if 50 < t < 95:
            assert np.hypot(*estimate.mean[:2] - place) < 4
            assert not estimate.resets
        if 62 < t < 70 or 82 < t < 95:  # either may be right
            assert estimate.health == 1
            assert 45 < estimate.std["east"] < 55
        if 71 < t < 80 or t > 98:
            assert np.hypot(*estimate.mean[:2] - place - jump) < 2 * estimate.std["east"] < 10
            assert (estimate.health, estimate.resets) == (0, t > 98)
        if t > 50:
            assert estimate.std["north"] < 10
            for name, true in {"wind_north": -5, "wind_east": 7}.items():
                assert abs(estimate.state[name] - true) < estimate.std[name] < 1.5


def test_patience_ends_for_a_track_that_drifts_away():
    def move(x, noise, step):
        return {"x": x.x + x.v * step.dt, "v": x.v + noise.e}

    def meter(x, step):
        return {"z": x.x}

    states = {"x": State(Gaussian(0, 10)), "v": State(Gaussian(0, 10))}
    sensor = Sensor(meter, {"z": Gaussian(0, 1)}, patience=10)
    pf = kalman(Model(states, Motion(move, {"e": Gaussian(0, 0.01)}), {"meter": sensor}))
    for t in range(80):
        estimate = pf.update("meter", z=(z := 20 * max(t - 40, 0)), t=t)
        if t > 44:
            assert abs(estimate.state["x"] - z) < 2 * estimate.std["x"]
        assert t > 50 or not estimate.resets
    assert (estimate.resets, estimate.health) == (1, 0)
    assert estimate.state["v"] == pytest.approx(20, abs=0.1)
    with pytest.raises(ModelError, match="patience"):
        Sensor(meter, {"z": Gaussian(0, 1)}, patience=-1)


def ran(log):
    command = [sys.executable, "-m", "rtpf_launch", "run", "airdata", log, "--json"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "makes no message" not in done.stderr
    return json.loads(done.stdout)


def test_the_rig_reads_mavlink_with_each_kind_of_magnetometer(tmp_path):
    sender, frames = Sender(), []
    for k in range(1, 301):
        t, ms = k / 5, 200 * k
        _, velocity, (north, east) = circling(t)
        yaw, course = circling(t + 0.1)[0], np.degrees(np.arctan2(*velocity[::-1])) % 360
        field = Rotation.from_euler("xyz", (0.25, 0, yaw)).inv().apply([200, 0, 400])
        field = {f"{axis}mag": round(x) for axis, x in zip("xyz", field, strict=True)}
        fix = {"lat": round(1e8 + north / 0.0110608), "lon": round(1e8 + east / 0.0109639)}
        fix |= {"vel": round(100 * np.hypot(*velocity)), "cog": int(100 * course), "fix_type": 3}
        frames += [
            sender.frame("GPS_RAW_INT", time_usec=1000 * ms, **fix),
            sender.frame("ATTITUDE", time_boot_ms=ms, roll=0.25, yaw=yaw),
            sender.frame("VFR_HUD", airspeed=25),
        ]
        if k > 200:
            gauss = {name: x / 1000 for name, x in field.items()}
            frames.append(sender.frame("HIGHRES_IMU", time_usec=1000 * ms, **gauss))
        kind, stamp = (
            ("SCALED", {"time_boot_ms": ms}) if k > 100 else ("RAW", {"time_usec": 1000 * ms})
        )
        frames.append(sender.frame(f"{kind}_IMU", **stamp, **field))
    (log := tmp_path / "plane.tlog").write_bytes(tlog(frames))
    summary = ran(log)
    assert summary["nodes"]["source"]["counters"]["mapped"] == 4 * 300
    assert [summary["state"][f"wind_{x}"] for x in ("north", "east")] == pytest.approx(
        [-5, 7], abs=1
    )
    found = summary["calibration"]["magnetometer"]["value"]
    assert found["field_north"] == pytest.approx(200, abs=10)


def test_the_rig_reads_a_px4_log_of_an_aircraft_at_rest(data):
    summary = ran(data / "px4/sample_log_small.ulg")
    assert summary["nodes"]["filter"]["counters"]["inputs"] > 300
    assert np.hypot(summary["state"]["north"], summary["state"]["east"]) < 5
    assert summary["calibration"]["pitot"]["status"] == "unobservable"


def test_a_linearised_state_and_an_initial_input_give_the_extended_kalman_filter():
    model = Model(
        {"x": State(Gaussian(2, 0.1), linearise=True)},
        Motion(lambda x, noise, step: {"x": x.x**2 + step.u.push + noise.e}, {"e": Gaussian(0, 1)}),
        {"meter": Sensor(lambda x, step: {"z": x.x}, {"z": Gaussian(0, 1)})},
        inputs={"lever": Input("push", initial=3)},
    )
    pf = kalman(model)
    pf.predict(0)
    estimate, variance = pf.update("meter", z=8, t=1), 0.4**2 + 1
    assert estimate.state["x"] == pytest.approx(7 + variance / (variance + 1))
    assert estimate.cov[0, 0] == pytest.approx(variance / (variance + 1))


@pytest.mark.parametrize(("turn", "bank", "hidden"), [(0, 0, 3), (1, 0, 1), (1, 0.7, 0)])
def test_a_compass_covers_soft_iron_and_says_what_it_has_not_seen(turn, bank, hidden):
    rng, t, scores = np.random.default_rng(2), np.linspace(0, 12, 300), []
    angles = np.column_stack([bank * np.sin(1.7 * t), bank / 3 * np.cos(2.3 * t), turn * t])
    sensor = Rotation.from_euler("xyz", angles) * Rotation.from_euler("z", np.pi / 2)
    for _ in range(10):
        soft = np.eye(3) + rng.normal(0, np.where(np.eye(3), 0.04, 0.02))
        readings = sensor.inv().apply([20, 3, 45]) @ soft + [12, -7, 20]
        columns = np.hstack([readings, angles]) + rng.normal(0, [0.3] * 3 + [0.01] * 3, (300, 6))
        names = ["x", "y", "z", "roll", "pitch", "yaw"]
        found = Compass(mounting=(0, 0, 90)).fit(dict(zip(names, columns.T, strict=True)))
        assert len(found.unobserved) == hidden
        std = np.sqrt(found.cov.diagonal()[:3])
        assert np.sum(std < 10) == 3 - hidden
        scores.append((found.mean[:3] - [12, -7, 20]) / std)
    assert np.mean(np.square(scores)) < 1.7


@pytest.mark.parametrize("options", [{"mounting": [1, 2]}, {"lever_arm": "abc"}, {"gust": 0}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        airdata.model(**options)
