import json
import math
import signal
import subprocess

import msgpack
import pytest
import zmq

from harness import PATIENCE, Link

IMUS = """
from rtpf import Gaussian, Model, Motion, Sensor, State

def imu(name):
    return Sensor(lambda x, step: {"y": getattr(x, name) + step.p.bias}, {"y": Gaussian(0, 0.1)},
                  parameters={"bias": Gaussian(0, 1)})

model = Model(
    {"a": State(Gaussian(0, 5), resolution=0.1), "b": State(Gaussian(0, 5))},
    Motion(lambda x, e, step: {"a": x.a + e.a * step.dt, "b": x.b + e.b * step.dt},
           {"a": Gaussian(0, 0.1), "b": Gaussian(0, 0.1)}),
    {"imu1": imu("a"), "imu10": imu("b")},
)
"""
RADAR = {"range": 1414.0, "bearing": 0.785}


@pytest.fixture
def imus(bench):
    bench.write("imus.py", IMUS)
    return bench.write("rig.toml", 'model = "imus.py:model"\ncalibrator.sensors.imu1 = "truth"')


def radar_log(bench, count):
    return bench.write_log(
        "log.jsonl", [("meas/radar", {"t": k / 1e3} | RADAR) for k in range(count)]
    )


def test_an_estimate_has_the_fields_of_the_wire_format(bench):
    link = bench.node("filter", "radar", "--particles", 500, "--deadline", 60)
    estimate = link.ask("meas/radar", t=2, seq=41, note="ignored", **RADAR)
    assert estimate["names"] == list(estimate["state"]) == ["x", "y", "vx", "vy"]
    assert estimate["state"]["x"] == pytest.approx(1000, abs=3)
    assert estimate["cov"][1][1] == pytest.approx(estimate["std"]["y"] ** 2)
    expected = {"t": 2, "seq": 0, "n": 500, "stop": "quality", "health": 0, "resets": 0}
    assert (expected | {"source": "meas/radar", "source_seq": 41}).items() <= estimate.items()
    assert 0 < estimate["elapsed"] < 60
    assert link.next("innovation/radar")["fused"] is True
    gated = link.ask("meas/radar", t=3, seq=44, range=9e3)
    assert (gated["seq"], gated["stop"], gated["rejected"]) == (1, "predict", "gated")
    assert link.next("status/filter")["counters"]["lost"] == 2


def test_f8_bad_messages_are_counted_by_reason_and_the_node_goes_on(bench):
    link, good = bench.node("filter", "beacons"), {"range": 5, "beacon_x": 3, "beacon_y": 4}
    link.send("meas/radio", t=0, **good | {"range": math.inf})
    link.send("meas/radio", t=math.nan, **good)
    link.send("input/odometry", t=0, distance=math.nan)
    link.send("meas/radio", t=0, range_std=1.79e308, **good)
    link.send("meas/radio", t=0, range_std=-1, **good)
    link.send("meas/radio", t=0, **good | {"range": "five"})
    link.send("meas/radio", **good)
    link.send("calibration/radio", t=0, version=1, value={"scale": 1}, std={"scale": -1})
    link.send("calibration/radio", t=0, version=1, value=[1])
    for frames in (
        [b"meas/radio", b"\xc1 no"],
        [b"meas/radio", msgpack.packb([1])],
        [b"meas/\xff", msgpack.packb({})],
        [b"meas/radio", bytes(2 << 20)],
        [b"meas/radio"],
        [b"meas/radio", *[msgpack.packb({"t": 0})] * 4],
    ):
        link.out.send_multipart(frames)
    estimate = link.ask("meas/radio", t=1, **good)
    assert estimate["seq"] == 0
    assert all(math.isfinite(value) for row in estimate["cov"] for value in row)
    assert link.next("status/filter")["refused"] == {
        "not_finite": 3,
        "out_of_range": 3,
        "not_a_number": 1,
        "missing_field": 2,
        "not_msgpack": 1,
        "not_a_map": 1,
        "topic": 1,
        "too_large": 1,
        "frames": 2,
    }


