"""The `attitude` rig: in JSBSim, on a real recording, and in the hand with known faults."""

import gzip
import runpy
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rtpf import Fixed, ParticleFilter
from rtpf.models import attitude, monitor

RIG = (files("rtpf_launch") / "rigs" / "attitude.toml").read_text().partition("[source]")[0]
MAP = "".join(
    f"""
[[map]]
topic = "{topic}"
t = "Time (s)"
[map.fields]
x = {{ field = "{name} X ({unit})", unit = "{unit}" }}
y = {{ field = "{name} Y ({unit})", unit = "{unit}" }}
z = {{ field = "{name} Z ({unit})", unit = "{unit}" }}
"""
    for topic, name, unit in [
        ("input/gyroscope", "Gyroscope", "deg/s"),
        ("meas/accelerometer", "Accelerometer", "g"),
        ("meas/magnetometer", "Magnetometer", "uT"),
    ]
)


def test_it_follows_jsbsim_through_turns(tmp_path):
    benchmark = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "attitude.py"))
    messages = benchmark["flight"](1, 120, tmp_path)
    found = benchmark["scored"](messages)
    assert found["degrees_in_turns"] < 2
    assert found["nees"] < 4
    assert found["degraded"] == 0
    assert found["offset_error_uT"] < 1.5  # of 7
    for part in (benchmark["from_a_turn"], benchmark["coarse"]):
        assert benchmark["scored"](part(messages))["nees"] < 4


def test_it_holds_its_heading_through_a_real_disturbance(bench, data):
    heading, *lines = gzip.decompress((data / "imu/sensor_data.csv.gz").read_bytes()).splitlines()
    kept = [line for line in lines[::4] if float(line.partition(b",")[0]) < 119]  # for speed
    (bench.folder / "imu.csv").write_bytes(b"\n".join([heading, *kept]))
    bench.write("imu.toml", RIG.replace("mounting = [0,", "mounting = [180,") + MAP)
    summary = bench.summary("run", "imu.toml", "imu.csv", "-o", "out.csv")
    assert summary["resets"] == summary["health"] == 0
    assert 375 < summary["rejected"].pop("magnetometer") < 412  # 25 a second
    assert not summary["rejected"]
    table = np.genfromtxt(bench.folder / "out.csv", delimiter=",", names=True)
    still = table[table["t"] > 99]  # the compass alone turns by 150 degrees
    assert np.ptp(still["yaw"]) < np.radians(4)
    assert np.ptp(still["mag_offset_x"]) < 1e-6


def test_an_accelerometer_that_reads_low_at_rest_tells_no_speed(bench, data):
    log = data / "px4/sample_log_small.ulg"
    assert bench.summary("run", "attitude", str(log), "-o", "out.csv")["health"] == 0
    last = np.genfromtxt(bench.folder / "out.csv", delimiter=",", names=True)[-1]
    assert np.degrees([last["roll"], last["pitch"]]) == pytest.approx([1.0, -0.1], abs=0.3)  # PX4's
    assert abs(last["speed"]) < last["speed_std"]


@pytest.mark.parametrize(
    ("speed", "bank", "rate", "arm"), [(40, 0.5, 0.134, (0, 0, 0)), (0, 0, 1.5, (0.5, -0.3, 0.1))]
)
def test_airspeed_and_lever_arm_explain_the_force_of_a_steady_turn(speed, bank, rate, arm):
    model = attitude.model(lever_arm=arm)
    pf = ParticleFilter(model, Fixed(1), marginalise=model.names, regularise=False, seed=1)
    for t in np.arange(0, 12, 0.04).tolist():
        back = Rotation.from_euler("xyz", (bank, 0, rate * t)).inv()
        spin, place = back.apply((0, 0, rate)), back.inv().apply(arm)
        force = np.cross(spin, (speed, 0, 0)) + back.apply(-(rate**2) * place * (1, 1, 0))
        readings = spin, force - back.apply((0, 0, 9.81)), back.apply((20, 0, 45))
        a, b, c = (dict(zip("xyz", each.tolist(), strict=True)) for each in readings)
        pf.input("gyroscope", a, t=t)
        pf.update("accelerometer", b, t=t)
        pf.update("magnetometer", c, t=t)
        state = pf.update("pitot", {"airspeed": speed}, t=t).state
    assert state["speed"] == pytest.approx(speed, abs=1)
    assert [state["roll"], state["pitch"]] == pytest.approx([bank, 0], abs=np.radians(2))


