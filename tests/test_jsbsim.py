import csv
import itertools
import json
import math
import shutil
import subprocess
from pathlib import Path

import jsbsim
import numpy as np
import psutil
import pytest
from pyproj import Geod
from scipy.spatial.transform import Rotation

from desk import Desk
from harness import PATIENCE, Link
from rtpf.functions import Step
from rtpf.models.terrain import Terrain
from rtpf_launch import sourcing
from rtpf_launch.rig import load_rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.source_node import Playing
from rtpf_nodes.sources.jsbsim_aircraft import without_connections
from rtpf_nodes.sources.jsbsim_flight import fly
from rtpf_nodes.sources.jsbsim_plan import Flight
from rtpf_sims.terrain import hills

RIG, NED = "terrain-jsbsim", ("north", "east", "down")
TURNS = [{"duration": 5}, {"duration": 20, "bank": 25}, {"duration": 20, "bank": -25}]


def flown(seconds, fields=(), ground=None, **options):
    flight = Flight(**options)
    records = itertools.islice(fly(flight, fields, ground=ground), round(seconds * flight.rate))
    rows = [record.fields for record in records]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def triple(columns, form, axes="xyz"):
    return np.column_stack([columns[form.format(axis)] for axis in axes])


def simulated(folder, *changes, seconds=60):
    rig = load_rig(RIG, [f"source.duration={seconds}", *changes])
    sourcing.source(rig, Playing("source"), None, log := folder / "log.jsonl", False)
    return [json.loads(line) for line in log.read_text().splitlines()]


def column(messages, topic, name):
    return np.array([each[name] for each in messages if each["topic"] == topic])


def test_the_plan_is_held_and_mounted_sensors_agree_with_the_path(capfd):
    arm, mounting, wind, field = [2.0, -3.0, 1.0], [17, -11, 57], [5, -8, 0], [2e-5, 1e-6, 4e-5]
    start = {"latitude": -33, "longitude": 151, "height": 900, "heading": 120}
    imu, plan = {"lever_arm": arm, "mounting": mounting}, [*TURNS, {"duration": 40, "height": 950}]
    own = flown(
        85, ["position/h-sl-meters"], start=start, plan=plan, wind=wind, imu=imu, field=field
    )
    assert capfd.readouterr() == ("", "")
    assert np.degrees([own[k][0] for k in ("latitude", "longitude", "yaw")]) == pytest.approx(
        [-33, 151, 120], abs=1e-3
    )
    assert np.degrees(own["roll"][[200, 1200, 2200]]) == pytest.approx([0, 25, -25], abs=1.5)
    assert own["altitude"][:2250] == pytest.approx(900, abs=12)
    assert own["position/h-sl-meters"][-1] == pytest.approx(950, abs=3)
    velocity = triple(own, "{}_speed", NED)
    assert np.linalg.norm(velocity - wind, axis=1) == pytest.approx(own["airspeed"], abs=0.01)

    attitude = Rotation.from_quat(triple(own, "q{}", "xyzw"))
    sensor = attitude * Rotation.from_euler("ZYX", mounting[::-1], degrees=True)
    assert np.abs(sensor.apply(triple(own, "mag_{}")) - field).max() < 1e-12
    turned = (sensor[:-2].inv() * sensor[2:]).as_rotvec() / 0.04
    assert np.std(turned - triple(own, "gyro_{}")[1:-1]) < 1e-3
    velocity += np.gradient(attitude.apply(arm), 0.02, axis=0)
    gravity = (np.gradient(velocity, 0.02, axis=0) - sensor.apply(triple(own, "accel_{}")))[2:-2]
    assert gravity.mean(axis=0) == pytest.approx([0, 0, 9.793], abs=0.01)
    # Over half a second, since differences cannot follow a step of the ailerons.
    assert gravity[:4200].reshape(-1, 25, 3).mean(axis=1).std(axis=0).max() < 0.02


@pytest.mark.parametrize("mounting", [None, [6, 11, 0]])
def test_the_radar_and_its_model_agree_with_the_geometry(mounting):
    ground, arm = hills(), [-2.0, 3.0, 1.0]
    radar, start = {"lever_arm": arm, "mounting": mounting}, {"latitude": 50, "longitude": 8}
    own = flown(45, ground=ground, rate=2, plan=TURNS, radar=radar, start=start)
    north, east = LocalFrame(*np.radians([50, 8])).local(own["latitude"], own["longitude"])
    attitude, beam = Rotation.from_quat(triple(own, "q{}", "xyzw")), np.array([0.0, 0, 1])
    if mounting:
        beam = (attitude * Rotation.from_euler("ZYX", mounting[::-1], degrees=True)).apply(beam)
    foot = np.c_[north, east, -own["altitude"]] + attitude.apply(arm)
    foot += own["clearance"][:, None] * beam
    assert -foot[:, 2] == pytest.approx(ground(foot[:, 0], foot[:, 1]), abs=0.3)

    model = Terrain(ground, lever_arm=arm, mounting=mounting)
    sensor, state = model.sensors["radar"], np.c_[[30.0, -40, 0, 0, 5]]
    contexts = np.c_[north - 30, east + 40, own["altitude"] + 5]
    contexts = np.c_[contexts, triple(own, "{}", ("roll", "pitch", "yaw"))].tolist()
    steps = (Step(0.0, None, None, sensor.nominal, sensor.context_type(*c)) for c in contexts)
    expected = [model.expect(sensor, state, step).item() for step in steps]
    assert np.sqrt(np.mean((expected - own["clearance"]) ** 2)) < (0.3 if mounting else 1e-3)


