import itertools
import math
import signal
from collections import Counter

import msgpack
import pytest

from desk import CART, Desk, assert_exact
from harness import PATIENCE
from rtpf_nodes.filter.merging import thin
from rtpf_nodes.inbox import Inbox, Waiting


def served(arrivals, cost, until):
    """Works through (arrived, topic) on a made-up clock. Yields (now, message)."""
    counts, arrivals, now = Counter(), iter(arrivals), 0.0
    inbox = Inbox(0.5, lambda overdue, newest: thin(CART, overdue, newest, counts))
    coming = next(arrivals)
    while now < until:
        while coming and coming[0] <= now:
            inbox.put(Waiting(coming[1], {"t": coming[0], "speed": 1.0}, coming[0]))
            coming = next(arrivals, None)
        if not inbox.count:
            now = coming[0] if coming else until
            continue
        message = inbox.take(now)
        inbox.charge(seconds := cost(message))
        now += seconds
        yield now, message, counts


@pytest.mark.parametrize("topic", ["meas/a", "input/drive"])
def test_at_ten_times_the_rate_age_is_bounded_and_normal_again_within_a_second(topic):
    flood = [(k / 1000, topic) for k in range(5000)]
    rare = [(k + 0.5, "meas/b") for k in range(5)]
    calm = [(5 + k / 50, topic) for k in range(100)]
    done = list(served(sorted(flood + rare + calm), lambda _: 0.01, 10))
    ages = [(now, now - message.arrived) for now, message, _ in done]
    assert max(age for _, age in ages) < 0.5
    assert max(age for now, age in ages if now > 6) == pytest.approx(0.01)
    assert sum(message.topic == "meas/b" for _, message, _ in done) == 5
    counts = done[-1][2]
    assert len(done) + counts["shed" if topic == "meas/a" else "merged"] == 5105


def test_a_burst_that_can_be_worked_off_in_time_is_not_shed():
    assert len(list(served([(0.0, "meas/a")] * 380, lambda _: 0.001, 1))) == 380


def test_a_greedy_vehicle_starves_no_other():
    greedy = [(k / 1000, "big/meas/a") for k in range(3000)]
    others = [(k / 10, f"v{v}/meas/a") for k in range(30) for v in range(50)]
    done = served(sorted(greedy + others), lambda m: 0.02 if "big" in m.topic else 0.001, 4)
    ages = [now - message.arrived for now, message, _ in done if "big" not in message.topic]
    assert len(ages) == len(others)
    assert max(ages) < 0.1


def test_merged_inputs_move_the_state_as_far_as_all_would():
    stream = [
        ("input/wheel", {"t": 0.0, "distance": 0.0, "seq": 0}),
        ("meas/a", {"t": 0.0, "y": 0.0}),
    ]
    for k in range(100):
        stream += [("input/drive", {"t": k / 100, "speed": k % 7})]
        stream += [("input/wheel", {"t": k / 100, "distance": 0.1, "seq": k + 1})]
    counts, desk = Counter(), Desk()
    kept = thin(CART, [Waiting(*each, 0.0) for each in stream], lambda _: True, counts)
    assert (len(kept), counts) == (5, {"merged": 197})
    for message in kept:
        desk.give(message.topic, **message.fields)
    (estimate,) = desk.give("meas/b", t=0.99, y=13.0, y_std=1e3)
    assert_exact(estimate, 10 + sum(k % 7 for k in range(99)) / 100, 0.8 + 0.99)


SLOW = """
import time
from rtpf import Gaussian, Model, Motion, Sensor, State

def sense(x, step):
    time.sleep(0.01)
    return {"y": x.x}

model = Model({"x": State(Gaussian(0, 1))},
              Motion(lambda x, e, step: {"x": x.x + e.w * step.dt**0.5}, {"w": Gaussian(0, 1)}),
              {"a": Sensor(sense, {"y": Gaussian(0, 1)})})
"""


def test_n2_n3_a_slow_model_under_a_flood_sheds_counts_beats_and_stops(bench):
    bench.write("slow.py", SLOW)
    rig = bench.write("rig.toml", 'model = "slow.py:model"\nfilter.rule = { fixed = 200 }')
    link, count = bench.node("filter", rig), 30_000
    link.out.sndhwm = 0
    for seq in range(count):
        link.send("meas/a", t=seq / 500, seq=seq, y=0.0)

    def settled(status):
        return status["counters"].get("received") and status["stale"] and not status["waiting"]

    link.next("status/filter", settled)
    assert link.ask("meas/a", t=count / 500, seq=count, y=0.0)["source_seq"] == count
    counts = Counter(link.next("status/filter", settled)["counters"])
    assert counts["fused"] + counts["shed"] + counts["lost"] + counts["refused"] == count + 1
    assert counts["fused"] < 1000

    for seq in itertools.count(count + 1):
        link.send("meas/a", t=seq / 500, seq=seq, y=0.0)
        if link.back.poll(0):
            topic, body = link.back.recv_multipart()
            if topic == b"status/filter" and (status := msgpack.unpackb(body))["waiting"]:
                assert math.isfinite(status["t"])
                if status["health"]:
                    link.process.send_signal(signal.SIGTERM)
        if link.process.poll() is not None:
            break
    assert link.process.wait(PATIENCE) == 0