@pytest.mark.parametrize("attempt", range(3))
def test_n1_a_log_played_into_a_node_started_at_the_same_moment(bench, attempt):
    source, sink = bench.endpoints[:2]
    link = Link(None, bench.listen(sink))
    player = bench.start("play", radar_log(bench, 20), "--publish", source, "--speed", 0)
    bench.start("filter", "radar", "--subscribe", source, "--publish", sink)
    assert [link.next("estimate")["source_seq"] for _ in range(20)] == list(range(20))
    assert player.wait(PATIENCE) == 0


def test_a_log_longer_than_every_queue_arrives_whole_over_ipc(bench):
    source, sink = "ipc://source", bench.endpoints[0]
    link = Link(None, bench.listen(sink))
    bench.start("play", radar_log(bench, 30_000), "--publish", source, "--speed", 0)
    bench.start("filter", "radar", "--subscribe", source, "--publish", sink, "--particles", 64)
    assert link.next("estimate", lambda e: e["source_seq"] == 29_999)["seq"] == 29_999


def test_n4_the_last_message_after_a_burst_and_a_pause_is_handled(bench):
    link = bench.node("filter", "radar", "--set=filter.max_age=60")  # a busy host must not shed
    for seq in range(300):
        link.send("meas/radar", t=seq / 1e3, seq=seq, **RADAR)
    link.next("estimate", lambda estimate: estimate["source_seq"] == 299)
    link.next("status/filter")
    assert link.ask("meas/radar", t=0.3, seq=300, **RADAR)["seq"] == 300
    link.process.send_signal(signal.SIGTERM)
    assert link.process.wait(PATIENCE) == 0


ODD = """
import time
import numpy as np
from rtpf import Gaussian, Model, Motion, Sensor, State

def sense(x, step):
    values = np.asarray(x.a, dtype=float)
    if step.t == 1000:
        time.sleep(values.size * 1e-6)
    return {"y": np.frombuffer(values.tobytes())}

model = Model(
    {"a": State(Gaussian(0, 5))},
    Motion(lambda x, e, step: {"a": x.a + e.a}, {"a": Gaussian(0, 0.1)}),
    {"odd": Sensor(sense, {"y": Gaussian(0, 1)})},
)
"""


@pytest.fixture
def odd(bench):
    bench.write("odd.py", ODD)
    return bench.write("rig.toml", 'model = "odd.py:model"')


def test_a_function_that_runs_in_numpy_is_named_once_and_in_the_summaries(bench, odd, capfd):
    log = bench.write_log("log.jsonl", [("meas/odd", {"t": t, "y": 0}) for t in range(9)])
    done = bench.run("run", odd, log, "--json")
    (cause,) = json.loads(done.stdout)["nodes"]["filter"]["unfused"]
    assert "odd" in cause
    assert "runs in NumPy" in cause
    assert done.stderr.count(cause) == 1
    assert bench.summary("launch", odd, "--log", log, "--speed", 0)["nodes"]["filter"][
        "unfused"
    ] == [cause]

    link = bench.node("filter", odd, "--json")
    link.ask("meas/odd", t=0, y=0)
    assert link.next("status/filter")["unfused"] == [cause]
    link.process.terminate()
    link.process.wait(PATIENCE)
    out, err = capfd.readouterr()
    assert json.loads(out)["unfused"] == [cause]
    assert err.count(cause) == 1


def test_heartbeats_and_a_stop_get_in_during_a_step_of_many_particles(bench, odd):
    link = bench.node("filter", odd, "--particles", 4_000_000)
    link.send("meas/odd", t=1000, y=0)  # four seconds' work
    assert [link.back.recv_multipart()[0] for _ in range(3)] == [b"status/filter"] * 3
    link.process.terminate()
    assert link.process.wait(PATIENCE) == 0
    while link.back.poll(100):
        assert link.back.recv_multipart()[0] != b"estimate"


