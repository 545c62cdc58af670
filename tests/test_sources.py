"""Pacing, injected faults, fleets and lock-step."""

import json
import subprocess

import msgpack
import numpy as np
import pytest
import zmq

from harness import PATIENCE, Link
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import read_log
from rtpf_nodes.source_node import Playing
from rtpf_sims.faults import Injector
from rtpf_sims.schedule import scheduled

TENTHS = [k / 10 for k in range(50)]


def inject(messages, faults):
    cues = scheduled((0, topic, fields, None) for topic, fields in messages)
    return ((cue.topic, cue.fields) for cue in Injector(faults).apply(cues))


def due(stamps, topics=None, received=None):
    topics, received = topics or ["meas/a"] * len(stamps), received or [None] * len(stamps)
    entries = [(0, n, {"t": t}, r) for n, t, r in zip(topics, stamps, received, strict=True)]
    return [cue.due for cue in scheduled(entries)]


def after(start):
    return [start + t for t in TENTHS]


@pytest.mark.parametrize("base", [0, 1e9, -100])
def test_t2_a_log_whose_time_restarts_or_leaps_keeps_its_pace(base):
    assert due(after(40) + after(base)) == pytest.approx(TENTHS + after(4.9), abs=1e-6)


@pytest.mark.parametrize("wild", [1e9, 30, -1e9, float("nan"), "soon", None])
@pytest.mark.parametrize("place", [1, 20, 49])
def test_t2_a_wild_stamp_is_sent_at_once(wild, place):
    stamps, expected = list(TENTHS), list(TENTHS)
    stamps[place], expected[place] = wild, TENTHS[place - 1]
    assert due(stamps) == pytest.approx(expected)


def test_a_wild_first_stamp_costs_nothing():
    assert due([1e9, *TENTHS]) == pytest.approx([0, *TENTHS])


@pytest.mark.parametrize("stamps", [TENTHS + after(65), [0, 5], [100 * t for t in TENTHS]])
def test_t3_real_gaps_are_kept(stamps):
    assert due(stamps) == pytest.approx(stamps)


def test_vehicles_on_different_time_bases_share_one_pace():
    bases = [500, 0, 1.8e9, 30, 300, 320]
    topics = [f"v{base}/meas/a" for base in bases] * len(TENTHS)
    stamps = [base + t for t in TENTHS for base in bases]
    assert due(stamps, topics) == pytest.approx(np.repeat(TENTHS, len(bases)), abs=1e-5)


def test_a_recording_is_paced_as_it_was_received():
    assert due([0, 9, 1, 2], received=[100, 100.5, 100.75, 110]) == [0, 0.5, 0.75, 10]


def test_an_error_comes_after_all_the_lines_before_it():
    def entries():
        yield from ((0, "truth", {"t": t}, None) for t in TENTHS)
        raise UsageError

    seen = []
    with pytest.raises(UsageError):
        seen.extend(scheduled(entries()))
    assert len(seen) == len(TENTHS)


def test_which_sources_are_lossless():
    speeds = (0, 0.5, 1, 2)
    assert [Playing("player", speed).lossless for speed in speeds] == [True, False, False, True]
    assert [Playing("simulator", speed).lossless for speed in speeds] == [True, False, False, False]


def stream(count=100, topics=("meas/a",), **more):
    return [(topic, {"t": k / 100, "y": 1.0, **more}) for k in range(count) for topic in topics]


@pytest.mark.parametrize("recorded", [False, True])
def test_a_loss_leaves_a_gap_and_an_outage_does_not(recorded):
    messages = [(t, f | {"seq": k} if recorded else f) for k, (t, f) in enumerate(stream())]
    span = "from 0.2 to 0.5"
    out, lost = (
        [f for _, f in inject(messages, [fault])]
        for fault in (f"outage a {span}", f"loss a 100% {span}")
    )
    kept = [*range(20), *range(50, 100)]
    assert [f["t"] for f in out] == [f["t"] for f in lost] == [k / 100 for k in kept]
    assert [f["seq"] for f in out] == list(range(70))
    assert [f["seq"] for f in lost] == kept


TOPICS = ["meas/imu1", "meas/imu10", "input/imu1", "uav1/meas/imu1", "uav10/meas/imu1", "truth"]


@pytest.mark.parametrize(
    ("target", "struck"),
    [
        ("imu1", [0, 2, 3, 4]),
        ("input/imu1", [2]),
        ("uav1/imu1", [3]),
        ("uav1/meas/imu1", [3]),
        ("uav*/all", [3, 4]),
        ("all", [0, 1, 2, 3, 4]),
    ],
)
def test_n7_a_bias_strikes_its_target_alone(target, struck):
    messages = stream(1, TOPICS)
    biased = [f["y"] for _, f in inject(messages, [f"bias {target} y=-0.5"])]
    assert biased == [0.5 if index in struck else 1 for index in range(len(TOPICS))]
    assert messages == stream(1, TOPICS)


