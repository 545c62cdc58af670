import json

import numpy as np
import pytest
from scipy.signal import lfilter

import rtpf
from linear import Kalman, walk
from rtpf import Calibration, Calibrator, Gaussian, ParticleFilter, Refused
from rtpf.innovation import Innovation
from rtpf.noise import Noise


def biased(bias=None):
    """Sensor "s" has an unknown bias; "plain" has none."""
    prior = {"bias": bias or Gaussian(0, 1)}
    sensor = rtpf.Sensor(
        lambda x, step: {"y": x.x + step.p.bias}, {"y": Gaussian(0, 0.3)}, parameters=prior
    )
    return rtpf.Model(walk().state, walk().motion, {"s": sensor, "plain": walk().sensors["s"]})


def test_against_a_reference_equals_the_closed_form_and_leaves_out_a_spike():
    calibrator, rng = Calibrator(biased()), np.random.default_rng(1)
    errors = rng.normal(0.5, 0.3, 50)
    for t, error in enumerate(errors):
        result = calibrator.against_reference("s", {"y": t + error}, {"x": t}, t=t)["s"]
    for fields, state, reason in (({"y": 60}, {"x": 0}, "gated"), ({"y": 0}, {}, "no_reference")):
        with pytest.raises(Refused) as caught:
            calibrator.against_reference("s", fields, state, t=50)
        assert caught.value.reason == reason
    assert (result.version, result.status) == (50, "converged")
    assert result.value["bias"] == pytest.approx(errors.sum() / 50.09)
    assert result.std["bias"] == pytest.approx(0.3 / 50.09**0.5)


def test_c4_a_repeated_or_old_calibration_changes_nothing():
    pf = ParticleFilter(biased(), seed=1)
    assert pf.update("s", y=0.5, t=0).calibration == {"s": 0}
    deliveries = [(2, 0.5), (2, 0.5), (1, 9.0)]
    for t, (version, bias) in enumerate(deliveries * 10, start=1):
        assert pf.calibrate("s", Calibration(version, {"bias": bias})) == (t == 1)
        estimate = pf.update("s", y=0.5, t=t)
        assert estimate.calibration == {"s": 2}
        assert estimate.state["x"] == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    "arguments", [({"gain": 1.0},), ({"bias": np.nan},), ({"bias": 0.0}, [[-1.0]]), ({},)]
)
def test_an_unfit_calibration_is_refused(arguments):
    with pytest.raises(Refused):
        ParticleFilter(biased()).calibrate("s", Calibration(1, *arguments))


def test_an_uncalibrated_bias_widens_the_estimate_as_a_joint_kalman_filter_says():
    pf, exact = ParticleFilter(biased(Gaussian(0, 0.3)), seed=1), Kalman([0, 0], np.diag([1, 0.09]))
    for t in range(100):
        exact.predict(np.eye(2), np.diag([0.01 * bool(t), 0]))
        exact.update(0.0, np.array([[1, 1]]), np.array([[0.09]]))
        estimate = pf.update("s", y=0, t=t)
    assert estimate.std["x"] == pytest.approx(exact.cov[0, 0] ** 0.5, rel=0.1)


def test_c5_a_bias_that_only_the_state_absorbs_is_unobservable_and_neither_drifts():
    model, rng = biased(), np.random.default_rng(1)
    pf, calibrator = ParticleFilter(model, rtpf.Fixed(2000), seed=1), Calibrator(model)
    biases = []
    for t, x in enumerate(np.cumsum(rng.normal(0, 0.1, 1000))):
        estimate = pf.update("s", y=x + rng.normal(0.5, 0.3), t=t)
        pf.calibrate("s", fitted := calibrator.against_filter(pf.innovation())["s"])
        biases.append(fitted.value["bias"])
    # With equal priors on state and bias, half of the bias's variance can be removed.
    assert fitted.std["bias"] == pytest.approx(0.5**0.5, rel=0.2)
    assert (fitted.status, [list(each) for each in fitted.unobserved]) == (
        "unobservable",
        [["bias"]],
    )
    assert "bias" in fitted.advice
    assert np.ptp(biases[50:]) < 0.01
    assert abs(estimate.state["x"] - x) < 2 * estimate.std["x"] < 2


