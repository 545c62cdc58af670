import numpy as np
import pytest

import rtpf
from linear import Kalman, walk
from rtpf import Calibration, Calibrator, Gaussian, ParticleFilter, Refused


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


def test_a_bias_that_only_the_state_absorbs_is_not_claimed():
    model, rng = biased(), np.random.default_rng(1)
    pf, calibrator = ParticleFilter(model, rtpf.Fixed(2000), seed=1), Calibrator(model)
    for t, x in enumerate(np.cumsum(rng.normal(0, 0.1, 500))):
        pf.update("s", y=x + rng.normal(0.5, 0.3), t=t)
        pf.calibrate("s", calibrator.against_filter(pf.innovation())["s"])
    # With equal priors on state and bias, half of the bias's variance can be removed.
    assert calibrator.calibrations["s"].std["bias"] == pytest.approx(0.5**0.5, rel=0.2)
    assert calibrator.calibrations["s"].status == "converging"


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
