import itertools
from random import Random

import numpy as np
import pytest

from desk import Desk, assert_exact, exact
from rtpf import Refused
from rtpf.models import growth, radar
from rtpf_nodes.filter.present import SourceClock
from rtpf_nodes.filter.steps import Pace
from rtpf_nodes.tally import Tally
from rtpf_sims.simulation import Simulation


def matches(estimate, readings):
    kalman = exact(readings)
    assert_exact(estimate, kalman.mean[0], kalman.cov[0, 0])


def run(desk, stamps, topic="meas/a"):
    return [each for t in stamps for each in desk.give(topic, t=float(t), y=0.0)]


def test_t1_late_readings_give_the_result_of_sorted_input():
    came = [("a", 1.0, 0.3), ("a", 1.2, -1.0), ("a", 1.1, 2.0), ("b", 1.2, 1.0)]
    late, punctual = Desk(), Desk()
    for name, t, y in came:
        late.give(f"meas/{name}", t=t, y=y)
    for name, t, y in sorted(came, key=lambda each: each[1]):
        punctual.give(f"meas/{name}", t=t, y=y)
    estimates = late.of("estimate")
    assert [(each["t"], "late" in each) for each in estimates] == [
        (1.0, False),
        (1.2, False),
        (1.2, True),
        (1.2, False),
    ]
    assert estimates[-1]["cov"] == punctual.of("estimate")[-1]["cov"]
    matches(estimates[-1], [(t, y) for _, t, y in came])

    assert not late.give("meas/b", t=0.1, y=0.0)
    late.filtering.settle("", False, Pace(None))
    assert late.tally.refused == {"late": 1}
    assert late.of("refusal")[-1]["reason"] == "late"


@pytest.mark.parametrize("seed", range(8))
def test_mending_in_any_pieces_ends_as_sorted_input_does(seed):
    """Punctual messages are answered at once, whatever is being mended."""
    random, inputs = Random(seed), seed % 2
    kinds = ["meas/a", "meas/b", "input/drive", "input/wheel"][: 4 if inputs else 2]
    stream = [
        (
            random.choice(kinds),
            dict.fromkeys(("y", "speed", "distance"), random.uniform(-0.2, 0.2)),
            k / 16,
        )
        for k in range(60)
    ]
    shuffled, punctual, work = Desk(particles=2500), Desk(particles=2500), iter(())
    for topic, fields, t in stream:
        (last,) = punctual.give(topic, t=t, **fields)
    latest = -1
    for topic, fields, t in sorted(stream, key=lambda m: m[2] + random.choice([0, 0, 0.3, 0.9])):
        assert len(shuffled.give(topic, mend=False, t=t, **fields)) == (t > latest)
        latest = max(latest, t)
        for _ in range(random.randint(0, 8 * seed + 5)):
            if next(work, "done") == "done" and shuffled.filtering.unmended:
                work = shuffled.filtering.mend(Pace(None))
    list(work)
    shuffled.filtering.mend_all()
    estimates = shuffled.of("estimate")
    assert len(estimates) == len(stream)
    assert all(a["t"] <= b["t"] for a, b in itertools.pairwise(estimates))
    assert (estimates[-1]["state"], estimates[-1]["cov"]) == (last["state"], last["cov"])


def test_a_history_holds_little_more_than_its_window():
    desk = Desk(particles=64)
    for k in range(1000):
        desk.give("meas/a", t=k / 100, y=0.0, junk="x" * 1000)
        if k % 50 == 49:
            desk.give("meas/b", t=k / 100 - 0.995, y=0.0)
    entries = desk.filtering.fleet.tracks[""].history.entries
    assert desk.tally.counts["fused"] == 1020
    assert len(entries) < 120
    assert sum(bool(each.anchor) for each in entries) <= 18
    assert "junk" not in entries[-1].fields


def test_a_stated_delay_moves_a_reading_to_when_it_was_taken():
    desk, readings = Desk(delays={"b": 1.5}), []
    for k in range(12):
        desk.give("meas/a", t=k / 2, y=k / 4)
        estimate = desk.give("meas/b", t=k / 2 + 0.1, y=-1.0)[0]
        readings += [(k / 2, k / 4), (k / 2 - 1.4, -1.0)]
    assert not desk.tally.refused
    matches(estimate, readings)


def test_a_duplicate_is_fused_once_whether_punctual_or_late():
    desk = Desk()
    for seq, t in [(0, 0.0), (2, 0.2), (2, 0.2), (1, 0.1), (1, 0.1), (0, 0.0), (3, 0.3)]:
        desk.give("meas/a", mend=t > 0.2, t=t, y=1.0, seq=seq)
    assert desk.tally.refused == {"duplicate": 3}
    assert not desk.tally.counts["lost"]
    matches(desk.of("estimate")[-1], [(k / 10, 1.0) for k in range(4)])


