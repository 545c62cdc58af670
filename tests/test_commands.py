import csv
import gzip
import json
import signal
import socket
import subprocess

import numpy as np
import pytest
import zmq

from harness import PATIENCE, Link


def read_table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_the_demo_finds_the_aircraft_and_the_scale(bench):
    # No deadline bites and nothing is shed, so that a slow machine gets the same particles.
    summary = bench.summary(
        "demo",
        "--seed",
        1,
        "--speed",
        10,
        "--deadline",
        60,
        "-o",
        "out.csv",
        "--set",
        "filter.max_age=inf",
    )
    rows = read_table(bench.folder / "out.csv")
    assert float(rows[0]["north_error_std"]) > 150
    assert np.hypot(summary["error"]["north_error"], summary["error"]["east_error"]) < 20
    assert int(rows[0]["n"]) > 20 * summary["n"]
    assert summary["calibration"]["radar"]["value"]["scale"] == pytest.approx(1.03, abs=0.01)
    assert (len(rows), summary["lost_messages"]) == (601, 0)


@pytest.mark.parametrize(
    ("rig", "state", "bound"), [("growth", "x", 6), ("radar", "x", 4), ("beacons", "x", 0.7)]
)
def test_a_ready_made_rig_tracks_its_own_simulation_and_a_seed_repeats(bench, rig, state, bound):
    assert bench.run("simulate", rig, "--duration", 100, "--seed", 5, "-o", "log").returncode == 0
    first, second = (bench.summary("run", rig, "log", "--seed", 1, "-o", "out.csv") for _ in "ab")
    assert first == second
    names = list(first["state"])
    rows = read_table(bench.folder / "out.csv")
    assert list(rows[-1]) == ["t", *names, *(f"{name}_std" for name in names), "n", "ess", "stop"]
    assert float(rows[-1][state]) == first["state"][state]
    lines = map(json.loads, (bench.folder / "log").read_text().splitlines())
    truth = {line["t"]: line[state] for line in lines if line["topic"] == "truth"}
    errors = [float(row[state]) - truth[float(row["t"])] for row in rows if float(row["t"]) > 10]
    assert np.sqrt(np.mean(np.square(errors))) < bound  # once it has found itself


def test_sockets_and_run_give_the_same_estimates(bench):
    bench.run("simulate", "radar", "--duration", 20, "-o", "log")
    common = ("--seed", 1, "--deadline", 60)
    bench.summary("run", "radar", "log", *common, "-o", "run.csv")
    bench.summary("launch", "radar", "--log", "log", "--speed", 0, *common, "-o", "live.csv")
    assert read_table(bench.folder / "run.csv") == read_table(bench.folder / "live.csv")


def test_the_starter_rig_runs_and_is_never_overwritten(bench):
    assert bench.run("init", "mine").returncode == 0
    assert "overwritten" in bench.run("init", "mine").stderr
    options = ("--duration", 60, "--speed", 0, "--seed", 1)
    summary = bench.summary(
        "launch", "mine/rig.toml", *options, "--set", f"filter.publish={bench.endpoints[0]}"
    )
    fitted = summary["calibration"]["baro"]
    assert abs(fitted["value"]["scale"] - 1.02) < 4 * fitted["std"]["scale"] < 0.01
    assert abs(fitted["value"]["bias"] + 4) < 4 * fitted["std"]["bias"] < 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_node_outlives_the_supervisor(bench, how):
    keys, endpoints = ("simulator", "filter", "calibrator"), bench.endpoints[:3]
    changes = [f"--set={key}.publish={ep}" for key, ep in zip(keys, endpoints, strict=True)]
    supervisor = bench.start("launch", "beacons", *changes, stdout=subprocess.PIPE)
    Link(None, bench.listen(endpoints[1])).next("estimate")
    peers = [socket.create_connection(("127.0.0.1", ep.split(":")[-1]), 20) for ep in endpoints]
    supervisor.send_signal(how)
    assert supervisor.wait(PATIENCE) == (0 if how == signal.SIGINT else -how)
    for peer in peers:
        with peer:
            while peer.recv(100):  # until the node has closed its port
                pass


def test_a_node_that_cannot_start_stops_the_launch(bench):
    bench.socket(zmq.PUB).bind(taken := bench.endpoints[0])
    assert_refused(
        bench.run("launch", "radar", f"--set=filter.publish={taken}"), "filter", "in use"
    )


def assert_refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    for word in words:
        assert word in done.stderr.splitlines()[-1]


LINES = [f'{{"topic": "meas/sensor", "t": {t}, "z": {t + 0.5}}}' for t in range(4)]
MODEL = """from rtpf import *
def move(x, noise, step):
    return {"x": x.x + noise.gust}
model = Model({"x": State(Gaussian(0, 1))}, Motion(move), {})
"""


