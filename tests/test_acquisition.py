"""Filters that start with a wide prior and uncertain parameters."""

import json
import math

import numpy as np
import pytest

import rtpf
from rtpf import Calibration, Calibrator, Gaussian, ParticleFilter, Uniform
from rtpf.models import beacons

BEACONS = np.array([-30.0, 10.0, 45.0])


def line(scalars=False):
    """A constant position, with ranges whose scale is unknown. One range leaves two modes."""

    def radio(x, step):
        scale = math.fabs(step.p.scale) if scalars else step.p.scale
        return {"range": scale * np.hypot(x.x - step.c.at, 5.0)}

    sensor = rtpf.Sensor(
        radio, {"range": Gaussian(0, 0.5)}, context="at", parameters={"scale": Gaussian(1, 0.1)}
    )
    state = {"x": rtpf.State(Uniform(-60, 60), resolution=0.2)}
    return rtpf.Model(state, rtpf.Motion(lambda x, noise, step: {"x": x.x}), {"radio": sensor})


def readings(count):
    rng, at = np.random.default_rng(1), np.resize(BEACONS, count)
    ranges = rng.normal(0.82 * np.hypot(22.0 - at, 5.0), 0.5)
    return [{"range": r, "at": a} for r, a in zip(ranges.tolist(), at.tolist(), strict=True)]


def exact(taken):
    """The means and deviations of position and scale, on a grid."""
    grid = np.array(np.meshgrid(np.linspace(-60, 60, 2401), np.linspace(0.5, 1.5, 1001)))
    logs = -0.5 * ((grid[1] - 1) / 0.1) ** 2
    for each in taken:
        logs -= 2 * (each["range"] - grid[1] * np.hypot(grid[0] - each["at"], 5.0)) ** 2
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    mean = np.sum(grid * weights, axis=(1, 2))
    return mean, np.sum((grid - mean[:, None, None]) ** 2 * weights, axis=(1, 2)) ** 0.5


@pytest.mark.parametrize("scalars", [False, True])
@pytest.mark.parametrize("count", [1, 3, 30])
def test_the_loop_gives_the_joint_posterior_before_and_after_it_has_one_mode(count, scalars):
    model = line(scalars)
    pf, calibrator = ParticleFilter(model, seed=1), Calibrator(model)
    for t, reading in enumerate(readings(count)):
        estimate = pf.update("radio", reading, t=t)
        pf.calibrate("radio", fitted := calibrator.against_filter(pf.innovation())["radio"])
    mean, std = exact(readings(count))
    assert estimate.names == tuple(pf.cloud.state) == pf.forecast(count).names == ("x",)
    assert estimate.calibration == {"radio": count - 1}
    np.testing.assert_array_less(np.abs([*estimate.mean, *fitted.mean] - mean), 0.6 * std)
    ratios = [estimate.std["x"], fitted.std["scale"]] / std
    assert ratios.min() > 0.9
    assert ratios.max() < 1.5


@pytest.mark.parametrize("taken", [0, 1, 2, 12])
def test_a_snapshot_restores_whether_or_not_the_filter_has_settled(taken):
    model, messages = line(), readings(16)
    pf, other = ParticleFilter(model, seed=1, lag=2), ParticleFilter(model, lag=2)
    for t in range(taken):
        pf.update("radio", messages[t], t=t)
    snapshot, results = pf.snapshot(), []
    for each in (pf, pf, other):
        means = [each.update("radio", messages[t], t=t).mean[0] for t in range(taken, 16)]
        results.append([*means, each.smoothed().mean[0]])
        pf.restore(snapshot)
        other.restore(snapshot)
    assert results[0] == results[1] == results[2]
    assert results[0][-1] == pytest.approx(22, abs=0.6)


@pytest.mark.parametrize("taken", [0, 1])
def test_a_calibration_from_outside_is_used_at_once(taken):
    pf, messages = ParticleFilter(line(), seed=1), readings(9)
    for t, reading in enumerate(messages):
        if t == taken:
            pf.calibrate("radio", Calibration(7, {"scale": 0.82}))
        estimate = pf.update("radio", reading, t=t)
        assert estimate.calibration == {"radio": 7 * (t >= taken)}
    assert estimate.state["x"] == pytest.approx(22, abs=3 * estimate.std["x"])
    assert estimate.std["x"] < 0.3


@pytest.mark.parametrize("seed", [1, 2])
def test_plaza1_from_an_unknown_start(data, seed):
    pf, calibrator = ParticleFilter(beacons.model, seed=seed), Calibrator(beacons.model)
    truth = np.genfromtxt(data / "plaza" / "plaza1_truth.csv", delimiter=",", names=True)
    squares = []
    for fields in map(json.loads, (data / "plaza" / "plaza1.jsonl").read_text().splitlines()):
        if (t := fields["t"]) > 400:
            break
        if fields["topic"] == "input/odometry":
            pf.input("odometry", fields, t=t)
            continue
        state = pf.update("radio", fields, t=t).state
        pf.calibrate("radio", fitted := calibrator.against_filter(pf.innovation())["radio"])
        if t > 120:
            squares.append(sum((state[k] - np.interp(t, truth["t"], truth[k])) ** 2 for k in "xy"))
    assert np.mean(squares) < 0.5**2
    assert fitted.value["scale"] == pytest.approx(1.069, abs=0.01)