def test_a_late_message_that_is_not_fit_is_refused_and_changes_nothing():
    desk, plain = Desk(), Desk()
    run(desk, [0, 0.5]), run(plain, [0, 0.5])
    assert not desk.give("meas/a", t=0.2, y="text")
    assert desk.tally.refused == {"not_a_number": 1}
    assert run(desk, [1])[0]["state"] == run(plain, [1])[0]["state"]


def test_t2_time_that_restarts_is_an_announced_reset_and_loses_nothing():
    desk = Desk()
    for k in range(81):
        desk.give("meas/a", t=k / 2, y=k / 10)
    estimates = run(desk, [0, 0.5, 1, 1.5])
    assert [(each["t"], each["resets"]) for each in estimates] == [(k / 2, 1) for k in range(4)]
    assert [each["reason"] for each in desk.of("refusal")] == ["held", "held"]
    matches(estimates[-1], [(k / 2, 0.0) for k in range(4)])


@pytest.mark.parametrize(
    ("stamps", "refused"),
    [
        ([1e9], {"gap": 1}),
        ([1e9, 1e9 + 1], {"gap": 2}),
        ([90], {"gap": 1}),
        ([0, 0.1], {"late": 2}),
    ],
)
def test_t2_wild_stamps_are_refused_while_the_stream_goes_on(stamps, refused):
    desk = Desk(particles=64)
    estimates = run(desk, [*range(30), *stamps, 30, 31])
    assert [(each["t"], each["resets"]) for each in estimates] == [(t, 0) for t in range(32)]
    assert desk.tally.refused == refused


@pytest.mark.parametrize("odd", [[25.0], [1e9] * 3, [17 + k / 100 for k in range(150)]])
def test_t2_neither_a_stamp_a_little_ahead_nor_copies_nor_a_redelivery_resets(odd):
    desk, stamps = Desk(particles=64), [k / 10 for k in range(300)]
    estimates = run(desk, stamps[:201] + odd + stamps[201:])
    assert [(each["t"], each["resets"]) for each in estimates] == [(t, 0) for t in stamps]


def test_a_reset_outlasts_the_restart_of_time_that_follows_it():
    desk = Desk()
    run(desk, range(20))
    desk.command(action="reset", state={"x": 3}, std={"x": 1})
    assert_exact(run(desk, range(3))[0], 1.5, 0.5)


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize(("topic", "field"), [("drive", "speed"), ("wheel", "distance")])
def test_an_input_that_drops_out_leaves_an_honest_error_bar(topic, field, numbered):
    """The cart's speed swings by 30, and its input is missing for 4 s while `b` says nothing."""
    scores = []
    for phase in np.linspace(0, 6, 6):
        desk, stamps = Desk(particles=500), np.arange(-300, 100) / 20
        for seq, t in enumerate(stamps.tolist()):
            speed = 30 * np.cos(t / 3 + phase + 1 / 120 * (1 if topic == "drive" else -1))
            fields = {field: speed if topic == "drive" else speed / 20 * bool(seq)}
            if not 0 < t < 4:
                desk.give(f"input/{topic}", t=t, **fields, **{"seq": seq} if numbered else {})
            if seq % 10 == 0:
                (estimate,) = desk.give("meas/b", t=t, y=0.0, y_std=1e6)
                assert estimate["health"] == (t == 3.5)
        truth = 90 * (np.sin(estimate["t"] / 3 + phase) - np.sin(-5 + phase))
        scores.append((estimate["state"]["x"] - truth) / estimate["std"]["x"])
    assert 0.3 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_a_slow_links_backlog_is_late_and_no_restart():
    desk = Desk(particles=64)
    run(desk, [0], "meas/b"), run(desk, range(30)), run(desk, range(1, 25), "meas/b")
    assert run(desk, [30])[0]["resets"] == 0
    assert desk.tally.refused == {"late": 24}


def test_a_wild_stamp_that_came_first_or_was_believed_locks_nothing_out():
    assert [each["t"] for each in run(Desk(particles=64), [1e9, 0, 1, 2])] == [1e9, 0, 1, 2]
    desk = Desk(particles=64)
    run(desk, range(5)), run(desk, [1e9, 1e9 + 1, 1e9 + 2], "meas/b")
    assert run(desk, range(5, 120))[-1]["t"] == 119


def test_t3_over_a_real_gap_the_spread_grows_as_the_model_says():
    desk = Desk()
    run(desk, [0, 0.1, 0.2])
    before = desk.of("estimate")[-1]["cov"][0][0]
    assert not desk.give("meas/a", t=60.2)
    desk.filtering.settle("", False, Pace(None))
    assert desk.of("estimate")[-1]["cov"][0][0] == pytest.approx(before + 60, rel=0.15)
    assert [each["resets"] for each in run(desk, [400, 400.1, 400.2])] == [0, 0, 0]