def test_stated_errors_are_seeded_and_of_their_size(tmp_path):
    stated = "{clearance={noise=2, scale=1.1, bias=5, drift=0.1}, altitude={walk=3, truth='b'}}"
    exact = simulated(tmp_path, "seed=1", "source.errors={}")
    changes = [f"source.errors={{'meas/radar'={stated}}}"]
    erring, again, other = (simulated(tmp_path, f"seed={n}", *changes) for n in (1, 1, 2))
    assert erring == again != other
    t, true = (column(exact, "meas/radar", name) for name in ("t", "clearance"))
    noise = column(erring, "meas/radar", "clearance") - (1.1 * true + 5 + 0.1 * t)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.25)
    walk = column(erring, "meas/radar", "altitude") - column(exact, "meas/radar", "altitude")
    assert walk == pytest.approx(column(erring, "truth", "b"))
    assert np.diff(walk).std() == pytest.approx(3 * 0.1**0.5, rel=0.1)
    inertial = column(erring, "meas/radar", "north") + column(erring, "truth", "north_error")
    assert inertial == pytest.approx(column(erring, "truth", "north"), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("source.aircraft=c127p", "no aircraft 'c127p'; it has c172p"),
        ("source.aircraft=none.xml", "cannot fly .*none.xml"),
        ("source.start.speed=5", "cannot trim c172p for level flight at 5 m/s"),
        ("source.start.heigth=5", "start.heigth is not a known key"),
        ("source.plan=[{duration=60, height=100}]", r"flew into the ground at t = \d+"),
        ("source.errors={'meas/rader'={}}", "the map has no sensor 'meas/rader'"),
        ("source.errors={'meas/radar'={range={noise=1}}}", "meas/radar has no 'range'"),
        ("options.lever_arm=[1, 2]", "'lever_arm' must be three numbers"),
    ],
)
def test_mistakes_are_named(tmp_path, change, complaint):
    with pytest.raises(UsageError, match=complaint):
        simulated(tmp_path, change, seconds=200)


def test_a_misspelt_property_is_not_created():
    with pytest.raises(UsageError, match=r"did you mean velocities/vc-kts\?"):
        flown(1, ["velocities/vc-kt"])


def test_an_aircraft_opens_none_of_the_files_or_ports_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(jsbsim.get_default_root_dir(), "aircraft", "c172p"), "own")
    file, end = Path("own", "c172p.xml"), "</fdm_config>"
    output = f'<output name="{tmp_path}/out.csv" type="CSV" rate="10"><rates>ON</rates></output>'
    file.write_text(file.read_text().replace(end, output + end))
    assert flown(1, aircraft=str(file))["airspeed"] == pytest.approx(52, abs=1)
    assert [each.name for each in tmp_path.iterdir()] == ["own"]
    file.write_text('<fdm_config><input port="1"/><system><input>a</input></system></fdm_config>')
    assert [each.tag for each in without_connections(file).iter()][1:] == ["system", "input"]


def test_positions_in_another_frame_than_the_maps_are_refused():
    desk = Desk(origin=(0.1, 0.2), map_origin=(0.1, 0.2))
    assert desk.give("meas/a", t=0.0, y=1.0)
    desk.filtering.tracking.place(desk.filtering.fleet.track(""), (0.5, 0.2))
    assert not desk.give("meas/a", t=1.0, y=1.0)
    assert "give [origin] latitude = 28.64" in desk.tally.last_error


def test_the_c172p_finds_itself_over_jacksboro_through_the_nodes_despite_a_restart(bench, data):
    grid = f"--set=options.grid={data}/jacksboro/jacksboro_fault_dem.npz"
    truths = simulated(bench.folder, "seed=1", grid.removeprefix("--set="), seconds=180)
    assert math.hypot(*(column(truths, "truth", f"{k}_error")[0] for k in NED[:2])) == 300
    link = Link(None, bench.listen(sink := bench.endpoints[0]))
    options = [
        "--seed=1",
        "--speed=0",
        "--duration=180",
        "--deadline=10",
        "--json",
        "-o",
        "out.csv",
    ]
    options += [grid, "--set=source.lockstep=true", f"--set=filter.publish={sink}"]
    launch = bench.start("launch", RIG, *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    link.next("estimate", lambda fields: fields["t"] >= 10)
    (source,) = [c for c in psutil.Process(launch.pid).children() if "source" in c.cmdline()]
    source.kill()
    out, err = launch.communicate(timeout=2 * PATIENCE)
    assert launch.returncode == 0, err
    assert "flies the same flight again" in err
    summary = json.loads(out)
    assert summary["calibration"]["radar"]["value"]["scale"] == pytest.approx(1.03, abs=0.01)

    with (bench.folder / "out.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["t"]) >= 60]
    assert len(rows) == 1201
    north, east = (column(truths, "truth", axis)[600:] for axis in NED[:2])
    origin = np.degrees([[truths[0]["longitude"]], [truths[0]["latitude"]]]).repeat(1201, axis=1)
    earth, bearing = Geod(ellps="WGS84"), np.degrees(np.arctan2(east, north))
    true = earth.fwd(*origin, bearing, np.hypot(north, east))[:2]
    found = np.array([[float(row[k]) for row in rows] for k in ("longitude_deg", "latitude_deg")])
    assert np.sqrt(np.mean(earth.inv(*true, *found)[2] ** 2)) <= 15