@pytest.mark.parametrize(
    ("rig", "words"),
    [
        ('model = "growth"\n[filter]\ndeadlin = 1', ["filter.deadlin", "filter.deadline?"]),
        ('model = "growth"\ndeadline = 1', ["filter.deadline?"]),
        ('model = "growth"\nfilter.deadline = "1 ms"', ["filter.deadline", "'1 ms'"]),
        ('model = "growth"\nformat = 2', ["format"]),
        ('model = "growth"\n[filter', ["rig.toml", "TOML"]),
        ("seed = 1", ["model is missing"]),
        ('model = "grwoth"', ["model", "'growth'"]),
        ('model = "absent.py:model"', ["model", "absent.py"]),
        ('model = "wrong.py:model"', ["'move'", "wrong.py line 3", "'gust'"]),
        ('model = "broken.py:model"', ["broken.py", "line 2"]),
        ('model = "growth"\nfilter.rule.ess = 5', ["filter.rule.ess", "effective_size"]),
        ('model = "growth"\nfilter.rule.kld.eps = 1', ["filter.rule.kld", "epsilon"]),
        ('model = "growth"\nfilter.rule.kld.cells.v = 1', ["filter", "'v'"]),
        ('model = "growth"\ncalibrator.sensors.sensor = "truth"', ["calibrator.sensors", "prior"]),
    ],
)
def test_a_wrong_rig_or_model_is_named(bench, rig, words):
    bench.write("wrong.py", MODEL)
    bench.write("broken.py", "import rtpf\ndef (")
    log = bench.write("log", "\n".join(LINES))
    assert_refused(bench.run("run", bench.write("rig.toml", rig), log), *words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{LINES[0]}\n\n{LINES[1][:-5]}", ["log line 3"]),
        (f'{LINES[0]}\n{{"t": 1}}', ["log line 2", "topic"]),
        ('{"topic": "meas/sensor", "z": 1}', ["log line 1", '"t"']),
        ("t,z\n0,1", ["log line 1", "JSON"]),
        ("[" * 100_000, ["log line 1"]),
        ("", ["no messages"]),
        (LINES[0].replace("sensor", "radar"), ["line 1", "'radar'", "['sensor']"]),
        (LINES[0].replace('"z"', '"Z"'), ["line 1", "'Z'"]),
        (LINES[0].replace('"z"', '"y"'), ["no reading", "['z']"]),
    ],
    ids=range(9),
)
def test_a_wrong_log_is_named(bench, text, words):
    assert_refused(bench.run("run", "growth", bench.write("log", text)), *words)


def test_a_wrong_line_late_in_a_played_log_fails_the_launch_and_keeps_the_estimates(bench):
    lines = [LINES[0].replace(": 0,", f": {t},") for t in range(20)]
    log = bench.write("log", "\n".join([*lines, "{oops"]))
    done = bench.run("launch", "growth", "--log", log, "--speed", 0, "-o", "out.csv")
    assert_refused(done, "line 21")
    assert len(read_table(bench.folder / "out.csv")) == 20


def test_a_bad_value_in_a_log_is_named_counted_and_passed_over(bench):
    log = bench.write("log", "\n".join(LINES).replace("2.5", "NaN"))
    done = bench.run("run", "growth", log)
    assert done.returncode == 0
    assert "log line 3: 'z' is nan" in done.stderr
    assert "3 fused, 1 refused (not_finite)" in done.stdout
    assert_refused(bench.run("run", "growth", log, "-o", log), "overwrite")


def test_a_log_as_saved_elsewhere_gives_the_same_result(bench):
    bench.write("clean", "\n".join(LINES))
    saved = "\ufeff# flight 7\r\n" + "\r\n\r\n".join(LINES) + "\r\n \r\n"
    (bench.folder / "saved.gz").write_bytes(gzip.compress(saved.encode()))
    clean, other = (
        bench.summary("run", "growth", log, "--seed", 1) for log in ("clean", "saved.gz")
    )
    assert clean == other


@pytest.mark.parametrize(
    "command", [["run", "beacons"], ["launch", "beacons", "--speed=0", "--log"]]
)
def test_plaza1_with_no_truth_given(bench, data, command):
    summary = bench.summary(*command, data / "plaza" / "plaza1.jsonl", "--seed", 1, "-o", "out.csv")
    t, x, y = np.loadtxt(bench.folder / "out.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2)).T
    truth = np.loadtxt(data / "plaza" / "plaza1_truth.csv", delimiter=",", skiprows=1).T
    squares = (x - np.interp(t, truth[0], truth[1])) ** 2 + (
        y - np.interp(t, truth[0], truth[2])
    ) ** 2
    assert len(t) == 13_186
    assert np.sqrt(squares[t > 120].mean()) <= 0.5
    assert summary["calibration"]["radio"]["value"]["scale"] == pytest.approx(1.069, abs=0.01)


def test_one_wild_stamp_is_refused_and_a_confirmed_gap_is_taken(bench):
    times = [0, 1, 2, 1.7e9, 3, 4, 5000, 5001, 5002]
    log = bench.write_log("log", [("meas/radar", {"t": t, "bearing": 0.78}) for t in times])
    summary = bench.summary("run", "radar", log, "--seed", 1)
    assert (summary["t"], summary["estimates"]) == (5002, 8)
    assert summary["nodes"]["filter"]["refused"] == {"gap": 1}


@pytest.mark.parametrize(
    "command", [["run", "beacons"], ["launch", "beacons", "--speed=0", "--log"]]
)
def test_a_logs_old_calibration_gives_way_and_a_stray_topic_is_counted(bench, command):
    bench.run("simulate", "beacons", "--duration", 60, "--seed", 1, "-o", "log.gz")
    old = '{"topic": "calibration/radio", "t": 0, "version": 9999, "value": {"scale": 3}}\n'
    stray = '{"topic": "radio", "t": 0}\n'
    bench.write(
        "log", old + stray + gzip.decompress((bench.folder / "log.gz").read_bytes()).decode()
    )
    summary = bench.summary(*command, "log", "--seed", 1)
    assert summary["nodes"]["filter"]["counters"]["fused"] == 121
    assert sum(node["refused"].get("unknown_topic", 0) for node in summary["nodes"].values()) == 1