def test_a_gap_too_long_for_a_discrete_model_starts_it_again():
    desk = Desk(growth.model, 200)
    for t in (0, 1, 2, 20_000, 20_001, 20_002):
        desk.give("meas/sensor", t=t, z=1.0)
    assert [each["resets"] for each in desk.of("estimate")] == [0, 0, 0, 1, 1, 1]


def test_with_a_fifth_of_the_readings_late_the_error_is_within_a_tenth_of_sorted_input():
    messages = list(Simulation(radar.model, {"radar": 20}, seed=3).messages(60))
    truth = {m["t"]: (m["x"], m["y"]) for topic, m in messages if topic == "truth"}
    readings, rng = [m for topic, m in messages if topic != "truth"], np.random.default_rng(1)
    delayed = sorted(readings, key=lambda m: m["t"] + (rng.random() < 0.2) * rng.uniform(0, 0.2))

    def error(stream):
        desk = Desk(radar.model, 2000)
        desk.send = lambda topic, fields: topic == "estimate" and desk.sent.append((topic, fields))
        for fields in stream:
            desk.give("meas/radar", **fields)
        assert desk.tally.counts["fused"] == len(readings)
        gaps = [np.subtract(truth[e["t"]], [e["state"][k] for k in "xy"]) for _, e in desk.sent]
        return np.sqrt(np.mean(np.square(gaps)))

    assert error(delayed) == pytest.approx(error(readings), rel=0.1)


def test_a_reset_takes_a_given_prior_and_keeps_time():
    desk = Desk()
    run(desk, [0, 1])
    desk.give("meas/b", mend=False, t=0.5, y=0.0)
    desk.command(action="reset", state={"x": 500}, std={"x": 3})
    (estimate,) = desk.give("meas/a", t=1.1, y=501.0)
    assert (estimate["t"], estimate["resets"], estimate["health"]) == (1.1, 1, 0)
    assert_exact(estimate, 500.9, 0.9)
    assert not desk.give("meas/b", t=0.9, y=0.0)
    assert desk.tally.refused == {"late": 2}
    for fields in ({"action": "reset", "state": {"z": 1}}, {"action": "off"}, {"action": [1]}):
        with pytest.raises(Refused):
            desk.command(**fields)


def test_a_sensor_that_is_off_is_answered_with_predictions():
    desk = Desk()
    desk.give("meas/a", t=0.0, y=1.0)
    desk.command(action="off", sensor="a")
    (estimate,) = desk.give("meas/a", t=1.0, y=3.0)
    assert (estimate["stop"], estimate["rejected"]) == ("predict", "disabled")
    desk.command(action="on", sensor="a")
    matches(desk.give("meas/a", t=2.0, y=2.0)[0], [(0, 1.0), (2, 2.0)])


def test_an_estimate_carries_each_sensors_innovation_ratio_and_rejections():
    desk = Desk()
    desk.give("meas/a", t=0.0, y=3.0)
    (estimate,) = desk.give("meas/b", t=0.0, y=60.0)
    a, b = estimate["sensors"]["a"], estimate["sensors"]["b"]
    assert (a["innovation"]["y"], a["std"]["y"]) == pytest.approx((3, 5**0.5), abs=0.25)
    assert a["ratio"] == pytest.approx(9 / 5 / 25, rel=0.25)
    assert (a["rejections"], b["rejections"], b["fused"], estimate["health"]) == (0, 1, False, 1)
    assert b["ratio"] > 1
    desk.command(action="off", sensor="b")
    assert desk.give("meas/a", t=0.1, y=3.0)[0]["health"] == 0


def test_a_sensor_that_drops_out_degrades_the_health():
    desk = Desk(particles=200)
    run(desk, [0, 0.1], "meas/b")
    estimates = run(desk, range(1, 6))
    assert [each["health"] for each in estimates] == [0, 0, 0, 1, 1]
    assert estimates[-1]["silent"] == ["b"]
    assert run(desk, [5], "meas/b")[0]["health"] == 0


def test_the_present_follows_a_source_at_any_speed_and_stands_still_in_a_pause():
    clock = SourceClock(100.0, 0.0)
    for k in range(1, 21):
        clock.hear(100 + k / 2, k / 10)
    assert clock.read(2.04) == pytest.approx(110.2)
    assert clock.read(12.0) == pytest.approx(110.2)
    clock.hear(110.5, 12.0)
    assert clock.read(12.02) == pytest.approx(110.6)


def test_a_long_pause_does_not_hide_the_next():
    clock = SourceClock(0.0, 0.0)
    for t, arrived in [(0.1, 0.1), (0.2, 100.0), (0.3, 100.1)]:
        clock.hear(t, arrived)
    assert clock.read(110.0) == 0.3


def test_lost_counts_only_what_never_comes():
    tally = Tally("test")
    for seq, t in [(0, 0), (3, 3), (1, 1), (1, 1), (4, 4), (0, 5), (1, 6), (3, 8)]:
        tally.follow("meas/a", seq, t)
    assert tally.counts["lost"] == 2
