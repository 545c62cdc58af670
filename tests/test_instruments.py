import json

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.optimize import least_squares
from scipy.signal import lfilter

from rtpf import Calibration, Gaussian, Model, Motion, ParticleFilter, Refused, Sensor, State
from rtpf.instruments import (
    Accelerometer,
    Affine,
    Barometer,
    Function,
    Gyroscope,
    Magnetometer,
    Online,
    Pitot,
    Polynomial,
)

OFFSET = np.array([12.0, -7.0, 20.0])
SOFT = np.array([[1.1, 0.05, -0.03], [0.05, 0.95, 0.04], [-0.03, 0.04, 1.0]])
SCALES = np.array([1.02, 0.97, 1.01])
FACES = np.vstack([np.eye(3), -np.eye(3)])
LABELS = ["x_p", "+y", "Z up", "-X", "y_a", "z_down"]


def xyz(points):
    return dict(zip("xyz", np.transpose(points), strict=True))


def three(values, prefix="offset"):
    return np.array([values[f"{prefix}_{axis}"] for axis in "xyz"])


def directions(rng, count, lowest=-1.0):
    height, angle = rng.uniform(lowest, 1, count), rng.uniform(0, 2 * np.pi, count)
    across = np.sqrt(1 - height**2)
    return np.column_stack([across * np.cos(angle), across * np.sin(angle), height])


def tumble(count):
    s = np.linspace(0, 1, count)
    across = np.sqrt(1 - (2 * s - 1) ** 2)
    return np.column_stack([across * np.cos(50 * s), across * np.sin(50 * s), 2 * s - 1])


def circle(count, dip=60.0):
    angle, dip = np.linspace(0, 6 * np.pi, count), np.radians(dip)
    return np.column_stack(
        [np.cos(dip) * np.cos(angle), np.cos(dip) * np.sin(angle), np.full(count, np.sin(dip))]
    )


def noise(rng, shape, kind="white"):
    white = rng.standard_normal(shape)
    if kind == "correlated":
        return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], white, axis=0)
    return np.repeat(white, 10, axis=0)[: len(white)] if kind == "repeated" else white


def hand_turned(rng, poses, rows=150, drift=0.0):
    """Still poses with shaky moves between them, as an accelerometer reads them in m/s²."""
    parts = []
    for before, pose in zip(np.roll(poses, 1, axis=0), poses, strict=True):
        move = np.linspace(before, pose, 60) + 0.1 * rng.standard_normal((60, 3))
        parts += [move, np.tile(pose + drift * rng.standard_normal(3), (rows, 1))]
    true = 9.80665 * np.vstack(parts)
    return true * SCALES + OFFSET / 50 + 0.02 * rng.standard_normal(true.shape)


def stream(online, columns, start=0.0):
    for k, values in enumerate(
        zip(*(np.asarray(c).tolist() for c in columns.values()), strict=True)
    ):
        online.take(start + k / 100, dict(zip(columns, values, strict=True)))
    online.refit()
    return online.calibration


def coverage(trial, truth, runs):
    results = [trial(np.random.default_rng(seed)) for seed in range(runs)]
    return np.mean(
        [abs(r.value[k] - x) < 1.96 * r.std[k] for r in results for k, x in truth.items()]
    )


def offsets(values):
    return {f"offset_{axis}": value for axis, value in zip("xyz", values, strict=True)}


@pytest.mark.parametrize("kind", ["white", "correlated", "repeated"])
def test_affine_intervals_hold(kind):
    x = np.linspace(0, 10, 1000)

    def trial(rng):
        return Affine().fit({"reference": x, "reading": 2 * x + 1 + 0.1 * noise(rng, 1000, kind)})

    assert 0.9 <= coverage(trial, {"scale": 2, "bias": 1}, 100) <= 0.99


