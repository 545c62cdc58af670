import signal
from pathlib import Path
from random import Random

import pytest

from desk import Desk
from linear import Ticks
from rtpf_nodes import recording
from rtpf_nodes.filter.replay import Replay, Unrepeatable
from rtpf_nodes.filter.steps import Pace

STORED = Path(__file__).parent / "stored"
RADAR = {"range": 1414.0, "bearing": 0.785}


def timeless(estimates):
    return [
        {k: v for k, v in e.items() if k not in ("elapsed", "overran", "seq")} for e in estimates
    ]


def eventful(seed):
    """A fleet under deadlines, with everything that a clock can decide. The journal starts late."""
    random, desk, work = Random(seed), Desk(particles=3000, deadline=1.0), iter(())
    filtering = desk.filtering
    filtering.pf._engine.pacer.clock = filtering.mender.pf._engine.pacer.clock = Ticks(0.01)
    for k in range(400):
        if k in (40, 300):
            list(work), filtering.mend_all()
            desk.sent = desk.sent if k > 40 else []
            filtering.begin_journal("filter", {})
        vehicle = random.choice(["", "", "v/"])
        topic = vehicle + random.choice(["meas/a", "meas/b", "input/drive", "input/wheel"])
        t = k % 250 / 10 - random.choice([0, 0, 0, 0.1, 0.55]) + 30 * (k > 200 and k < 250)
        fields = dict.fromkeys(("y", "speed", "distance"), random.gauss(0, 0.1) + 50 * (k == 99))
        desk.give(topic, False, Pace(random.uniform(0.02, 0.2), 0.0, k % 5 == 0), t=t, **fields)
        if random.random() < 0.5:
            filtering.prepare()
        if k == 150:
            desk.command(action="reset", state={"x": 1})
        if k == 350:
            filtering.expire("v")
        for _ in range(random.randint(0, 20)):
            if next(work, "done") == "done" and filtering.unmended:
                work = filtering.mend(Pace(0.1))
    list(work), filtering.finish()
    return desk


def replayed(parts, **options):
    again = Desk(particles=3000, deadline=1.0, **options)
    replay = Replay(lambda setup: again.filtering)
    for part in parts:
        replay.take(part)
    return again, replay


@pytest.mark.parametrize("seed", range(3))
def test_a_journal_repeats_every_estimate_bit_for_bit(seed):
    desk = eventful(seed)
    again, _ = replayed(desk.of("journal/filter"), options={"seed": 99})
    assert {"deadline", "predict"} <= {each["stop"] for each in desk.of("estimate")}
    for topic in ("estimate", "v/estimate"):
        assert len(desk.of(topic)) > 80
        assert timeless(again.of(topic)) == timeless(desk.of(topic))


def test_a_journal_with_a_gap_goes_on_at_its_next_state_and_a_wrong_one_is_refused():
    parts = (desk := eventful(0)).of("journal/filter")
    again, replay = replayed(parts[:2] + parts[3:])
    assert replay.gaps == 1
    assert timeless(again.of("estimate")[-30:]) == timeless(desk.of("estimate")[-30:])
    with pytest.raises(Unrepeatable, match="comes out otherwise"):
        replayed(parts, options={"quasi": False})
    random = Random(1)
    for _ in range(40):
        part = bytearray(parts[1]["part"])
        part[random.randrange(200)] = random.randrange(256)
        try:
            again, _ = replayed([parts[0], parts[1] | {"part": bytes(part)}])
        except Unrepeatable:
            continue
        count = len(again.of("estimate"))
        assert [e["state"] for e in again.of("estimate")] == [
            e["state"] for e in desk.of("estimate")[:count]
        ]


def estimates(path):
    return timeless(fields for _, topic, fields in recording.read(path) if topic == "estimate")


def test_a_live_run_with_deadlines_and_calibration_replays_from_its_recording(bench):
    options = ["--set", "filter.n_max=60000", "--inject", "delay radio 0..1 30%"]
    bench.summary("launch", "beacons", "--duration", 20, "--speed", 10, "--deadline", 0.0005,
                  *options, "-o", "live.mcap")  # fmt: skip
    live = estimates(bench.folder / "live.mcap")
    assert any(each["stop"] == "deadline" for each in live)
    assert any(each.get("late") for each in live)
    assert live[-1]["calibration"]["radio"] > 0
    assert bench.summary("run", "beacons", "live.mcap", "-o", "again.mcap")["replayed"]
    assert estimates(bench.folder / "again.mcap") == live

    other = bench.run("run", "beacons", "live.mcap", "--particles", 500, "-o", "other.mcap")
    assert "estimated anew, not replayed: filter.n_max" in other.stderr
    assert bench.summary("run", "beacons", "other.mcap")["replayed"]


def test_a_recording_cannot_name_python_to_run(bench):
    bench.write("rule.py", "import rtpf\nopen('ran', 'w')\nrule = lambda: rtpf.Fixed(100)")
    rig = bench.write("rig.toml", 'model = "radar"')
    log = bench.write_log("log.jsonl", [("meas/radar", {"t": 0} | RADAR)])
    bench.summary(
        "run", rig, log, "--set", 'filter.rule={"rule.py\\u003arule"=true}', "-o", "a.mcap"
    )
    (bench.folder / "ran").unlink()
    assert not bench.summary("run", rig, "a.mcap")["replayed"]
    assert not (bench.folder / "ran").exists()


FRAGILE = """
from rtpf import Gaussian, Model, Motion, Sensor, State

def sense(x, step):
    return {"y": x.x + 0 / (step.t - 3)}

model = Model({"x": State(Gaussian(0, 50))},
              Motion(lambda x, e, step: {"x": x.x + e.w * step.dt**0.5}, {"w": Gaussian(0, 0.1)}),
              {"a": Sensor(sense, {"y": Gaussian(0, 1)})})
"""


def test_t3_a_node_pauses_obeys_survives_its_model_and_resumes_after_a_kill(bench):
    bench.write("fragile.py", FRAGILE)
    rig = bench.write("rig.toml", 'model = "fragile.py:model"\nfilter.state = "state"')
    link = bench.node("filter", rig, "--set", "filter.rate=50")
    link.send("command/filter", id=1, action="reset", state={"x": 400}, std={"x": 1})
    assert link.next("status/filter", lambda s: s["commands"])["commands"][0]["ok"]
    link.ask("meas/a", t=1.0, y=400.0), link.ask("meas/a", t=2.0, y=400.0)
    link.send("meas/a", t=3.0, y=400.0, seq=7)
    refusal = link.next("refusal")
    assert (refusal["reason"], refusal["source_seq"]) == ("model_error", 7)
    before = link.ask("meas/a", t=4.0, y=400.0)
    present = link.next("present", lambda each: each["t"] > 4)
    assert present["state"]["x"] == pytest.approx(400, abs=0.2)

    status = link.next(
        "status/filter", lambda status: status["stale"] and status["counters"].get("saved")
    )
    assert (status["health"], status["t"]) == (1, 4.0)
    assert 'fragile.py", line 5, in sense' in status["traceback"]
    link.process.send_signal(signal.SIGKILL), link.process.wait()
    link = bench.restart(link, "filter", rig)
    after = link.ask("meas/a", t=5.0, y=400.0, y_std=1e3)
    assert (after["resets"], after["health"]) == (1, 0)
    assert after["cov"][0][0] == pytest.approx(before["cov"][0][0] + 0.01, rel=0.15)
