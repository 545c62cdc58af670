import csv
import json
import os
import select
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

from harness import PATIENCE, Link
from rtpf import Gaussian, Input, Model, Motion, State
from rtpf_launch import lives
from rtpf_launch.plan import plan
from rtpf_launch.rig import load_rig
from rtpf_nodes import recording
from rtpf_nodes.errors import UsageError
from rtpf_sims.simulation import Simulation

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
TROUBLED = """import os, sys, time
from rtpf.models.radar import model
if "filter" in sys.argv:
    if os.path.exists("die"):
        os._exit(7)
    if os.path.exists("hang"):
        print("hanging")
        time.sleep(1000)
"""


def child(launch, command):
    (found,) = [each for each in psutil.Process(launch.pid).children() if command in each.cmdline()]
    return found


def troubled_rig(bench):
    bench.write("troubled.py", TROUBLED)
    rig = f'model = "troubled.py:model"\nfilter.publish = "{bench.endpoints[0]}"\n'
    return bench.write("rig.toml", rig + "simulator = { rates = { radar = 10 }, duration = 600 }")


def status(started, **counters):
    fields = {"t": 1.0, "state": "ready", "refused": {}, "subscribers": []}
    return fields | {"started": started, "counters": counters}


def test_the_delay_doubles_to_a_cap_is_forgotten_and_counters_cover_every_life(monkeypatch):
    now = 0.0
    monkeypatch.setattr(lives.time, "monotonic", lambda: now)
    node, delays = lives.Lives("filter"), []
    for life in range(6):
        assert node.hear(status(life, fused=1), now)
        delays.append(node.die("died"))
        assert not node.hear(status(life, fused=2), now)  # it was still on its way
        now += 2
    assert delays == [0.1, 0.2, 0.4, 0.8, 1, 1]
    node.hear(status(6), now)
    now += 6
    node.hear(status(6, fused=5), 30.0)
    assert [node.restarts[-1][key] for key in ("seconds", "from", "to")] == [2, 1, 30]
    assert node.die("died") == 0.1
    for key in status(0):
        assert not node.hear(status(7) | {key: [None]}, now)
    assert node.summary() == {"counters": {"fused": 17}, "refused": {}, "restarts": 7}


def test_a_killed_simulator_goes_on_and_a_filter_that_hangs_past_the_end_is_replaced(bench):
    sink = bench.endpoints[0]
    options = ["--duration=4", f"--set=filter.publish={sink}", "--set=supervisor.patience=3"]
    launch = bench.start("launch", "radar", *options, "--json", "-o", "out.csv", **PIPES)
    link = Link(None, bench.listen(sink))
    link.next("estimate", lambda fields: fields["t"] >= 0.5)
    child(launch, "simulate").kill()
    link.next("estimate", lambda fields: fields["t"] >= 1.5)
    child(launch, "filter").suspend()
    out, err = launch.communicate(timeout=PATIENCE)
    assert launch.returncode == 0, err
    assert f"filter publishes on {sink}" in err
    assert "the filter sent no heartbeat for 3 s; restarting it" in err
    summary = json.loads(out)
    assert [gap["node"] for gap in summary["restarts"]] == ["simulator", "filter"]
    with (bench.folder / "out.csv").open() as file:
        stamps = [float(row["t"]) for row in csv.DictReader(file)]
    assert stamps[:16] == pytest.approx(np.arange(16) / 10)  # none is lost, and none comes twice
    assert summary["rmse"]["x"] < 15  # it is the same flight
    assert summary["rejected"] == {}


def test_t2_a_killed_player_goes_on_at_its_next_message_though_the_stamps_repeat(bench):
    truths = [("truth", {"t": k % 15 / 10, "k": k}) for k in range(40)]
    log = bench.write_log("log", [("meas/radar", {"t": 0, "bearing": 0.78}), *truths])
    link = Link(None, bench.listen(source := bench.endpoints[0]))
    options = ["--log", log, f"--set=player.publish={source}", "-o", "out.mcap"]
    launch = bench.start("launch", "radar", *options, **PIPES)
    link.next("truth", lambda fields: fields["k"] >= 17)
    child(launch, "play").kill()
    assert "the player was ended by signal 9" in launch.communicate(timeout=PATIENCE)[0]
    assert launch.returncode == 0
    recorded = recording.read(bench.folder / "out.mcap")
    assert [fields["k"] for _, topic, fields in recorded if topic == "truth"] == list(range(40))