@pytest.mark.parametrize(
    ("kind", "bias"),
    [
        (Affine(), 2),
        (Affine(), -5000),
        (Function(lambda c, p: p.scale * c.reference + p.bias, {"scale": 1, "bias": 0}), 2),
    ],
)
def test_intervals_hold_for_noise_that_is_a_share_of_the_reading(kind, bias):
    x = np.logspace(0, 3, 60)

    def trial(rng):
        return kind.fit({"reference": x, "reading": bias + 2 * x * (1 + 0.01 * noise(rng, 60))})

    assert 0.9 <= coverage(trial, {"scale": 2, "bias": bias}, 40) <= 0.99
    assert trial(np.random.default_rng(0)).details["outliers"] == 0


def test_affine_leaves_out_wild_and_missing_rows_and_corrects():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 500)
    reading = 2 * x + 1 + 0.01 * noise(rng, 500)
    reading[::20], reading[1] = 65535, np.nan
    found = Affine().fit({"reference": x, "reading": reading})
    assert found.value == pytest.approx({"scale": 2, "bias": 1}, abs=0.005)
    assert (found.details["outliers"], found.details["rows_used"]) == (25, 474)
    assert Affine().correct(found, {"reading": [7.0]})["reading"] == pytest.approx([3], abs=0.005)


