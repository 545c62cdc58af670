"""The calibrator in rigs, with real processes, and its state on disk."""

import errno
import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from harness import PATIENCE
from rtpf_launch import assembly, finding
from rtpf_launch.rig import load_rig
from rtpf_nodes.errors import UsageError

STORED = Path(__file__).parent / "stored"
MODEL = """
from rtpf import Gaussian, Model, Motion, Sensor, State

def model(spread=1.0):
    def sensor(x, step):
        return {"y": step.p.scale * x.h + step.p.bias}

    return Model(
        {"h": State(Gaussian(0, 20))},
        Motion(lambda x, e, step: {"h": x.h + e.h * step.dt}, {"h": Gaussian(0, 5)}),
        {"baro": Sensor(sensor, {"y": Gaussian(0, 0.1)},
                        parameters={"scale": 1, "bias": Gaussian(0, spread)})},
    )
"""
RIG = 'model = "model.py:model"\n[calibrator]\nsensors.baro = "truth"\nstate = "state.json"\n'
KIND = """
[calibrator.sensors.{}]
kind = "affine"
reference = "meas/gnss"
columns = {{ reading = "y", reference = "height" }}
"""


@pytest.fixture
def rig(bench):
    bench.write("model.py", MODEL)
    return bench.write("rig.toml", RIG + KIND.format("sonar"))


def readings(times):
    for t in times:
        h, noise = t % 7, 0.01 * (-1) ** t
        yield "truth", {"t": t, "h": h}
        yield "meas/gnss", {"t": t, "height": h}
        yield "meas/baro", {"t": t, "y": h + 0.5}
        yield "meas/sonar", {"t": t, "y": 2 * h - 1 + noise}


def send(link, times):
    for topic, fields in readings(times):
        link.send(topic, **fields)


def count(calibration):
    """How many readings the bias rests on."""
    return round((calibration["std"]["bias"] ** -2 - 1) * 0.01)


def resumed(folder, *changes):
    rig = load_rig(str(folder / "rig.toml"), changes)
    calibrating = assembly.build_calibrating(rig, assembly.build_model(rig))
    return calibrating, assembly.open_state(rig, calibrating)


def test_a_kill_after_traffic_has_stopped_and_a_clean_stop_lose_nothing(bench, rig):
    link = bench.node("calibrator", rig)
    send(link, range(40))
    status = link.next("status/calibrator", lambda status: status["counters"].get("used") == 80)
    for _ in range(2):  # a second by the node's own heartbeat
        before = link.next("calibration/baro")
        link.next("status/calibrator")
    link.process.kill()
    link.process.wait()
    assert (count(before), status["refused"]) == (40, {})

    link = bench.restart(link, "calibrator", rig)
    after = link.next("calibration/baro")
    assert count(after) == 40
    assert after["version"] > before["version"] + 10**6  # above any that a flood left unsaved
    assert link.next("calibration/sonar")["value"] == pytest.approx({"scale": 2, "bias": -1}, 0.01)
    send(link, range(40, 50))
    last = link.next("calibration/baro", lambda fields: count(fields) == 50)
    link.process.send_signal(signal.SIGTERM)
    assert link.process.wait(PATIENCE) == 0
    fields = resumed(bench.folder)[0].fields("calibration/baro")
    assert (fields["version"], fields["value"], count(fields)) == (
        last["version"],
        last["value"],
        50,
    )


def test_a_flood_does_not_keep_the_node_from_saving(bench, rig):
    link, done = bench.node("calibrator", rig), threading.Event()

    def flood():
        t = 0
        while not done.is_set():
            send(link, range(t, t := t + 100))

    (sender := threading.Thread(target=flood)).start()
    try:
        seen = link.next("calibration/baro", lambda fields: count(fields) > 100)
        for _ in range(3):
            link.next("status/calibrator")
        link.process.kill()
        link.process.wait()
    finally:
        done.set()
        sender.join()
    assert count(resumed(bench.folder)[0].fields("calibration/baro")) >= count(seen)


def test_a_folder_that_goes_away_is_reported_and_saving_goes_on_after(bench, rig):
    (folder := bench.folder / "card").mkdir()
    link = bench.node("calibrator", rig, "--state", "card/state.json")
    folder.rename(away := bench.folder / "away")
    send(link, range(5))
    status = link.next("status/calibrator", lambda status: "not_saved" in status["refused"])
    assert "card/state.json" in status["last_error"]
    away.rename(folder)
    link.next("status/calibrator", lambda status: "saved" in status["counters"])
    assert not (bench.folder / "state.json").exists()


