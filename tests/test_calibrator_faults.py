"""The calibrators under commands, disordered time, overload, fleets and restarts."""

import json
import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from rtpf import Calibration, Gaussian, Input, Model, Motion, ParticleFilter, Refused, Sensor, State
from rtpf.instruments import Affine, Function
from rtpf_nodes import messages
from rtpf_nodes.calibrator.calibrating import Calibrating
from rtpf_nodes.calibrator.fleet import Calibrators
from rtpf_nodes.calibrator.job import Plan, Timing
from rtpf_nodes.calibrator.node import CalibratorNode
from rtpf_nodes.consumer import Feed
from rtpf_nodes.inbox import Waiting
from rtpf_nodes.tally import Tally

NOISE, BIAS, BARO = 0.1, 0.5, "calibration/baro"
OUTCOMES = ("used", "references", "gated", "held", "empty", "no_truth", "shared", "frozen", "shed")


def expected(x, step):
    if np.any(x.h > 1e5):
        raise ZeroDivisionError
    return {"reading": x.h + step.p.bias}


MODEL = Model(
    {"h": State(Gaussian(0, 5))},
    Motion(
        lambda x, e, step: {"h": x.h + step.p.gain * step.u.rise + e.h},
        {"h": Gaussian(0, 0.05)},
        parameters={"gain": Gaussian(1, 0.2)},
    ),
    {
        name: Sensor(expected, {"reading": Gaussian(0, NOISE)}, parameters={"bias": Gaussian(0, 1)})
        for name in ("baro", "sonar")
    },
    inputs={"odometry": Input("rise", increments=True)},
)
TRUTH, KIND = {"baro": Plan("truth")}, {"baro": Plan("truth", {"reference": "h"}, Affine())}
WAYS = pytest.mark.parametrize("plans", [TRUTH, KIND], ids=["model", "kind"])


def build(plans=TRUTH, most=1000, expire=60.0, model=MODEL, **timing):
    tally, timing = Tally("test"), Timing(**{"window": 1.0} | timing)
    return Calibrators(lambda: Calibrating(model, plans, tally, timing), most, expire)


def flight(count=100, start=0.0, seed=0, vehicle="", bias=BIAS, level=0.0, offset=0.0):
    rng, stream = np.random.default_rng(seed), []
    for k in range(count):
        t = start + k / 8
        stream.append((f"{vehicle}truth", {"t": t, "h": level + 5 * math.sin(t - start)}))
        for name in ("baro", "sonar"):
            reading = level + 5 * math.sin(t + offset - start) + bias + NOISE * rng.normal()
            stream.append((f"{vehicle}meas/{name}", {"t": t + offset, "reading": reading}))
    return stream


def fed(fleet, stream):
    for topic, fields in stream:
        try:
            if fleet.wants(topic):
                fleet.take(topic, fields)
        except Refused as error:
            fleet.tally.refuse(error, topic)
    assert_adds_up(fleet)
    fleet.settle()
    assert_adds_up(fleet)
    return fleet


def assert_adds_up(fleet):
    counts = fleet.tally.counts
    outcomes = sum(counts[each] for each in OUTCOMES) + fleet.tally.refused.total()
    assert counts["received"] == outcomes + fleet.waiting


def bias(fleet, topic=BARO):
    result = fleet.calibration(topic)
    return result.value["bias"], result.std["bias"]


def posterior(stream):
    """The bias in closed form, from a stream in the order of `flight`."""
    gaps = [b["reading"] - a["h"] for (_, a), (_, b) in zip(stream[::3], stream[1::3], strict=True)]
    precision = 1 + len(gaps) / NOISE**2
    return sum(gaps) / NOISE**2 / precision, precision**-0.5


def command(fleet, action, vehicle="", **fields):
    return fleet.obey(f"{vehicle}command/calibrator", {"action": action} | fields)


@WAYS
def test_t1_late_and_repeated_messages_give_the_result_of_sorted_ones(plans):
    stream, rng = flight(), np.random.default_rng(1)
    mixed = sorted(stream + stream[::7], key=lambda each: each[1]["t"] + 0.95 * rng.random())
    fleet = fed(build(plans), mixed)
    assert bias(fleet) == pytest.approx(bias(fed(build(plans), stream)))
    assert fleet.tally.refused == {"duplicate": sum(t != "meas/sonar" for t, _ in stream[::7])}


def test_a_stated_delay_is_taken_off_before_pairing():
    stream = flight()
    late = [(topic, f | {"t": f["t"] + 0.5 * (topic != "truth")}) for topic, f in stream]
    late.sort(key=lambda each: each[1]["t"])
    assert bias(fed(build(delays={"baro": 0.5}), late)) == pytest.approx(posterior(stream))


