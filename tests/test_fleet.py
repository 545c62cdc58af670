import csv

import pytest

from desk import Desk, assert_exact, exact


def test_n7_each_vehicle_gets_just_what_a_filter_of_its_own_would_give():
    fleet, lone = Desk(particles=500), {name: Desk(particles=500) for name in ("uav1", "uav10")}
    for k in range(20):
        for sign, (name, own) in zip((1, -1), lone.items(), strict=True):
            t = 1000 * (sign + 1) + k / 4
            for topic, fields in (
                ("input/drive", {"t": t, "speed": sign}),
                ("meas/a", {"t": t + 0.1, "y": sign * k / 4}),
                ("meas/b", {"t": t + 0.1 - 0.3 * (k % 3), "y": sign * k / 4}),
            ):
                fleet.give(f"{name}/{topic}", **fields), own.give(topic, **fields)
    for name, own in lone.items():
        given, wanted = fleet.of(f"{name}/estimate"), own.of("estimate")
        assert len(given) == 60
        assert [(e["state"], e["cov"]) for e in given] == [(e["state"], e["cov"]) for e in wanted]


def test_vehicles_are_capped_and_expire_when_silent():
    desk = Desk(most=2, expire=10.0)
    for name in ("a1", "a2", "a3"):
        desk.give(f"{name}/meas/a", t=0.0, y=1.0)
    assert desk.tally.refused == {"too_many_vehicles": 1}
    tracks = desk.filtering.fleet.tracks
    tracks["a1"].heard, tracks["a2"].heard = 0.0, 5.0
    desk.filtering.expire_silent(11.0)
    assert (list(tracks), desk.tally.counts["expired"]) == (["", "a2"], 1)
    kalman = exact([(7.0, -2.0)])
    assert_exact(desk.give("a3/meas/a", t=7.0, y=-2.0)[0], kalman.mean[0], kalman.cov[0, 0])


def test_what_is_not_fit_takes_no_vehicles_place():
    desk = Desk(most=1)
    desk.give("a1/meas/nothing", t=0.0), desk.give("a2/meas/a", t=0.0, y="text")
    with pytest.raises(ValueError, match="z"):
        desk.command("a3/command/filter", action="reset", state={"z": 1})
    assert desk.give("a4/meas/a", t=0.0, y=1.0)


def test_a_node_takes_only_its_share_and_a_command_only_its_vehicle():
    desk = Desk(particles=200, vehicles=["uav1", "b*"])
    desk.command("b2/command/filter", action="reset", state={"x": 50})
    desk.command(action="off", sensor="b")
    for name in ("uav1/", "uav10/", "b2/", ""):
        desk.give(f"{name}meas/b", t=0.0, y=0.0)
    answers = dict(desk.sent)
    assert {topic: round(each["state"]["x"]) for topic, each in answers.items()} == {
        "uav1/estimate": 0,
        "b2/estimate": 50,
    }
    assert {each["rejected"] for each in answers.values()} == {"disabled"}


def test_a_fleet_split_over_two_nodes_gives_what_one_run_gives(bench):
    rig = bench.write(
        "rig.toml",
        'model = "radar"\nseed = 1\nfilter.rule = { fixed = 300 }\n'
        'fleet.split = { east = ["uav1*"], west = ["uav2", "uav3"] }\n'
        'simulator = { rates = { radar = 10 }, vehicles = ["uav1", "uav10", "uav2", "uav3"] }',
    )
    live = bench.summary("launch", rig, "--duration", 3, "--speed", 0, "-o", "live.csv")
    assert [live["nodes"][name]["counters"]["fused"] for name in ("east", "west")] == [61, 60]
    assert bench.run("simulate", rig, "--duration", 3, "-o", "log.jsonl").returncode == 0
    bench.summary("run", rig, "log.jsonl", "-o", "run.csv")
    live, run = (
        sorted(csv.reader((bench.folder / name).read_text().splitlines()))
        for name in ("live.csv", "run.csv")
    )
    assert live == run