def test_one_reference_value_shows_no_scale():
    reading = 11 + 0.01 * noise(np.random.default_rng(0), 100)
    found = Affine().fit({"reference": np.full(100, 5.0), "reading": reading})
    assert found.status == "unobservable"
    assert found.std["scale"] > 1
    (blind,) = found.unobserved
    assert blind["bias"] / blind["scale"] == pytest.approx(-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", range(3, 30, 3))
def test_an_exact_cubic_through_three_levels_is_unobservable(count):
    x = np.arange(count) % 3 * 1.0
    assert Polynomial(3).fit({"reference": x, "reading": x}).status == "unobservable"


def test_a_cubic_in_kelvin_keeps_its_digits():
    rng = np.random.default_rng(0)
    x, kelvin = rng.uniform(0, 4, 200), rng.uniform(290, 300, 200)
    columns = {"reference": x, "temperature": kelvin}
    columns["reading"] = 1 + 2 * x + 0.1 * x**2 + 1e-3 * (kelvin - 295) ** 3
    kind = Polynomial(2, {"temperature": 3})
    found = kind.fit(columns)
    cubic = 1e-3 * np.array([1e3 - 295.0**3, 3 * 295**2, -3 * 295, 1])
    assert found.mean == pytest.approx([cubic[0], 2, 0.1, *cubic[1:]], rel=1e-8)
    assert kind.correct(found, columns)["reading"] == pytest.approx(x, abs=1e-6)


def test_barometer_against_the_standard_atmosphere():
    rng = np.random.default_rng(0)
    altitude = np.tile([0.0, 1000, 2000, 5000], 20)
    pressure, warmth = np.tile([101325, 89874.6, 79495.2, 54019.9], 20), rng.uniform(0, 40, 80)
    reading = 1.002 * pressure + 50 + 1.5 * (warmth - 20) + 0.1 * noise(rng, 80)
    columns = {"reading": reading, "altitude": altitude, "temperature": warmth}
    found = Barometer(temperature_origin=20).fit(columns)
    assert found.value == pytest.approx({"bias": 50, "scale": 1.002, "temperature_1": 1.5}, 0.01)


@pytest.mark.parametrize(("turned", "status"), [(13.0, "converged"), (0.1, "unobservable")])
def test_pitot_in_wind(turned, status):
    rng, heading = np.random.default_rng(0), np.linspace(0, turned, 600)
    north, east = [[20], [20]] * np.array([np.cos(heading), np.sin(heading)]) + [[5], [-3]]
    columns = {"velocity_north": north + 0.1 * noise(rng, 600), "velocity_east": east}
    columns["reading"] = 1.1 * 0.5 * 1.225 * 20**2 + 3 * noise(rng, 600)
    found = Pitot(reads="pressure").fit(columns)
    assert found.status == status
    assert (abs(found.mean - [1.1, 5, -3]) < 3 * np.sqrt(found.cov.diagonal())).all()
    assert (found.std["scale"] < 0.002) == (status == "converged")


def test_pitot_against_airspeed():
    speed = np.linspace(5, 40, 30)
    kind = Pitot(reads="pressure", density=1.0)
    found = kind.fit({"reference": speed, "reading": 0.45 * speed**2 + 3})
    assert found.value == pytest.approx({"scale": 0.9, "bias": 3})
    assert kind.correct(found, {"reading": [48.0]})["airspeed"] == pytest.approx([10])


def test_a_users_function_has_intervals_that_hold():
    x = np.linspace(0, 2, 40)
    kind = Function(lambda c, p: p.a * np.exp(p.b * c.reference), {"a": 1, "b": Gaussian(0.4, 1)})

    def trial(rng):
        return kind.fit({"reference": x, "reading": 2 * np.exp(0.5 * x) + 0.02 * noise(rng, 40)})

    assert 0.9 <= coverage(trial, {"a": 2, "b": 0.5}, 50) <= 0.99


def test_a_users_redundant_parameters_are_unobserved():
    x = np.linspace(0, 2, 40)
    kind = Function(lambda c, p: (p.a + p.b) * c.volts, {"a": 1, "b": 1}, ["volts"])
    found = kind.fit({"volts": x, "reading": 3 * x + 0.01 * noise(np.random.default_rng(0), 40)})
    assert found.status == "unobservable"
    assert found.unobserved[0]["a"] == pytest.approx(-found.unobserved[0]["b"], rel=1e-3)
    assert found.std["a"] > 1


@pytest.mark.parametrize("kind", ["white", "correlated", "half"])
def test_magnetometer_intervals_hold(kind):
    def trial(rng):
        field = directions(rng, 600, 0.0) if kind == "half" else tumble(600)
        points = 50 * field @ SOFT + OFFSET + 0.5 * noise(rng, (600, 3), kind)
        return Magnetometer(field=50).fit(xyz(points))

    truth = offsets(OFFSET) | {"soft_xx": 1.1, "soft_zz": 1.0, "soft_xy": 0.05, "soft_yz": 0.04}
    assert 0.9 <= coverage(trial, truth, 20) <= 0.99


@pytest.mark.parametrize("unit", [1e-6, 0.01, 7.0])
def test_magnetometer_with_a_long_rest_and_spikes_in_any_unit(unit):
    rng = np.random.default_rng(1)
    field = 50 * np.vstack([np.tile([0, 0, -1], (20_000, 1)), tumble(1000)])
    points = field @ SOFT + OFFSET + 0.3 * noise(rng, field.shape)
    points[::50] += 100 * noise(rng, points[::50].shape)
    found = Magnetometer().fit(xyz(unit * points))
    assert found.status == "converged"
    assert three(found.value) / unit == pytest.approx(OFFSET, abs=0.15)
    true = Magnetometer().correct(found, xyz(unit * (field @ SOFT + OFFSET)))
    assert np.linalg.norm(list(true.values()), axis=0) == pytest.approx(found.value["field"], 0.005)


def test_intervals_hold_for_a_magnetometer_that_saturates():
    def trial(rng):
        points = 50 * tumble(1500) @ SOFT + OFFSET + 0.3 * noise(rng, (1500, 3))
        return Magnetometer().fit(xyz(points.clip(-60, 60)))

    assert coverage(trial, offsets(OFFSET), 10) >= 0.9


@pytest.mark.parametrize("ratio", [3, 5])
def test_strong_soft_iron_is_found(ratio):
    rng, soft = np.random.default_rng(0), SOFT @ np.diag([ratio**0.5, 1, ratio**-0.5]) @ SOFT
    points = 50 * tumble(800) @ soft + OFFSET + 0.3 * noise(rng, (800, 3))
    points[::40] += 30 * noise(rng, (20, 3))
    found = Magnetometer(field=50).fit(xyz(points))
    assert found.status == "converged"
    assert three(found.value) == pytest.approx(OFFSET, abs=0.15)
    assert found.value["soft_xx"] == pytest.approx(soft[0, 0], rel=0.005)


def test_nine_poses_show_very_unequal_scales():
    poses = np.vstack([FACES, (1 - np.eye(3)) / np.sqrt(2)])
    found = Accelerometer(gravity=1).fit(xyz(poses * [1.5, 0.7, 1] + OFFSET / 500))
    assert found.status == "converged"
    assert three(found.value, "scale") == pytest.approx([1.5, 0.7, 1], abs=1e-5)


def calibrate(kind, points, online):
    return stream(Online(kind), xyz(points)) if online else kind.fit(xyz(points))


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("field", [None, 50])
@pytest.mark.parametrize(("level", "dip"), [(0, 60), (0.3, 60), (1, 0), ([0.1, 0.1, 0.5], 70)])
def test_c1_a_turn_about_one_axis_leaves_that_axis_unobserved(level, dip, field, online):
    points = 50 * circle(300, dip) + OFFSET + level * noise(np.random.default_rng(0), (300, 3))
    found = calibrate(Magnetometer(field), points, online)
    assert found.status == "unobservable"
    assert three(found.value)[:2] == pytest.approx(OFFSET[:2], abs=0.25)
    assert three(found.std)[:2].max() < 1
    assert abs(found.value["offset_z"] - 20) < found.std["offset_z"]
    assert any(each.get("offset_z") == pytest.approx(1) for each in found.unobserved)
    assert "until z" in found.advice


@pytest.mark.parametrize("online", [False, True])
def test_c2_an_offset_far_beyond_the_field_is_found(online):
    rng, offset = np.random.default_rng(0), np.array([32768 + 900, 32768 - 400, 32768])
    points = np.round(300 * tumble(500) @ SOFT + offset + 2 * noise(rng, (500, 3)))
    found = calibrate(Magnetometer(), points, online)
    assert found.status == "converged"
    assert three(found.value) == pytest.approx(offset, abs=1)


@pytest.mark.parametrize("spikes", [0, 40])
def test_soft_iron_and_spikes_do_not_make_a_circle_tell_more(spikes):
    rng = np.random.default_rng(0)
    points = 50 * circle(600) @ SOFT + OFFSET + 0.3 * noise(rng, (600, 3))
    points[::30] += spikes * noise(rng, (20, 3))
    found = Magnetometer().fit(xyz(points))
    assert three(found.value)[:2] == pytest.approx(OFFSET[:2], abs=2.5)
    assert (abs(three(found.value) - OFFSET) < three(found.std)).all()


@pytest.mark.parametrize("lowest", [1.0, 0.98, 0.9])
def test_a_magnetometer_that_hardly_turned_claims_nothing_false(lowest):
    rng = np.random.default_rng(0)
    points = 50 * directions(rng, 1000, lowest) @ SOFT + OFFSET + 0.5 * noise(rng, (1000, 3))
    found = Magnetometer().fit(xyz(points))
    assert found.status != "converged"
    assert (abs(three(found.value) - OFFSET) < 3 * three(found.std)).all()


def test_the_real_magnetometer(data):
    found = Magnetometer().fit(xyz(np.loadtxt(data / "magnetometer" / "mag_out.txt")))
    assert found.status == "converged"
    assert three(found.value) == pytest.approx([-68.1, 82.9, -133.5], abs=0.005 * 172)
    assert found.details["radius"] == pytest.approx(172, rel=0.005)


def test_the_quarters_of_a_real_flight_agree_within_their_errors(data):
    (path,) = (path for path in (data / "x8-flight").glob("*.mat") if "MAG" in loadmat(path))
    table = loadmat(path)["MAG"]
    flight = table[(table[:, 1] > 260e3) & (table[:, 1] < 580e3)]
    points = flight[:, 2:5] - flight[:, 5:8]

    def misfit(p):
        soft = p[[[3, 6, 7], [6, 4, 8], [7, 8, 5]]]
        return np.linalg.norm(np.linalg.solve(soft, (points - p[:3]).T), axis=0) - 1

    whole = least_squares(misfit, np.repeat([0.0, 600, 0], 3)).x[:3]
    for part in (points, *np.array_split(points, 4)):
        found = Magnetometer().fit(xyz(part))
        assert (abs(three(found.value) - whole) < 2 * three(found.std)).all()


def test_a_real_magnetometer_that_was_not_tumbled(data):
    table = np.loadtxt(data / "imu" / "sensor_data.csv.gz", delimiter=",", skiprows=1)
    found = Magnetometer().fit(xyz(table[:, 7:]))
    assert found.status != "converged"
    # At rest it reads 44 µT, near the Earth's field, so its offsets are small.
    assert (abs(three(found.value)) < 2 * three(found.std)).all()
    assert abs(found.value["field"] - 44) < 2 * found.std["field"]


@pytest.fixture
def session(data):
    path = data / "accelerometer" / "annotated_session.csv"
    table = np.loadtxt(path, str, delimiter=",", skiprows=1)
    return {"part": table[:, 0]}, table[:, 2:].astype(float)


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("labels", [True, False])
def test_the_real_accelerometer(session, labels, online):
    columns = xyz(session[1][:, :3]) | (session[0] if labels else {})
    found = stream(Online(Accelerometer()), columns) if online else Accelerometer().fit(columns)
    assert three(found.value) == pytest.approx([-6.019, -48.288, -28.966], abs=0.005 * 2048)
    assert three(found.value, "scale") == pytest.approx([208.546, 208.001, 214.785], rel=0.005)
    assert found.status == ("converged" if labels else "unobservable")
    assert ("misalignment" in found.advice) != labels


@pytest.mark.parametrize("online", [False, True])
def test_the_real_gyroscope(session, online):
    kind, columns = Gyroscope(rate=204.8), xyz(session[1][:, 3:]) | session[0]
    columns = {name: np.append(each, each[0]) for name, each in columns.items()}  # ends the turn
    found = stream(Online(kind), columns) if online else kind.fit(columns)
    assert three(found.value) == pytest.approx([1.961, -4.473, -3.651], abs=0.15)
    assert three(found.value, "scale") == pytest.approx([16.678, 16.188, 16.253], rel=0.002)


def test_intervals_hold_for_faces_that_are_not_level():
    def trial(rng):
        poses = FACES + 0.01 * noise(rng, (6, 3))
        true = np.repeat(9.80665 * poses / np.linalg.norm(poses, axis=1)[:, None], 100, axis=0)
        points = true * SCALES + OFFSET / 50 + 0.05 * noise(rng, true.shape)
        return Accelerometer().fit(xyz(points) | {"part": np.repeat(LABELS, 100)})

    truth = offsets(OFFSET / 50) | {"scale_x": 1.02, "misalignment_xy": 0, "misalignment_zx": 0}
    assert 0.9 <= coverage(trial, truth, 50) <= 0.99


def test_intervals_hold_for_found_poses_that_drift():
    def trial(rng):
        return Accelerometer().fit(xyz(hand_turned(rng, directions(rng, 18), drift=0.001)))

    truth = offsets(OFFSET / 50) | {"scale_x": 1.02, "scale_y": 0.97, "misalignment_xy": 0}
    assert 0.9 <= coverage(trial, truth, 25) <= 0.99


@pytest.mark.parametrize("count", [6, 14])
def test_one_row_a_pose(count):
    poses = FACES if count == 6 else directions(np.random.default_rng(0), count)
    found = Accelerometer(gravity=1).fit(xyz(poses * SCALES + OFFSET / 500))
    assert three(found.value) == pytest.approx(OFFSET / 500, abs=1e-5)
    assert three(found.value, "scale") == pytest.approx(SCALES, abs=1e-5)
    assert len(found.unobserved) == (3 if count == 6 else 0)


@pytest.mark.parametrize("kind", [Accelerometer(), Gyroscope()])
def test_three_axes_against_a_moving_reference(kind):
    rng = np.random.default_rng(0)
    true, matrix = 10 * noise(rng, (500, 3)), SOFT + np.triu(SOFT, 1)
    columns = xyz(true @ matrix.T + OFFSET + 0.01 * noise(rng, (500, 3)))
    found = kind.fit(columns | {f"reference_{k}": x for k, x in xyz(true).items()})
    assert found.status == "converged"
    assert np.transpose(list(kind.correct(found, columns).values())) == pytest.approx(
        true, abs=0.06
    )


def test_a_still_gyroscope_shows_only_its_offsets():
    def trial(rng):
        return Gyroscope().fit(xyz(OFFSET + noise(rng, (2000, 3), "correlated")))

    assert 0.9 <= coverage(trial, offsets(OFFSET), 50) <= 0.99
    assert len(trial(np.random.default_rng(0)).unobserved) == 9


@pytest.mark.parametrize(
    ("zero", "rates"),
    [(0, [0, 900, 900, 900]), (0, [-900, -900, 0, -900]), (32768, [0, -900, -900, -900, 0])],
)
def test_a_long_steady_spin_is_not_taken_for_rest(zero, rates):
    true = np.outer(np.repeat(rates, 300), [0, 0, 1])
    found = Gyroscope().fit(xyz(true + zero + OFFSET + noise(np.random.default_rng(0), true.shape)))
    assert three(found.value) == pytest.approx(zero + OFFSET, abs=0.25)


def test_a_filters_sensor_can_use_an_instruments_equation():
    def compass(x, step):
        return Magnetometer().expected(step.p, np.cos(x.heading), -np.sin(x.heading), 0 * x.heading)

    priors = {"offset_x": 0.5, "soft_yy": 2.0}
    sensor = Sensor(compass, dict.fromkeys("xyz", Gaussian(0, 0.02)), parameters=priors)
    motion = Motion(lambda x, e, step: {"heading": x.heading + e.w}, {"w": Gaussian(0, 0.01)})
    model = Model({"heading": State(Gaussian(0, 1))}, motion, {"compass": sensor})
    reading = {"x": np.cos(0.7) + 0.5, "y": -2 * np.sin(0.7), "z": 0.0}
    estimate = ParticleFilter(model, seed=0).update("compass", t=0.0, **reading)
    assert estimate.state["heading"] == pytest.approx(0.7, abs=0.01)


def line(rng, count, bias=1.0):
    x = rng.uniform(0, 10, count)
    return {"reference": x, "reading": 2 * x + bias + 0.1 * noise(rng, count)}


def test_a_long_stream_equals_its_batch_in_bounded_memory():
    columns, online = line(np.random.default_rng(0), 9000), Online(Affine())
    found, batch = stream(online, columns), Affine().fit(columns)
    assert found.mean == pytest.approx(batch.mean, abs=0.2 * batch.std["bias"])
    assert found.std == pytest.approx(batch.std, rel=0.15)
    assert len(online.state()["rows"]["t"]) < Affine.capacity


@pytest.mark.parametrize("options", [{"memory": 3.0}, {"drift": {"bias": 0.05}}])
def test_a_changing_sensor_is_followed(options):
    rng, online = np.random.default_rng(0), Online(Affine(), **options)
    stream(online, line(rng, 2000))
    found = stream(online, line(rng, 2500, bias=1.5), start=20.0)
    assert found.value["bias"] == pytest.approx(1.5, abs=0.04)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(Barometer(), "temperature_1"), (Magnetometer(), "field"), (Pitot(), "wind_east")],
)
def test_a_misspelt_drift_is_refused_at_once(kind, name):
    with pytest.raises(ValueError, match=f"'ofset'.*{name}"):
        Online(kind, drift={name: 0.1, "ofset": 0.1})