def test_a_full_disk_leaves_the_earlier_file(bench, rig, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    file, before = resumed(bench.folder)[1], (bench.folder / "state.json").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match=r"state\.json: No space"):
        file.write(file.snapshot(stopped=True))
    assert [
        path.read_bytes() for path in bench.folder.glob("*state*") if path.suffix != ".lock"
    ] == [before]


def test_a_second_calibrator_cannot_take_a_running_nodes_state(bench, rig):
    link = bench.node("calibrator", rig)
    (bench.folder / "other.json").symlink_to("state.json")
    for name in ("state.json", "other.json"):
        with pytest.raises(UsageError, match=f"{name} is in use"):
            resumed(bench.folder, f"calibrator.state={name}")
    link.process.kill()
    link.process.wait()
    assert count(resumed(bench.folder)[0].fields("calibration/baro")) == 0


def test_the_stored_sample_resumes(bench, rig):
    shutil.copy(STORED / "state-1.json", bench.folder / "state.json")
    calibrating = resumed(bench.folder)[0]
    assert count(calibrating.fields("calibration/baro")) == 20
    assert calibrating.fields("calibration/sonar")["value"]["scale"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "change", "words"),
    [
        (lambda text: text[:-40], "seed=1", "damaged"),
        (lambda text: "", "seed=1", "damaged"),
        (lambda text: text.replace("19.0", "18.0"), "seed=1", "checksum"),
        (lambda text: text.replace('_version": 1', '_version": 2'), "seed=1", "format version 2"),
        (lambda text: "[]", "seed=1", "not an rtpf calibrator state"),
        (str, "options.spread=2", "other priors: baro"),
        (str, "calibrator.sensors.sonar.kind=polynomial", "other sensors: sonar"),
        (str, "calibrator.sensors={baro='truth'}", "other sensors: sonar"),
    ],
)
def test_a_damaged_or_foreign_state_is_refused_and_kept(bench, rig, spoil, change, words):
    text = spoil((STORED / "state-1.json").read_text())
    bench.write("state.json", text)
    with pytest.raises(UsageError, match=rf"state\.json.*{words}"):
        resumed(bench.folder, change)
    assert (bench.folder / "state.json").read_text() == text


def test_a_state_belongs_to_the_parameters_of_a_users_function(bench, rig):
    own = "from rtpf.instruments import Function\nf = Function(lambda c, p: p[0] * c.reference, %s)"
    resumed(
        bench.folder, f"calibrator.sensors.sonar.kind={bench.write('own.py', own % {'a': 1})}:f"
    )
    bench.write("own.py", own % {"b": 1})
    finding.run_file.cache_clear()
    with pytest.raises(UsageError, match="other sensors: sonar"):
        resumed(bench.folder, "calibrator.sensors.sonar.kind=own.py:f")


def test_only_the_node_reads_the_rigs_state_unless_asked(bench, rig):
    log, state = bench.write_log("log.jsonl", readings(range(20))), bench.folder / "state.json"
    state.write_text("damaged")
    source, sink = bench.endpoints[:2]
    node = bench.start(
        "calibrator", rig, "--subscribe", source, "--publish", sink, stderr=subprocess.PIPE
    )
    summary = bench.summary("run", rig, log)
    assert [each["refused"] for each in summary["nodes"].values()] == [{}, {}]
    assert "state.json is damaged" in node.communicate(timeout=PATIENCE)[1]
    assert (node.returncode, state.read_text()) == (2, "damaged")
    shutil.copy(STORED / "state-1.json", bench.folder / "own.json")
    summary = bench.summary("run", rig, log, "--state", "own.json")
    assert count(summary["calibration"]["baro"]) == 40
    assert json.loads((bench.folder / "own.json").read_text())["stopped"]


@pytest.mark.parametrize("command", [["run"], ["launch", "--speed=0", "--log"]])
def test_a_rig_that_only_calibrates_needs_no_model(bench, command):
    rig = bench.write("rig.toml", KIND.format("sonar"))
    log = bench.write_log("log.jsonl", readings(range(40)))
    fitted = bench.summary(command[0], rig, *command[1:], log)["calibration"]["sonar"]
    assert fitted["value"] == pytest.approx({"scale": 2, "bias": -1}, abs=0.01)
    assert fitted["status"] == "converged"