def test_n7_the_filter_keeps_similar_names_apart(bench, imus):
    link = bench.node("filter", imus, "--seed", 1)
    link.ask("meas/imu1", t=0, y=3.0)
    link.send("meas/imu100", t=0, y=0.0)
    state = link.ask("meas/imu10", t=0, y=-3.0)["state"]
    assert state == pytest.approx({"a": 3, "b": -3}, abs=0.3)
    assert link.next("status/filter")["refused"] == {"unknown_sensor": 1}


def test_n7_the_calibrator_keeps_similar_names_apart_and_interpolates_truth(bench, imus):
    link = bench.node("calibrator", imus)
    for t in range(21):
        link.send("truth", t=t / 2, a=t)
        link.send("meas/imu10", t=t / 2 + 0.125, y=t + 0.45)
        link.send("meas/imu1", t=t / 2 + 0.125, y=t + 0.75)
    result = link.next("calibration/imu1", lambda fields: fields["version"] == 20)
    assert result["value"]["bias"] == pytest.approx(0.5 * 20 / 20.01)
    assert result["std"]["bias"] == pytest.approx(0.1 / 20.01**0.5)


def test_c4_each_estimate_names_the_calibration_it_used(bench, imus):
    link = bench.node("filter", imus, "--seed", 1)
    assert link.ask("meas/imu1", t=0, y=2.5)["calibration"]["imu1"] == 0
    for t, (version, bias) in enumerate([(2, 0.5), (2, 0.5), (1, 3.0)], start=1):
        link.send("calibration/imu1", t=t, version=version, value={"bias": bias}, std={"bias": 0})
        estimate = link.ask("meas/imu1", t=t, y=2.5)
        assert estimate["calibration"] == {"imu1": 2, "imu10": 0}
        assert estimate["state"]["a"] == pytest.approx(2, abs=0.05)


def test_an_endpoint_that_is_taken_or_unsafe_is_refused(bench):
    holder, path = bench.socket(zmq.PUB), bench.folder / "taken"
    holder.bind(bench.endpoints[0])
    holder.bind(f"ipc://{path}")
    log = radar_log(bench, 1)
    for endpoint, words in (
        (bench.endpoints[0], "in use"),
        ("ipc://taken", "another node"),
        (f"ipc://{log}", "ordinary file"),
        ("tcp://*:5600", "insecure"),
        ("5600", "not an endpoint"),
    ):
        done = bench.run("play", log, "--publish", endpoint)
        assert done.returncode == 2
        assert words in done.stderr
    assert path.is_socket()
    assert (bench.folder / log).is_file()


def test_echo_prints_log_lines_of_whole_topics_as_plain_text(bench):
    out = bench.socket(zmq.XPUB)
    out.bind(endpoint := bench.endpoints[0])
    echo = bench.start(
        "echo", endpoint, "--topic", "meas/imu1", "--count", 1, stdout=subprocess.PIPE
    )
    out.recv()
    Link(out, None).send("meas/imu10", t=0)
    Link(out, None).send("meas/imu1", t=1, note="\x1b[2J")
    line = echo.communicate(timeout=PATIENCE)[0]
    assert "\x1b" not in line
    assert json.loads(line) == {"topic": "meas/imu1", "t": 1, "note": "\x1b[2J"}


def test_smoothed_estimates_and_forecasts_are_published(bench):
    settings = ("filter.lag=2", "filter.horizon=5", "filter.proposal=linearised")
    link = bench.node("filter", "radar", "--deadline=60", *(f"--set={each}" for each in settings))
    for t in range(3):
        estimate = link.ask("meas/radar", t=t, **RADAR)
    assert link.next("smoothed")["t"] == 0
    forecast, state = link.next("forecast"), estimate["state"]
    assert forecast["t"] == 7
    assert forecast["state"]["x"] == pytest.approx(state["x"] + 5 * state["vx"], abs=2)