def test_t2_a_restart_and_wild_stamps_lose_and_mispair_nothing():
    first, second = flight(), flight(seed=1, level=0.2)
    wild = [("truth", {"t": 1e9, "h": 0}), ("meas/baro", {"t": 1e9, "reading": 0})]
    fleet = fed(build(), first[:150] + wild + first[150:] + second)
    assert bias(fleet) == pytest.approx(posterior(first + second))
    assert fleet.tally.refused == {"gap": 2}


def test_readings_that_wait_are_not_paired_with_the_next_runs_reference():
    first = [(topic, f) for topic, f in flight() if topic != "truth" or f["t"] < 5]
    fleet = fed(build(), first + flight(seed=1, level=0.2))
    assert (fleet.tally.counts["used"], fleet.tally.counts["no_truth"]) == (140, 60)


@WAYS
@pytest.mark.parametrize("start", [0.0, 500.0, 1.8e9])
def test_t3_a_gap_or_a_restart_does_not_wipe_the_calibration(plans, start):
    fleet = fed(build(plans, memory=20.0, drift={"baro": {"bias": 1e-3}}), flight(200))
    before = bias(fleet)
    after = bias(fed(fleet, flight(6, start, seed=1)))
    assert fleet.tally.counts["used"] == 206
    assert after[1] < 1.3 * before[1]
    assert after[0] == pytest.approx(before[0], abs=before[1])


def test_a_repositioning_is_not_interpolated_across():
    stream = flight(offset=0.06) + flight(start=12.5, seed=1, level=1000.0, offset=0.06)
    fleet = fed(build(), stream)
    value, std = bias(fleet)
    assert (fleet.tally.counts["no_truth"], fleet.tally.counts["gated"]) == (1, 0)
    assert std == pytest.approx(NOISE / 198**0.5, rel=0.1)
    assert value == pytest.approx(BIAS, abs=3 * std)


def test_innovations_out_of_order_neither_count_twice_nor_age_the_fit():
    pf, stream, rng = ParticleFilter(MODEL, seed=1, fuse=False), [], np.random.default_rng(1)
    for k in range(60):
        pf.update("baro", t=k / 8, reading=1 + NOISE * rng.normal())
        stream.append(("innovation/baro", messages.from_innovation(pf.innovation())))
    mixed = sorted(stream + stream[::5], key=lambda each: each[1]["t"] + 0.95 * rng.random())
    fleets = [fed(build({"baro": Plan("filter")}, memory=5.0), each) for each in (stream, mixed)]
    assert fleets[1].tally.refused == {"duplicate": 12}
    assert bias(fleets[1])[1] == pytest.approx(bias(fleets[0])[1], rel=0.01)


@WAYS
def test_a_frozen_sensor_stays_put_across_a_restart_while_others_go_on(plans):
    plans = plans | {"sonar": Plan("truth")}
    fleet = fed(build(plans), flight())
    assert command(fleet, "freeze", sensor="baro") == [BARO]
    frozen, again = fleet.calibration(BARO), build(plans)
    again.restore(json.loads(json.dumps(fleet.state())), 0)
    now = fed(again, flight(start=12.5, seed=1)).calibration(BARO)
    assert (now.version, now.value, now.std) == (frozen.version, frozen.value, frozen.std)
    assert (now.details["frozen"], again.tally.counts["frozen"]) == (True, 100)
    assert bias(again, "calibration/sonar")[1] == pytest.approx(NOISE / 200**0.5, rel=0.1)
    command(again, "thaw")
    assert bias(fed(again, flight(start=25.0, seed=2)))[1] < 0.8 * frozen.std["bias"]


def test_a_reset_takes_one_sensor_and_the_filter_back_to_the_prior():
    fleet, pf = fed(build(TRUTH | {"sonar": Plan("truth")}), flight()), ParticleFilter(MODEL)
    other = bias(fleet, "calibration/sonar")
    assert pf.calibrate("baro", fleet.calibration(BARO))
    assert BARO in command(fleet, "reset", sensor="baro")
    assert pf.calibrate("baro", fleet.calibration(BARO))
    assert (bias(fleet), fleet.calibration(BARO).status) == (pytest.approx((0, 1)), "prior")
    assert bias(fleet, "calibration/sonar") == pytest.approx(other, rel=0.05)
    stream = flight(start=12.5, seed=1, bias=-1)
    own = [each for each in stream if each[0] != "meas/sonar"]
    assert bias(fed(fleet, own)) == pytest.approx(posterior(stream), rel=0.05)


def test_a_reset_of_a_kind_gives_the_models_prior():
    fleet = fed(build(KIND), flight())
    before = fleet.calibration(BARO).version
    command(fleet, "reset")
    assert (bias(fleet), fleet.calibration(BARO).version) == ((0, 1), before + 1)


