import math

import numpy as np
import pytest
from scipy import integrate, stats

from linear import Kalman, four_dimensional, one_dimensional, walk
from rtpf import (
    Custom,
    Gamma,
    Gaussian,
    Input,
    Mixture,
    Model,
    ModelError,
    Motion,
    Sensor,
    State,
    StudentT,
    Transition,
    Uniform,
)
from rtpf.bounds import Bounds, fisher_information
from rtpf.models import growth
from rtpf_sims.simulation import Simulation


def simulate(model, duration, runs=3, rates=None, **options):
    rates = rates or dict.fromkeys(model.sensors, 1)
    return [
        list(Simulation(model, rates, seed=seed, **options).trajectory(duration))
        for seed in range(runs)
    ]


def assert_exact(bounds, prior, steps):
    """Against Kalman and Rauch-Tung-Striebel. Each step is (F, Q, H, R)."""
    kalman, predicted, filtered = Kalman(np.zeros(len(prior)), prior), [], []
    for index, (F, Q, H, R) in enumerate(steps):
        if index:
            kalman.predict(F, Q)
        predicted.append(kalman.cov)
        kalman.update(np.zeros(len(H)), H, R)
        filtered.append(kalman.cov)

    def exact(index, last):
        cov = filtered[last] if last >= 0 else prior
        for F, Q, _, _ in steps[max(last, 0) + 1 : index + 1]:
            cov = F @ cov @ F.T + Q
        for k in range(last - 1, index - 1, -1):
            gain = filtered[k] @ steps[k + 1][0].T @ np.linalg.pinv(predicted[k + 1])
            cov = filtered[k] + gain @ (cov - predicted[k + 1]) @ gain.T
        return cov

    found = {0: bounds.filtering, -1: bounds.prediction(), -4: bounds.prediction(4)}
    found |= {lag: bounds.smoothing(lag) for lag in (1, 3, 100)}
    for shift, bound in found.items():
        expected = [exact(k, min(k + shift, len(steps) - 1)) for k in range(len(steps))]
        np.testing.assert_allclose(bound, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("make", [one_dimensional, four_dimensional])
def test_linear_gaussian_bounds_are_the_exact_covariances(make):
    system = make()
    bounds = Bounds(system.model, simulate(system.model, 11))
    assert_exact(bounds, system.P, [(system.F, system.Q, system.H, system.R)] * 12)


def test_the_steady_values_of_a_scalar_system():
    model = one_dimensional().model
    bounds = Bounds(model, simulate(model, 19))
    steady = [
        each[15, 0, 0] for each in (bounds.filtering, bounds.prediction(), bounds.smoothing(2))
    ]
    assert steady == pytest.approx([0.205885, 1.166767, 0.181040], abs=1e-6)


def test_singular_noise_and_prior_with_inputs_context_two_sensors_and_uneven_steps():
    def motion(x, noise, step):
        push = step.u.gain * noise.push
        return {"s": x.s + step.dt * (x.v + push / 2), "v": x.v + push}

    model = Model(
        {"s": State(Gaussian(5, 0)), "v": State(Gaussian(0, 2))},
        Motion(motion, {"push": Gaussian(0, 0.5)}),
        {
            "a": Sensor(lambda x, step: {"y": step.c.k * x.s}, {"y": Gaussian(0, 1)}, context="k"),
            "b": Sensor(lambda x, step: {"y": x.v}, {"y": Gaussian(0, 3)}),
        },
        inputs={"drive": Input("gain")},
    )
    runs = simulate(
        model,
        3,
        rates={"drive": 2, "a": 2, "b": 5},
        script=lambda t, _: {"gain": 1 + t, "k": 2 - t},
    )
    tenths, steps = sorted({*range(0, 31, 5), *range(0, 31, 2)}), []
    for before, now in zip([0, *tenths], tenths, strict=False):
        dt, sent = (now - before) / 10, [now % 5 == 0, now % 2 == 0]
        push = 0.5 * (1 + before // 5 / 2) * np.array([dt / 2, 1])
        H, R = np.diag([2 - now / 10, 1])[sent], np.diag(np.array([1.0, 9.0])[sent])
        steps.append((np.array([[1, dt], [0, 1]]), np.outer(push, push), H, R))
    bounds = Bounds(model, runs)
    np.testing.assert_allclose(bounds.t, np.array(tenths) / 10)
    assert_exact(bounds, np.diag([0.0, 4.0]), steps)


def test_a_nonlinear_model_follows_the_published_information_recursions():
    runs = simulate(growth.model, 6, runs=50)
    x = np.array([[event.state[0] for event in run if event.sensor] for run in runs])
    F, M = 0.5 + 25 * (1 - x**2) / (1 + x**2) ** 2, np.mean((x / 10) ** 2, axis=0)
    D11, D12 = np.mean(F**2, axis=0) / 10, -F.mean(axis=0) / 10
    J = [1 / 5 + M[0]]
    for k in range(6):
        J.append(1 / 10 - D12[k] ** 2 / (J[k] + D11[k]) + M[k + 1])
    B = D11[:-1] - D12[:-1] ** 2 / (1 / 10 + M[1:])
    bounds = Bounds(growth.model, runs)
    np.testing.assert_allclose(1 / bounds.filtering.ravel(), J, rtol=1e-4)
    np.testing.assert_allclose(1 / bounds.prediction().ravel(), J - M, rtol=1e-4)
    np.testing.assert_allclose(1 / bounds.smoothing(1).ravel()[:-1], J[:-1] + B, rtol=1e-4)


@pytest.mark.parametrize("size", [np.abs, math.fabs, lambda k: np.linalg.norm([k])])
def test_each_run_has_its_own_parameters_even_if_the_function_needs_scalars(size):
    sensor = Sensor(
        lambda x, step: {"y": size(step.p.k) * x.x},
        {"y": Gaussian(0, 1)},
        parameters={"k": Gaussian(0, 2)},
    )
    model = Model(walk().state, walk().motion, {"s": sensor})
    runs = simulate(model, 0, runs=9)
    information = 1 + np.mean([run[0].step.p.k ** 2 for run in runs])
    assert Bounds(model, runs).filtering.item() == pytest.approx(1 / information)


def test_noise_that_multiplies_the_state_counts_with_its_mean_variance():
    motion = Motion(lambda x, e, step: {"x": x.x * (1 + e.w)}, {"w": Gaussian(0, 0.1)})
    model = Model(walk().state, motion, walk().sensors)
    runs = simulate(model, 1, runs=9)
    added = 0.01 * np.mean([run[0].state ** 2 for run in runs])
    assert Bounds(model, runs).prediction()[1].item() == pytest.approx(0.5 + added)


def test_an_angle_at_its_seam_with_a_uniform_prior():
    def seam(x):
        return np.arctan2(np.sin(x), np.cos(x))

    model = Model(
        {"x": State(Uniform(-np.pi, np.pi), angle=True)},
        Motion(lambda x, e, step: {"x": seam(x.x + e.w)}, {"w": Gaussian(0, 0.1)}),
        {"s": Sensor(lambda x, step: {"y": seam(x.x)}, {"y": Gaussian(0, 0.2)}, angles="y")},
    )
    step = tuple(np.array([[value]]) for value in (1, 0.01, 1, 0.04))
    bounds = Bounds(model, simulate(model, 4, start={"x": np.pi}))
    assert_exact(bounds, np.array([[np.pi**2 / 3]]), [step] * 5)


def test_fisher_information_has_its_known_values():
    def mixed(x):
        narrow, wide = 0.9 * stats.norm.pdf(x), 0.1 * stats.norm.pdf(x, 12, 6)
        return (narrow * x + wide * (x - 12) / 36) ** 2 / (narrow + wide)

    mixture = Mixture([(0.9, Gaussian(0, 1)), (0.1, Gaussian(12, 6))])
    for distribution, expected in [
        (StudentT(3, 2, dof=4), 5 / 7 / 4),
        (StudentT(0, 1e-3, dof=1), 0.5e6),
        (Gamma(3, 0.5, location=-1), 4),
        (Custom(lambda x: -np.abs(x) / 2), 1 / 4),
        (mixture, integrate.quad(mixed, -40, 60, points=[-5, 0, 5])[0]),
        (Gamma(2), math.inf),
        (Gamma(0.5), math.inf),
        (Uniform(0, 1), math.inf),
        (Mixture([(0.9, Gaussian(0, 0.5)), (0.1, Uniform(0, 20))]), math.inf),
    ]:
        assert fisher_information(distribution) == pytest.approx(expected, rel=1e-3)


def test_smooth_priors_and_noises_count_with_their_information():
    model = walk(prior=Gamma(4), noise=StudentT(0, 1, dof=3))
    bound = Bounds(model, simulate(model, 0)).filtering.item()
    assert bound == pytest.approx(1 / (1 / 2 + 4 / 6), rel=1e-4)


def test_a_model_without_a_bound_is_told_why():
    def moving(motion):
        return Model(walk().state, motion, walk().sensors)

    sampled = Custom(sample=lambda rng, n: rng.normal(size=n))
    for model, why in [
        (walk(noise=Uniform(-1, 1)), "'y' of sensor 's' has an edge"),
        (moving(Motion(walk().motion.function, {"w": sampled})), "'w' of the motion has no log_"),
        (moving(Transition(lambda x, step, rng: {"x": rng.normal(x.x)})), "no derivatives"),
    ]:
        with pytest.raises(ModelError, match=why):
            Bounds(model, simulate(model, 2))


def test_runs_must_share_their_times():
    model = walk()
    with pytest.raises(ValueError, match="same times"):
        Bounds(model, simulate(model, 2) + simulate(model, 3))
    with pytest.raises(ValueError, match="no readings"):
        Bounds(model, [])
