"""Derivatives of a model's functions against closed forms, however they take their parameters."""

import math

import numpy as np
import pytest

from rtpf import Gaussian, Model, Motion, Sensor, State
from rtpf.functions import Step
from rtpf.kernels import kalman
from rtpf.linearise import sensor_linearisers


def on_arrays(x, step):
    return {"y": np.sin(x.x) * np.hypot(step.p.a, step.p.b)}


def on_numbers(x, step):
    return {"y": np.sin(x.x) * math.hypot(step.p.a, step.p.b)}


def mixing_arrays(x, step):
    return {"y": np.sin(x.x) * np.linalg.norm([step.p.a, step.p.b])}


def on_numbers_later(x, step):
    return (on_numbers if step.t > 1 else on_arrays)(x, step)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("function", [on_arrays, on_numbers, mixing_arrays, on_numbers_later])
def test_a_sensors_slopes_in_state_and_parameters(function, fuse):
    priors = {"a": Gaussian(3, 1), "b": Gaussian(4, 1)}
    sensor = Sensor(function, {"y": Gaussian(0, 1)}, parameters=priors)
    model = Model({"x": State(Gaussian(0, 1))}, Motion(lambda x, e, s: {"x": x.x}), {"s": sensor})
    slopes = sensor_linearisers(model, fuse)["s"]
    for t, a, b in (0, 3, 4), (2, 12, 5), (0, 8, 15):
        step = Step(t, None, None, sensor.nominal._make([float(a), float(b)]), None)
        (value, jacobian), length = slopes([0.5], [0.1], step), math.hypot(a, b)
        sin, cos = math.sin(0.5), math.cos(0.5)
        np.testing.assert_allclose(value, [sin * length], rtol=1e-12)
        exact = [[cos * length, sin * a / length, sin * b / length]]
        np.testing.assert_allclose(jacobian, exact, rtol=1e-7)


def test_a_fused_covariance_is_that_of_the_summed_information():
    rng = np.random.default_rng(0)
    cov, noise = (np.cov(rng.normal(size=(size, 9))) for size in (4, 3))
    by_state, by_parameters, slope = (rng.normal(size=s) for s in ((3, 4), (3, 2), (4, 2)))
    weighted = by_state.T @ np.linalg.inv(noise)
    exact = np.linalg.inv(np.linalg.inv(cov) + weighted @ by_state)
    after, later = kalman.fused(by_state, by_parameters, noise, cov, slope)
    np.testing.assert_allclose(after, exact, atol=1e-12)
    np.testing.assert_allclose(later, slope - exact @ weighted @ by_parameters, atol=1e-12)