def test_a_resumed_simulation_goes_on_from_its_truth_with_its_held_input():
    def move(x, noise, step):
        return {"x": x.x + step.u.speed * step.dt + noise.e}

    motion, inputs = Motion(move, {"e": Gaussian(0, 1e-9)}), {"drive": Input("speed")}
    model = Model({"x": State(Gaussian(0, 1))}, motion, {}, inputs=inputs)
    simulation = Simulation(model, {"drive": 10}, seed=1, script=lambda t, truth: {"speed": 2})
    simulation.resume({"t": 1e6, "x": 5.0})
    truths = [(f["t"] - 1e6, f["x"]) for topic, f in simulation.messages(1e6 + 0.25) if "x" in f]
    assert np.array(truths) == pytest.approx(np.array([(0.1, 5.2), (0.2, 5.4)]))


def test_a_crash_loop_ends_a_finite_launch_and_a_failed_first_start_is_not_repeated(bench):
    rig = troubled_rig(bench)
    impatient = "from rtpf_launch import cli, supervisor; supervisor._HOPELESS = 2; cli.main()"
    command = [sys.executable, "-c", impatient, "launch", rig]
    bench.processes.append(launch := subprocess.Popen(command, cwd=bench.folder, **PIPES))
    Link(None, bench.listen(bench.endpoints[0])).next("estimate")
    bench.write("die", "")
    child(launch, "filter").kill()
    assert b"crash loop: it has died 2 times" in launch.communicate(timeout=PATIENCE)[1]
    assert launch.returncode == 1
    done = bench.run("launch", rig)
    assert done.returncode == 1
    assert done.stderr.endswith("the filter stopped with status 7 before it was ready\n")


def test_a_killed_supervisor_leaves_neither_a_hanging_node_nor_its_folder(bench):
    (temporary := bench.folder / "temporary").mkdir()
    bench.write("hang", "")
    environment = os.environ | {"TMPDIR": str(temporary)}
    launch = bench.start("launch", troubled_rig(bench), env=environment, stdout=subprocess.PIPE)
    assert "hanging\n" in launch.stdout
    children = psutil.Process(launch.pid).children()
    assert len(children) == 3
    assert [each.stat().st_mode & 0o777 for each in temporary.iterdir()] == [0o700]
    handles = [os.pidfd_open(each.pid) for each in children]
    launch.send_signal(signal.SIGKILL)
    for handle in handles:
        assert select.select([handle], [], [], PATIENCE)[0]
        os.close(handle)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("split", "words"),
    [
        ('{ east = ["a*"], west = ["b", "ab"] }', "'a\\*' of east and 'ab' of west overlap"),
        ('{ east = ["*"], west = ["b*"] }', "overlap"),
        ('{ "../east" = ["a"] }', "the name '../east'"),
        ('{ calibrator = ["a"] }', "the name 'calibrator'"),
        ('{ east = ["a"], East = ["b"] }', "only in case"),
        ('{ east = ["a*b"] }', "'a\\*b' is neither"),
    ],
)
def test_a_wrong_split_is_named(split, words):
    with pytest.raises(UsageError, match=words):
        plan(load_rig("radar", [f"fleet.split={split}"]), [], Path(), None)


def test_split_filters_are_pinned_to_a_core_each():
    rig = load_rig("radar", ['fleet.split={ east = ["a"], west = ["b"] }', "filter.core=2"])
    nodes = plan(rig, [], Path(), None)
    assert "--core=2" in nodes["east"].arguments
    assert "--core=3" in nodes["west"].arguments


def test_n7_a_split_fleet_is_filtered_and_recorded_whole(bench):
    names, reading = ["uav1", "uav10", "b"], {"range": 1414.0, "bearing": 0.785}
    sent = [(f"{name}/meas/radar", {"t": k / 10} | reading) for k in range(10) for name in names]
    split = '--set=fleet.split={ east = ["uav1"], west = ["uav10", "b*"] }'
    options = ["--log", bench.write_log("log", sent), "--speed=0", split, "-o", "out.mcap"]
    summary = bench.summary("launch", "radar", *options)
    assert {name: each["estimates"] for name, each in summary["vehicles"].items()} == dict.fromkeys(
        names, 10
    )
    assert [summary["nodes"][name]["counters"]["received"] for name in ("east", "west")] == [10, 20]
    recorded = Counter(topic for _, topic, _ in recording.read(bench.folder / "out.mcap"))
    assert {recorded[f"{n}/{kind}"] for n in names for kind in ("meas/radar", "estimate")} == {10}


def test_a_short_soak():
    soak = Path(__file__).parents[1] / "benchmarks" / "soak.py"
    command = [sys.executable, soak, "--duration=10", "--untimed"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=10 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok   sent = received") == 2