def test_a_tumble_after_a_long_rest_converges_online():
    rng = np.random.default_rng(0)
    field = 50 * np.vstack([np.tile([0, 0, -1], (5000, 1)), tumble(3500)])
    found = calibrate(Magnetometer(), field @ SOFT + OFFSET + 0.3 * noise(rng, field.shape), True)
    assert found.status == "converged"
    assert (abs(three(found.value) - OFFSET) < np.minimum(4 * three(found.std), 0.2)).all()


def test_poses_that_come_late_still_count_online():
    rng = np.random.default_rng(0)
    found = stream(Online(Accelerometer()), xyz(hand_turned(rng, directions(rng, 18), rows=500)))
    assert found.details["poses"] >= 18
    assert three(found.value) == pytest.approx(OFFSET / 50, abs=0.006)


def test_a_calibrated_gyroscope_follows_its_offset_at_rest():
    rng, online = np.random.default_rng(0), Online(Gyroscope(), memory=5.0)
    for start, motion, offset in [(0.0, 10, OFFSET), (10.0, 0, OFFSET + 0.1)]:
        true = motion * noise(rng, (1000 + 300 * int(start), 3))
        columns = xyz(true * SCALES + offset + 0.1 * noise(rng, true.shape))
        found = stream(online, columns | {f"reference_{k}": x for k, x in xyz(true).items()}, start)
    assert three(found.value) == pytest.approx(OFFSET + 0.1, abs=0.02)
    assert three(found.value, "scale") == pytest.approx(SCALES, abs=0.003)