@pytest.mark.parametrize("second", [Gaussian(0, 1), 0.0])
def test_two_sensors_are_calibrated_as_a_joint_kalman_filter_would(second):
    """With two unknown biases only their difference shows; with one, the other sensor tells it."""
    rng, sensor = np.random.default_rng(1), biased().sensors["s"]
    other = rtpf.Sensor(
        sensor.function.function, {"y": Gaussian(0, 0.3)}, parameters={"bias": second}
    )
    model = rtpf.Model(walk().state, walk().motion, {"a": sensor, "b": other})
    pf, calibrator = ParticleFilter(model, rtpf.Fixed(2000), seed=1), Calibrator(model)
    exact = Kalman(np.zeros(3), np.diag([1, 1, float(bool(second))]))
    for t, x in enumerate(np.cumsum(rng.normal(0, 0.1, 400))):
        name, row, bias = ("a", [1, 1, 0], 1.0) if t % 2 else ("b", [1, 0, 1], 0.6 * bool(second))
        y = x + rng.normal(bias, 0.3)
        exact.predict(np.eye(3), np.diag([0.01 * bool(t), 0, 0]))
        exact.update(y, np.array([row]), np.array([[0.09]]))
        estimate = pf.update(name, y=y, t=t)
        for each in calibrator.against_filter(pf.innovation()).items():
            pf.calibrate(*each)
    fitted, std = calibrator.calibrations["a"], np.sqrt(exact.cov.diagonal())
    assert fitted.value["bias"] == pytest.approx(exact.mean[1], abs=0.5 * std[1])
    assert estimate.state["x"] == pytest.approx(exact.mean[0], abs=0.5 * std[0])
    assert (estimate.std["x"], fitted.std["bias"]) == pytest.approx(std[:2], rel=0.15)


def test_the_edge_of_the_motions_domain_does_not_spoil_the_error_bars():
    motion = rtpf.Motion(lambda x, noise, step: {"x": x.x + (1 - np.sqrt(x.x)) * step.dt})
    model = rtpf.Model({"x": rtpf.State(Gaussian(0, 0))}, motion, biased().sensors)
    pf = ParticleFilter(model, rtpf.Fixed(100))
    assert all(np.isfinite(pf.update("s", y=0, t=t / 10).cov).all() for t in range(5))


def feed(calibrator, errors, start=0):
    for t, error in enumerate(errors, start):
        try:
            calibrator.against_reference("s", {"y": error}, {"x": 0}, t=t)
        except Refused as refusal:
            assert refusal.reason == "gated"  # noqa: PT017
    return calibrator.calibrations["s"]


@pytest.mark.parametrize(("std", "persistence"), [(0.3, 0.0), (1.2, 0.0), (0.3, 0.9)])
def test_error_bars_hold_when_the_noise_is_larger_or_slower_than_declared(std, persistence):
    rng, inside = np.random.default_rng(1), 0
    for _ in range(60):
        truth, white = rng.normal(), rng.normal(0, std * (1 - persistence**2) ** 0.5, 250)
        errors = truth + lfilter([1], [1, -persistence], white)[50:]
        fitted = feed(Calibrator(biased()), errors)
        inside += abs(fitted.value["bias"] - truth) < 1.96 * fitted.std["bias"]
    assert inside >= 52
    exact = std * ((1 + persistence) / (1 - persistence) / 200) ** 0.5
    assert fitted.std["bias"] == pytest.approx(exact, rel=0.4)


def test_a_step_in_the_sensor_is_followed_but_an_outage_changes_nothing():
    rng, calibrator = np.random.default_rng(1), Calibrator(biased())
    before = feed(calibrator, rng.normal(-1, 0.3, 500))
    assert feed(calibrator, np.full(100, 9999.0), 500) is before
    after = feed(calibrator, rng.normal(2, 0.3, 120), 600)
    assert after.value["bias"] == pytest.approx(2, abs=0.1)
    assert after.version > before.version


def test_drift_follows_a_wandering_bias_as_a_kalman_filter_does():
    rng, exact = np.random.default_rng(1), Kalman([0], [[1]])
    errors = np.cumsum(rng.normal(0, 0.02, 1000)) + rng.normal(0, 0.3, 1000)
    for error in errors:
        exact.predict(np.eye(1), 0.02**2)
        exact.update(error, np.eye(1), 0.09)
    fitted = feed(Calibrator(biased(), drift={"s": {"bias": 0.02}}), errors)
    assert fitted.value["bias"] == pytest.approx(exact.mean[0], abs=0.01)
    assert fitted.std["bias"] == pytest.approx(exact.cov[0, 0] ** 0.5, rel=0.02)
    with pytest.raises(ValueError, match="no parameter 'gain'"):
        Calibrator(biased(), drift={"s": {"gain": 0.1}})


