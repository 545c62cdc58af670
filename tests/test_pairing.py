"""Readings against a reference at another rate: the error bars must hold."""

import json
import math

import numpy as np
import pytest

from rtpf import Gaussian, Input, Model, Motion, Sensor, State
from rtpf.instruments import Affine
from rtpf_nodes.calibrator.calibrating import Calibrating
from rtpf_nodes.calibrator.job import Plan
from rtpf_nodes.calibrator.pairing import MOST_WAITING, Pairing
from rtpf_nodes.tally import Tally

SCALE, BIAS, NOISE = 1.04, 0.3, 0.02
MODEL = Model(
    {"h": State(Gaussian(0, 5))},
    Motion(
        lambda x, e, step: {"h": x.h + step.p.gain * step.u.climb * step.dt + e.h * step.dt**0.5},
        {"h": Gaussian(0, 0.01)},
        parameters={"gain": Gaussian(1, 0.2)},
    ),
    {
        "baro": Sensor(
            lambda x, step: {"reading": step.p.scale * x.h + step.p.bias},
            {"reading": Gaussian(0, NOISE)},
            parameters={"scale": Gaussian(1, 0.1), "bias": Gaussian(0, 1)},
        )
    },
    inputs={"rate": Input("climb")},
)


def calibrating(way, reference="truth"):
    plan = Plan(reference) if way == "model" else Plan(reference, {"reference": "h"}, Affine())
    return Calibrating(MODEL, {"baro": plan}, Tally("test"))


def flight(seed, readings, interval, noise=0.0, delay=0.0, period=12.0, topic="truth"):
    """60 samples of a reference, which arrive `delay` late, and `readings` for each."""
    rng, phase = np.random.default_rng(seed), seed

    def height(t):
        return 5 * math.sin(math.tau * t / interval / period + phase)

    messages = [
        (t + delay, topic, {"t": t, "h": height(t) + noise * rng.normal()})
        for t in (interval * np.arange(60.0)).tolist()
    ]
    messages += [
        (t, "meas/baro", {"t": t, "reading": SCALE * height(t) + BIAS + NOISE * rng.normal()})
        for t in (interval * (np.arange(0, 59, 1 / readings) + 0.43 / max(readings, 1))).tolist()
    ]
    return [message[1:] for message in sorted(messages, key=lambda message: message[0])]


def fed(fit, messages):
    for topic, fields in messages:
        fit.take(topic, fields)
    return fit


def errors(fit):
    fit.settle()
    result = fit.calibration("baro")
    assert not fit.tally.refused
    return [(result.value[k] - x) / result.std[k] for k, x in (("scale", SCALE), ("bias", BIAS))]


@pytest.mark.parametrize("way", ["model", "kind"])
@pytest.mark.parametrize(
    "settings",
    [
        {"readings": 6, "interval": 5.0, "noise": 0.2},  # one noisy sample for several readings
        {"readings": 1, "interval": 1.0, "noise": 0.2, "delay": 7.0},
        {"readings": 1, "interval": 0.1, "period": 5.0, "delay": -2.0},  # barely resolved
        {"readings": 0.4, "interval": 0.01},
    ],
    ids=["slow", "late", "coarse", "fast"],
)
def test_error_bars_hold(way, settings):
    found = np.array(
        [errors(fed(calibrating(way), flight(seed, **settings))) for seed in range(12)]
    )
    # 24 honest errors have a root mean square above 1.45 once in a thousand trials.
    assert np.sqrt(np.mean(found**2)) < 1.45


def test_a_smooth_slow_reference_costs_no_accuracy():
    fit = fed(calibrating("model"), flight(1, readings=10, interval=30.0, period=60.0))
    assert max(map(abs, errors(fit))) < 3
    assert fit.tally.counts["used"] == 590
    assert fit.calibration("baro").std["bias"] == pytest.approx(NOISE / 590**0.5, rel=0.05)


def test_an_outage_is_judged_by_the_references_own_rate():
    messages = flight(1, readings=1, interval=0.01)
    kept = [(topic, f) for topic, f in messages if topic != "truth" or not 0.205 < f["t"] < 0.295]
    fit = fed(calibrating("model"), kept)
    fit.settle()
    assert +fit.tally.counts == {"used": 49, "no_truth": 10, "references": 51}


def test_an_angle_is_interpolated_across_its_seam():
    pairing = Pairing([True], exact=True)
    pairing.add_reading(2.5, {})
    for t in range(6):
        pairing.add_sample(t, [math.remainder(math.pi + 0.4 * (t - 2.25), math.tau)])
    [(_, match)] = pairing.ready(hurry=False)
    assert math.remainder(match.values[0] - math.pi, math.tau) == pytest.approx(0.1)


def test_readings_without_a_reference_take_bounded_memory():
    pairing = Pairing([False], exact=True)
    for t in range(MOST_WAITING + 50):
        pairing.add_reading(t, {})
    assert [match for _, match in pairing.ready(hurry=False)] == [None] * 50


@pytest.mark.parametrize("way", ["model", "kind"])
def test_a_restored_state_goes_on_as_if_never_stopped(way):
    messages = flight(3, readings=3, interval=1.0, noise=0.1, delay=4.0, topic="meas/gnss")
    whole, first, second = (calibrating(way, "meas/gnss") for _ in range(3))
    second.restore(json.loads(json.dumps(fed(first, messages[:130]).state())), 0)
    assert errors(fed(second, messages[130:])) == pytest.approx(errors(fed(whole, messages)))


def test_a_motions_gain_from_true_states_with_inputs_between_them():
    fit, rng = (
        Calibrating(MODEL, {"motion": Plan("truth")}, Tally("test")),
        np.random.default_rng(1),
    )
    height, squares = 0.0, 0.0
    for t in range(100):
        fit.take("truth", {"t": t, "h": height})
        climbs = rng.normal(size=2).tolist()
        fit.take("input/rate", {"t": t, "climb": climbs[0]})
        fit.take("input/rate", {"t": t + 0.25, "climb": climbs[1]})
        rise = 0.25 * climbs[0] + 0.75 * climbs[1]
        height += 1.1 * rise + 0.01 * rng.normal()
        squares += rise**2 * (t < 99)
    result = fit.calibration("motion")
    # The fit also allows for the error of taking the motion in one step.
    assert 1 <= result.std["gain"] / (0.01 / squares**0.5) < 2
    assert +fit.tally.counts == {"used": 99, "references": 201}
    assert result.value["gain"] == pytest.approx(1.1, abs=3 * result.std["gain"])