class Hand:
    """A sensor in the southern hemisphere that reads counts, and starts nose up, facing south."""

    DT, MOUNTING, DECLINATION = 0.04, (180, 0, 90), 20

    def __init__(self, offset):
        model = attitude.model(mounting=self.MOUNTING, declination=self.DECLINATION)
        self.pf = ParticleFilter(model, Fixed(1), marginalise=model.names, regularise=False, seed=1)
        self.rng, self.t, self.offset = np.random.default_rng(1), 0.0, np.array(offset)
        self.true = Rotation.from_euler("xyz", (0, 90, 180), degrees=True)
        self.field = Rotation.from_euler("z", self.DECLINATION, degrees=True).apply((300, 0, -400))

    def hold(self, seconds, tumbling=0.0, disturbance=(0, 0, 0)):
        """Returns the last estimate."""
        back = Rotation.from_euler("xyz", self.MOUNTING, degrees=True).inv()
        for _ in range(round(seconds / self.DT)):
            rate = tumbling * np.sin(self.t * np.array([0.9, 0.6, 1.3]))
            world = np.array([(0, 0, -9.81), self.field + disturbance])
            force, field = (back * self.true.inv()).apply(world)
            readings = back.apply(rate) + 0.01, force, field + self.offset
            a, b, c = (
                dict(zip("xyz", self.rng.normal(each, std).tolist(), strict=True))
                for each, std in zip(readings, (0.002, 0.05, 3), strict=True)
            )
            self.pf.input("gyroscope", a, t=self.t)
            self.pf.update("accelerometer", b, t=self.t)
            estimate = self.pf.update("magnetometer", c, t=self.t)
            q = Rotation.from_quat([estimate.state[f"q{part}"] for part in "xyzw"])
            self.error = np.degrees((q.inv() * self.true).magnitude())
            self.true, self.t = self.true * Rotation.from_rotvec(rate * self.DT), self.t + self.DT
        return estimate


def test_it_starts_anywhere_and_tells_a_disturbance_from_a_lost_heading():
    hand = Hand((0, 0, 0))
    hand.hold(hand.DT)
    assert hand.error < 2
    hand.hold(12, tumbling=1)
    assert hand.hold(4).health == 0

    disturbed = hand.hold(15, disturbance=(0, 200, 100))
    assert (disturbed.rejected, disturbed.health, disturbed.resets) == ("gated", 1, 0)
    assert hand.error < 3
    assert hand.hold(1).health == 0

    hand.true = Rotation.from_euler("z", 2) * hand.true  # unseen by the gyroscope
    found = hand.hold(14)
    assert (found.health, found.resets) == (0, 1)
    assert hand.error < 3


def test_it_finds_offsets_as_large_as_the_field():
    hand = Hand((-300, 250, 320))
    hand.hold(25, tumbling=1)
    state = hand.hold(3).state
    assert hand.error < 3
    assert [state[f"mag_offset_{axis}"] for axis in "xyz"] == pytest.approx(hand.offset, abs=15)
    assert [state[f"gyro_bias_{axis}"] for axis in "xyz"] == pytest.approx([0.01] * 3, abs=0.003)
    assert abs(state["speed"]) < 2


@pytest.mark.parametrize(
    ("build", "option"),
    [
        (attitude.model, "lever_arm"),
        (attitude.model, "magnetometer_mounting"),
        (monitor.model, "antenna"),
    ],
)
def test_an_option_that_is_not_three_numbers_is_named(build, option):
    with pytest.raises(ValueError, match=f"'{option}' must be three numbers"):
        build(**{option: [1, 2]})