def test_delays_keep_their_stamps_and_come_in_their_share():
    def arrivals(seed):
        injector = Injector(["delay a 0..0.2 20%", "duplicate a 5%"], seed)
        cues = injector.apply(scheduled((0, *message, None) for message in stream(5000)))
        return list(cues), injector.counts

    cues, counts = arrivals(1)
    assert cues == arrivals(1)[0] != arrivals(2)[0]
    assert [cue.due for cue in cues] == sorted(cue.due for cue in cues)
    lateness = {cue.fields["seq"]: cue.due - cue.fields["t"] for cue in cues}
    late = [each for each in lateness.values() if each > 1e-9]
    assert sorted(lateness) == list(range(5000))
    assert len(late) == counts["injected_delay"] == pytest.approx(1000, abs=100)
    assert len(cues) - 5000 == counts["injected_duplicate"] == pytest.approx(250, abs=60)
    assert max(late) <= 0.2
    assert np.mean(late) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start with"),
        ("outage", "no sensor"),
        ("outage a from", "from needs a number"),
        ("outage a from 2 to 1", "must come after"),
        ("outage a 10 20", "no meaning"),
        ("bias a", "CHANNEL=AMOUNT"),
        ("bias a y=nan", "y needs a number"),
        ("delay a 20%", "needs SECONDS"),
        ("delay a 0.2..0.1", "needs SECONDS"),
        ("loss a", "needs a share"),
        ("loss a 120%", "at most 100%"),
        ("loss a 1% 2%", "twice"),
    ],
)
def test_a_wrong_fault_is_explained(text, cause):
    with pytest.raises(ValueError, match=cause):
        Injector([text])


def test_a_fault_that_matches_nothing_is_reported(caplog):
    list(inject(stream(), ["outage b", "outage a from 5", "bias a y=1 z=1", "bias a y=1"]))
    assert [record.args[0] for record in caplog.records] == [
        "outage b",
        "outage a from 5",
        "bias a y=1 z=1",
    ]


def test_a_simulated_fleet_goes_on_as_it_would_have(bench):
    options = ["radar", "--duration=2", "--seed=1", "--set=simulator.vehicles=4"]
    options += ["--inject=loss all 20%", "--inject=delay uav2/radar 0.15"]
    logs = []
    for more in (["-o", "all.mcap"], ["-o", "rest.jsonl", "--start=1"]):
        assert bench.run("simulate", *options, *more).returncode == 0
        logs.append([line[1:] for line in read_log(bench.folder / more[1])])
    whole, rest = logs
    assert 0.4 < len(rest) / len(whole) < 0.6
    assert rest == whole[-len(rest) :]
    truths = [(topic, fields) for topic, fields in whole if topic.endswith("truth")][:4]
    assert [(topic, f["t"]) for topic, f in truths] == [
        (f"uav{k + 1}/truth", k / 40) for k in range(4)
    ]
    assert len({fields["x"] for _, fields in truths}) == 4
    done = bench.run("simulate", *options, "--inject=outage uav5/radar", "-o", "none.jsonl")
    assert (done.returncode, "'outage uav5/radar' matches none" in done.stderr) == (2, True)


def test_run_injects_and_counts(bench):
    messages = [("meas/radar", {"t": t, "range": 1414, "bearing": 0.785}) for t in TENTHS[:20]]
    log = bench.write_log("log.jsonl", messages)
    nodes = bench.summary("run", "radar", log, "--inject", "outage radar from 1 to 1.5")["nodes"]
    assert nodes["player"]["counters"] == {"injected_outage": 5}
    assert nodes["filter"]["counters"]["fused"] == 15


def pretend_filter(bench, started):
    """Returns once the player and a stand-in for the filter hear each other."""
    out, back = bench.socket(zmq.XPUB), bench.listen(bench.endpoints[0])
    out.bind(bench.endpoints[1])
    back.subscribe("~node/filter")
    while out.recv() != b"\x01~node/player":
        pass
    link = Link(out, back)
    link.next("status/player")
    link.send("status/filter", t=0, started=started, subscribers=["player"])
    return link


def test_lockstep_waits_for_each_answer_and_asks_a_new_filter_again(bench):
    log = bench.write_log("log.jsonl", stream(4, ["uav1/meas/a"]))
    source, sink = bench.endpoints[:2]
    options = ["--publish", source, "--lockstep", sink, "--start=0.01", "--speed=0"]
    player = bench.start("play", log, *options, stderr=subprocess.PIPE)

    def sent_by_next_heartbeat():
        seqs = []
        while True:
            topic, body = link.back.recv_multipart()
            fields = msgpack.unpackb(body)
            if topic != b"status/player":
                seqs.append(fields["seq"])
            elif seqs:
                assert fields["lossless"] is True
                return seqs

    link = pretend_filter(bench, 1)
    link.send("uav1/estimate", t=0, source="uav1/meas/a", source_seq=0)
    assert sent_by_next_heartbeat() == [1]
    link.send("uav1/refusal", t=0, source="uav1/meas/a", source_seq=1)
    assert sent_by_next_heartbeat() == [2]
    link.send("status/filter", t=0, started=2, subscribers=["player"])
    assert sent_by_next_heartbeat() == [2]
    link.send("uav1/estimate", t=0, source="uav1/meas/a", source_seq=2)
    assert link.next("uav1/meas/a")["seq"] == 3
    link.send("uav1/estimate", t=0, source="uav1/meas/a", source_seq=3)
    status = link.next("status/player", lambda fields: fields["state"] == "finished")
    assert status["counters"] == {"sent": 3, "resent": 1}
    link.back.close()
    assert player.wait(PATIENCE) == 0


def test_a_rig_runs_in_lockstep(bench):
    changes = ["simulator.lockstep=true", "simulator.inject=" + json.dumps(["outage radar to 1"])]
    options = [f"--set={change}" for change in changes]
    nodes = bench.summary("launch", "radar", "--duration=3", "--speed=0", *options)["nodes"]
    assert nodes["filter"]["counters"]["fused"] == 21
    assert nodes["simulator"]["counters"] == {"sent": 52, "injected_outage": 10}