def test_the_filter_applies_a_kind_with_its_own_parameters_and_passes_others_by(bench, rig):
    bench.write(rig, 'model = "model.py:model"' + KIND.format("baro") + KIND.format("sonar"))
    link, value = bench.node("filter", rig, "--seed", 1), {"bias": -1, "scale": 2}
    link.send("calibration/baro", t=0, version=1, value={}, cov=[], status="prior")
    for name in ("baro", "sonar"):
        link.send(f"calibration/{name}", t=0, version=2, value=value, std={"bias": 0.01})
    link.send("meas/gnss", t=0, height=3)
    link.send("meas/sonar", t=0, y=3)
    link.ask("meas/baro", t=0, y=5)
    estimate = link.ask("meas/baro", t=1, y=5)
    assert estimate["calibration"] == {"baro": 2}
    assert estimate["state"]["h"] == pytest.approx(3, abs=0.1)
    assert link.next("status/filter")["refused"] == {}
    calibrators = resumed(bench.folder)[0]
    for _ in range(3):
        calibrators.obey("command/calibrator", {"action": "reset"})
    link.send("calibration/baro", **calibrators.fields("calibration/baro"))
    assert link.ask("meas/baro", t=2, y=5)["calibration"] == {"baro": 3}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("calibrator.sensors.baro=true", "calibrator.sensors.baro: should be a table"),
        ("calibrator.sensors.baro=gnss", "'meas/gnss'.*not 'gnss'"),
        ("calibrator.sensors.sonar.kind=afine", "'afine'.*affine"),
        ("calibrator.sensors.sonar.knd=1", "knd is not one of the keys kind"),
        ("calibrator.sensors.sonar.options.order=1", "no option 'order'"),
        ("calibrator.sensors.sonar.columns.z=a", "'z' is not among"),
        ("calibrator.sensors.motion=truth", "'motion' has no parameter"),
        ("calibrator.drift.radar.bias=1", "'radar' has a drift"),
        ("calibrator.state=absent/state.json", "cannot write.*absent"),
    ],
)
def test_a_wrong_calibrator_table_is_named(bench, rig, change, words):
    with pytest.raises(UsageError, match=words):
        resumed(bench.folder, change)


def test_a_rig_starts_from_the_stored_sample_of_a_calibration(bench, rig):
    shutil.copy(STORED / "calibration-1.json", bench.folder / "baro.json")
    saved = json.loads((bench.folder / "baro.json").read_text())
    loaded = load_rig(str(bench.folder / rig), ["calibration.baro=baro.json", "seed=1"])
    model = assembly.build_model(loaded)
    estimate = assembly.build_filter(loaded, model).update("baro", t=0, y=5)
    assert estimate.state["h"] == pytest.approx(3, abs=0.1)  # y = 2 h - 1
    begun = assembly.build_calibrating(loaded, model).calibration("calibration/baro")
    assert begun.value == pytest.approx(saved["value"])
    assert begun.std == pytest.approx(saved["std"])
    assert model.priors["baro"].cov[0, 1] == pytest.approx(saved["cov"][0][1])


def test_the_node_overtakes_a_filter_finds_its_fleet_and_obeys(bench, rig):
    link = bench.node("calibrator", rig)
    link.send("estimate", t=0, calibration={"baro": 5000})
    assert link.next("calibration/baro", lambda f: f["version"])["version"] == 5001
    link.send("status/filter", t=0, vehicles=1, started=7)
    while link.out.recv() != b"\x01":
        pass
    for topic, fields in readings(range(20)):
        link.send(f"uav7/{topic}", **fields)
    link.send("uav7/command/calibrator", t=0, action="freeze", sensor="baro", id=1)
    frozen = link.next("uav7/calibration/baro", lambda fields: "frozen" in fields["details"])
    status = link.next("status/calibrator", lambda status: status["commands"])
    assert (count(frozen), status["commands"][0]["ok"], status["vehicles"]) == (20, True, 1)
    counters = status["counters"]
    assert (counters["received"], counters["used"], counters["references"]) == (80, 40, 40)


def test_a_log_can_freeze_a_calibration(bench, rig):
    freeze = ("command/calibrator", {"t": 9, "action": "freeze"})
    log = bench.write_log("log.jsonl", [*readings(range(10)), freeze, *readings(range(10, 20))])
    assert count(bench.summary("run", rig, log)["calibration"]["baro"]) == 10