def test_a_restored_calibrator_goes_on_as_the_first_would():
    errors, first = np.random.default_rng(1).normal(0.5, 0.6, 100), Calibrator(biased())
    feed(first, errors[:60])
    second = Calibrator(biased())
    second.restore(json.loads(json.dumps(first.state())))
    a, b = (feed(each, errors[60:], 60) for each in (first, second))
    assert (a.version, *a.mean, *a.cov[0]) == pytest.approx((b.version, *b.mean, *b.cov[0]))
    with pytest.raises(ValueError, match="damaged"):
        second.restore(first.state() | {"recent": [1]})


def pushed(kind=rtpf.Motion):
    """x' = x + wind + N(0, 0.1²), so that the wind is a state of a joint Kalman filter."""
    wind = {"wind": Gaussian(0, 0.5)}
    if kind is rtpf.Motion:
        noise = {"e": Gaussian(0, 0.1)}
        motion = kind(lambda x, e, step: {"x": x.x + step.p.wind + e.e}, noise, parameters=wind)
    else:
        motion = kind(
            lambda x, step, rng: {"x": rng.normal(x.x + step.p.wind, 0.1)}, parameters=wind
        )
    return rtpf.Model(walk().state, motion, walk().sensors)


@pytest.mark.parametrize("kind", [rtpf.Motion, rtpf.Transition])
def test_a_motion_is_identified_from_true_states(kind):
    moves, calibrator = np.random.default_rng(1).normal(0.3, 0.1, 200), Calibrator(pushed(kind))
    for t, move in enumerate(moves):
        fitted = calibrator.against_motion({"x": t}, {"x": t + move}, t=t, dt=1)["motion"]
    assert fitted.value["wind"] == pytest.approx(moves.sum() / 200.04, abs=0.002)
    assert fitted.std["wind"] == pytest.approx(0.1 / 200**0.5, rel=0.1)


def test_a_motion_is_identified_against_the_filter_as_a_joint_kalman_filter_would():
    model, rng = pushed(), np.random.default_rng(1)
    pf, calibrator = ParticleFilter(model, rtpf.Fixed(2000), seed=1), Calibrator(model)
    exact, noise = Kalman([0, 0], np.diag([1, 0.25])), model.sensors["s"].noise.cov
    for t, x in enumerate(np.cumsum(rng.normal(0.4, 0.1, 200))):
        if t:
            exact.predict(np.array([[1, 1], [0, 1]]), np.diag([0.01, 0]))
        exact.update(y := rng.normal(x, noise[0, 0] ** 0.5), np.array([[1, 0]]), noise)
        estimate = pf.update("s", y=y, t=t)
        pf.calibrate("motion", fitted := calibrator.against_filter(pf.innovation())["motion"])
    std = np.sqrt(exact.cov.diagonal())
    assert fitted.value["wind"] == pytest.approx(exact.mean[1], abs=0.5 * std[1])
    assert (estimate.std["x"], fitted.std["wind"]) == pytest.approx(std, rel=0.15)
    assert pf.forecast(209).state["x"] == pytest.approx(exact.mean @ [1, 10], abs=0.1)


def test_correlated_priors_such_as_a_saved_calibrations_are_kept():
    priors = {"a": Gaussian(0, 1), "b": Gaussian(0, 2)}
    sensor = rtpf.Sensor(
        lambda x, step: {"y": x.x + step.p.a}, {"y": Gaussian(0, 0.3)}, parameters=priors
    )
    sensor.prior = Noise(priors, {("a", "b"): 0.9}, "")
    fitted = feed(Calibrator(rtpf.Model(walk().state, walk().motion, {"s": sensor})), [0.5] * 2)
    exact = Kalman([0, 0], [[1, 1.8], [1.8, 4]])
    exact.update(0.5, np.array([[1, 0]]), 0.09 / 2)
    np.testing.assert_allclose([fitted.mean, *fitted.cov], [exact.mean, *exact.cov], rtol=1e-6)


def test_a_lost_filter_cannot_lead_the_fit_far_beyond_its_prior():
    calibrator, one, values = Calibrator(biased()), np.ones((1, 1)), []
    for t in range(2000):  # residuals that no bias removes, as the state has absorbed it
        used = calibrator.calibrations["s"].mean
        innovation = Innovation(t, "s", ("y",), one[0], 0.25 * one, 0.0, True, t, used, 0.2 * one)
        values.append(calibrator.against_filter(innovation)["s"].value["bias"])
    assert 4 < max(values) <= 5