def test_the_counts_of_a_coarse_sensor_are_no_outliers():
    x = np.repeat(np.arange(5.0), 100)
    reading = np.round(2 * x + 0.2 + 0.3 * noise(np.random.default_rng(0), 500))
    found = Affine().fit({"reference": x, "reading": reading})
    assert found.mean[::-1] == pytest.approx(np.polyfit(x, reading, 1))


def test_a_restored_stream_goes_on_as_if_unbroken():
    rng, first, second = np.random.default_rng(0), Online(Affine()), Online(Affine())
    stream(first, line(rng, 2500))
    first.take(25.0, {"reference": 1.0, "reading": 3.0})
    state = json.loads(json.dumps(first.state()))
    second.restore(state)
    rest = line(rng, 2000)
    stream(first, rest, 26.0), stream(second, rest, 26.0)
    assert first.state() == second.state()
    for damaged in ({}, state | {"rows": {"t": [1.0]}}, state | {"past": {"version": 1}}):
        with pytest.raises(ValueError, match="saved state"):
            second.restore(damaged)
    with pytest.raises(ValueError, match="Magnetometer"):
        Online(Magnetometer()).restore(state)
    assert first.state() == second.state()


def test_bad_input_is_named():
    with pytest.raises(Refused, match="'reference' is missing"):
        Online(Affine()).take(0.0, {"reading": 1.0})
    for kind, columns, message in [
        (Affine(), {"reading": [1.0]}, "'reference' is missing"),
        (Affine(), {"reading": [1.0], "reference": [1.0, 2.0]}, "differ in length"),
        (Affine(), {"reading": [np.nan], "reference": [1.0]}, "no row"),
        (Magnetometer(), {"x": ["a"], "y": [1], "z": [1]}, "'x' must hold numbers"),
        (Barometer(), {"reading": [1.0]}, "'altitude'"),
        (Gyroscope(), xyz(np.eye(3)) | {"reference_x": [1, 2, 3]}, "'reference_y' is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind.fit(columns)


@pytest.mark.parametrize("kind", [Magnetometer(), Accelerometer()])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8])
def test_a_few_rows_never_converge(kind, count):
    points = directions(np.random.default_rng(count), count) + OFFSET
    assert kind.fit(xyz(points)).status == "unobservable"
    assert kind.fit(xyz(np.zeros((count, 3)))).status == "unobservable"


def test_a_constant_cannot_correct_a_reading():
    with pytest.raises(ValueError, match="degree 0"):
        Polynomial(0).correct(Calibration(1, {"c0": 2.0}), {"reading": [2.0]})