def test_a_live_command_to_a_crowd_fits_nothing_first():
    fleet = build()
    for number in range(30):
        for topic, fields in flight(3, vehicle=f"uav{number}/"):
            if fleet.wants(topic):
                fleet.take(topic, fields)
    assert len(fleet.obey("command/calibrator", {"action": "reset"}, live=True)) == 31
    assert +fed(fleet, []).tally.counts == {"received": 180, "shed": 180}


@pytest.mark.parametrize("fields", [{"action": "melt"}, {"action": "reset", "sensor": ["baro"]}])
def test_a_wrong_command_is_refused(fields):
    with pytest.raises(Refused, match="must be"):
        build().obey("command/calibrator", fields)


def test_n7_vehicles_are_apart_capped_and_expired():
    fleet, one, ten = build(most=2), flight(vehicle="uav1/"), flight(vehicle="uav10/", bias=-1)
    fed(fleet, [each for pair in zip(one, ten, strict=True) for each in pair])
    fed(fleet, flight(1, vehicle="uav2/"))
    assert fleet.all() == [f"uav1/{BARO}", f"uav10/{BARO}"]
    assert bias(fleet, f"uav1/{BARO}") == pytest.approx(posterior(one))
    assert bias(fleet, f"uav10/{BARO}") == pytest.approx(posterior(ten))
    assert fleet.tally.refused == {"too_many_vehicles": 2}
    command(fleet, "freeze", "uav10/")
    held = fleet.calibration(f"uav1/{BARO}")
    fleet.age(61.0)
    assert fleet.all() == [f"uav10/{BARO}"]
    back = fed(fleet, flight(5, vehicle="uav1/")).calibration(f"uav1/{BARO}")
    assert back.version > held.version
    assert not back.supersedes(held)


def test_no_version_is_given_twice_after_a_kill_by_a_vehicle_that_had_none():
    fleet, leap = build(), 1000
    fleet.restore(build().state(), 5 * leap)  # after earlier kills
    fleet.take("uav1/truth", {"t": -1.0, "h": 0.0})
    saved = json.loads(json.dumps(fleet.state()))
    lost = fed(fleet, flight(vehicle="uav1/")).calibration(f"uav1/{BARO}")
    (again := build()).restore(saved, leap)
    assert fed(again, flight(5, vehicle="uav1/")).calibration(f"uav1/{BARO}").version > lost.version


def test_a_calibrator_without_its_state_takes_over_once_it_is_as_good():
    pf, fleet = ParticleFilter(MODEL), build()
    pf.calibrate("baro", Calibration(5000, {"bias": BIAS}, [[NOISE**2 / 100]]))
    assert fleet.overtake("", {"baro": 5000}) == [BARO]
    taken = []
    for part in range(4):
        fed(fleet, flight(30, start=3.75 * part, seed=part))
        taken.append(pf.calibrate("baro", messages.to_calibration(fleet.fields(BARO))))
    assert taken == [False, False, True, True]


def test_a_held_calibration_that_is_shown_wrong_gives_way():
    fleet = build()
    fleet.overtake("", {"baro": 5000})
    held = Calibration(5000, {"bias": -1}, [[1e-8]])
    assert fed(fleet, flight(5)).calibration(BARO).supersedes(held)


@pytest.mark.parametrize("kind", [False, True])
def test_an_exception_in_the_users_function_costs_one_message(kind):
    def function(c, p):
        return expected(SimpleNamespace(h=c.reference), SimpleNamespace(p=p))["reading"]

    plan = Plan("truth", {"reference": "h"}, Function(function, {"bias": 0}))
    stream = flight()
    stream[30][1]["h"] = 1e6
    fleet = fed(build({"baro": plan} if kind else TRUTH), stream)
    assert (fleet.tally.refused, fleet.tally.counts["used"]) == ({"model_error": 1}, 99)
    assert bias(fleet)[0] == pytest.approx(BIAS, abs=0.03)


def test_n2_shedding_does_not_bias_the_motions_gain():
    fleet, rng, height, stream = build({"motion": Plan("truth")}), np.random.default_rng(1), 0.0, []
    node = CalibratorNode(fleet, Mock(), Feed(Mock(), [], []), None, 0.5)
    for k in range(3000):
        height += 1.1 * 0.1 + 0.05 * rng.normal()
        stream.append(Waiting("input/odometry", {"t": k / 8, "rise": 0.1}, 0))
        stream.append(Waiting("truth", {"t": k / 8, "h": height}, 0))
    for start in range(0, len(stream), 258):  # one step in each batch is shed
        for each in node.thin(stream[start : start + 258], lambda each: False):
            fleet.take(each.topic, each.fields)
    counts, result = fed(fleet, []).tally.counts, fleet.calibration("calibration/motion")
    assert (counts["shed"], counts["no_truth"], counts["received"]) == (46, 22, 6000)
    assert result.value["gain"] == pytest.approx(1.1, abs=3 * result.std["gain"])
