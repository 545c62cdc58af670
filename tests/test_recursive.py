import json
import pickle

import numpy as np
import pytest
from scipy.optimize import least_squares

from rtpf import RecursiveMAP, fit_linear
from rtpf import fit as fit_batch


def test_a_known_map_estimate():
    fit = RecursiveMAP([1, -2], [[2, 0.5], [0.5, 1]])
    for t, y, variance in zip(range(-1, 4), (2, 1, -1, -3, -4), (1, 0.5, 2, 1, 0.25), strict=True):
        fit.update(y, [1, t], variance)
    np.testing.assert_allclose(fit.mean, [0.79334, -1.63110], atol=1e-5)
    np.testing.assert_allclose(fit.cov, [[0.2009, -0.0623], [-0.0623, 0.0428]], atol=1e-4)


@pytest.mark.parametrize("nonlinear_every", [1, 3, 1000])
def test_the_recursion_equals_the_batch_solution(nonlinear_every):
    rng, noise = np.random.default_rng(1), np.array([[1, 0.4], [0.4, 0.5]])
    mean, cov = rng.normal(size=5), np.cov(rng.normal(size=(5, 12)))
    fit, information = RecursiveMAP(mean, cov), np.linalg.inv(cov)
    vector = information @ mean
    for index in range(1, 60):
        rows, y = rng.normal(size=(2, 5)), rng.normal(size=2)
        if index % nonlinear_every:
            fit.update(y, rows, noise)
        else:
            fit.update_nonlinear(y, rows.__matmul__, noise)
        information += rows.T @ np.linalg.solve(noise, rows)
        vector += rows.T @ np.linalg.solve(noise, y)
        np.testing.assert_allclose(fit.mean, np.linalg.solve(information, vector), atol=1e-9)
        np.testing.assert_allclose(fit.cov, np.linalg.inv(information), atol=1e-9)


def test_an_ill_conditioned_cubic_keeps_its_digits():
    rng, fit = np.random.default_rng(2), RecursiveMAP(np.zeros(4), 1e6)
    rows = np.vander(rng.uniform(290, 300, 200), 4)
    readings = rows @ [1e-6, -1e-3, 0.3, 2] + rng.normal(0, 1e-3, 200)
    for row, y in zip(rows, readings, strict=True):
        fit.update(y, row, 1e-6)
    q, r = np.linalg.qr(np.vstack([rows / 1e-3, np.eye(4) / 1e3]))
    assert np.linalg.norm(r @ fit.mean - q[:200].T @ readings / 1e-3) < 1e-5
    assert (fit.cov.diagonal() > 0).all()


def test_a_nonlinear_fit_from_a_wide_prior_is_near_the_batch_one_and_covers_the_truth():
    rng, covered, distances = np.random.default_rng(3), 0, []
    for _ in range(100):
        truth, times = rng.normal([1, 0.5], 0.5), rng.uniform(0, 2, 30)
        readings = truth[0] * np.exp(truth[1] * times) + rng.normal(0, 0.02, 30)
        fit = RecursiveMAP([1, 0.5], 0.25)
        for t, y in zip(times, readings, strict=True):
            fit.update_nonlinear(y, lambda p, t=t: p[0] * np.exp(p[1] * t), 0.02**2)

        def whitened(p, times=times, readings=readings):
            return np.append((p[0] * np.exp(p[1] * times) - readings) / 0.02, (p - [1, 0.5]) / 0.5)

        gaps = np.array([truth, least_squares(whitened, truth).x]) - fit.mean
        to_truth, to_batch = np.diag(gaps @ np.linalg.solve(fit.cov, gaps.T))
        covered += to_truth < 5.99
        distances.append(to_batch)
    assert covered >= 90
    assert np.median(distances) < 0.01


@pytest.mark.parametrize(
    ("deviation", "joint", "expected"),
    [(0.1, 0, 0.96), (0.5, 0, 0.72), (0.5, None, 0.97), (0.1, "batch", 0.97), (0.5, "batch", 0.97)],
)
def test_the_coverage_of_an_exponentials_ellipse(deviation, joint, expected):
    rng, covered, prior = np.random.default_rng(4), [], ([1, 0.5], deviation**2)
    for _ in range(150):
        truth, times = rng.normal(prior[0], deviation), rng.uniform(0, 2, 30)

        def curve(p, t=times):
            return p[0] * np.exp(p[1] * t)

        readings = curve(truth) + rng.normal(0, 0.02, 30)
        if joint == "batch":
            fit = fit_batch(curve, readings, prior[0], noise_std=0.02, prior=prior)
        else:
            fit = RecursiveMAP(*prior, joint)
            for t, y in zip(times, readings, strict=True):
                fit.update_nonlinear(y, lambda p, t=t: curve(p, t), 0.02**2)
        covered.append((truth - fit.mean) @ np.linalg.solve(fit.cov, truth - fit.mean) < 5.99)
    assert np.mean(covered) == pytest.approx(expected, abs=0.1 if expected < 0.9 else 0.05)


def test_a_curve_with_no_prior_and_no_noise_level_is_near_the_batch_fit():
    rng, fit = np.random.default_rng(5), RecursiveMAP([1, 0], names=["a", "b"])
    times = rng.uniform(0, 2, 60)
    readings = 3 * np.exp(-times) + rng.normal(0, 0.02, 60)
    for t, y in zip(times, readings, strict=True):
        fit.update_nonlinear(y, lambda p, t=t: p[0] * np.exp(p[1] * t))
    batch = fit_batch(lambda p: p[0] * np.exp(p[1] * times), readings, {"a": 1, "b": 0})
    assert fit.value == pytest.approx(batch.value, abs=0.2 * batch.std["b"])
    assert fit.std == pytest.approx(batch.std, rel=0.03)


@pytest.mark.parametrize(
    ("options", "count"),
    [({"forgetting": 0.98}, 50_000), ({"memory": 50.0}, 5000), ({"drift": [0.01, 0.05]}, 3000)],
)
def test_c3_uninformative_readings_wind_nothing_up(options, count):
    rng, prior = np.random.default_rng(6), np.array([[2, 0.5], [0.5, 1]])
    fit = RecursiveMAP([0, 0], prior, **options)
    for index in range(count):
        fit.elapse(1.0)
        fit.update(rng.normal(1, 0.1), [1, 1], 0.01)
        if index % 10 == 0:
            assert np.linalg.eigvalsh(prior - fit.cov)[0] > -1e-9
    assert fit.status == "unobservable"
    for row in rng.normal(size=(200, 2)):
        fit.elapse(1.0)
        fit.update(rng.normal(row @ [3, -2], 0.1), row, 0.01)
    assert fit.status == "converged"
    assert (np.abs(fit.mean - [3, -2]) < 4 * np.sqrt(fit.cov.diagonal())).all()
    assert fit.cov.diagonal().max() < 0.02


@pytest.mark.parametrize("weights", [None, 3.0])
def test_drift_is_a_kalman_filters_random_walk(weights):
    rng, drift = np.random.default_rng(7), np.array([0.02, 0.0])
    fit = RecursiveMAP([0, 0], 100, drift=drift)
    mean, assumed, cov = np.zeros(2), 100 * np.eye(2), 100 * np.eye(2)
    for index, (y, *row) in enumerate(rng.normal(size=(40, 3))):
        dt = 0.5 * (index > 2)
        fit.elapse(dt)
        fit.update(y, row, 0.1, weights=weights)
        assumed, cov = assumed + np.diag(dt * drift**2), cov + np.diag(dt * drift**2)
        gain = assumed @ row / (row @ assumed @ row + (1 / weights if weights else 0.1))
        rest = np.eye(2) - np.outer(gain, row)
        mean, assumed = mean + gain * (y - row @ mean), rest @ assumed
        cov = rest @ cov @ rest.T + 0.1 * np.outer(gain, gain)
    np.testing.assert_allclose([fit.mean, *fit.cov], [mean, *cov], atol=1e-9)


def test_forgetting_weighs_old_readings_down_and_keeps_the_prior():
    rng, fit = np.random.default_rng(8), RecursiveMAP([1, 2], [1, np.inf], memory=10)
    rows, readings = rng.normal(size=(30, 2)), rng.normal(size=30)
    for index, (row, y) in enumerate(zip(rows, readings, strict=True)):
        fit.elapse(1.0)
        fit.update(y, row, 1.0) if index % 2 else fit.update_nonlinear(y, row.__matmul__, 1.0)
    ages = np.arange(30)[::-1]
    batch = fit_linear(rows, readings, noise_cov=np.exp(ages / 10), prior=([1, 2], [1, np.inf]))
    np.testing.assert_allclose([fit.mean, *fit.cov], [batch.mean, *batch.cov], atol=1e-8)


@pytest.mark.parametrize("noise_cov", [0.01, None])
@pytest.mark.parametrize("fault", ["none", "step", "wrong prior", "wild start", "burst"])
def test_a_robust_recursion_ends_at_the_truth(fault, noise_cov):
    for seed in range(3):
        rng, truth = np.random.default_rng(seed), np.array([3.0, -2.0, 1.0])
        fit = RecursiveMAP(np.zeros(3), 1e-4 if fault == "wrong prior" else 100, robust=True)
        for index in range(400):
            truth[0] += 5 * (fault == "step" and index == 200)
            row = np.append(1, rng.normal(size=2))
            wild = rng.random() < 0.1 or (fault, index) == ("wild start", 0)
            wild |= fault == "burst" and 360 < index < 390
            error = rng.uniform(5, 100) * rng.choice([-1, 1]) if wild else rng.normal(0, 0.1)
            fit.update(row @ truth + error, row, noise_cov)
        std = np.sqrt(fit.cov.diagonal())
        assert (np.abs(fit.mean - truth) < 4 * std).all()
        assert std.max() < 0.015


@pytest.mark.parametrize("noise_cov", [0.5, None])
def test_a_restored_recursion_goes_on_the_same_in_constant_memory(noise_cov):
    rng, sizes = np.random.default_rng(9), set()
    first, second = (RecursiveMAP([0, 0], [1, np.inf], memory=9, drift=0.1) for _ in range(2))
    for index, (y, *row) in enumerate(rng.normal(size=(40, 3))):
        if index == 20:
            second.restore(json.loads(json.dumps(first.state(), allow_nan=False)))
        for fit in first, second:
            fit.elapse(0.1)
            fit.update(y, row, noise_cov)
        sizes.add(len(pickle.dumps(first)))
    np.testing.assert_array_equal([first.mean, *first.cov], [second.mean, *second.cov])
    assert len(sizes) <= 3


def test_bad_input_is_refused_and_changes_nothing():
    fit = RecursiveMAP([0, 0], 1)
    fit.update(1, [1, 2], 1)
    state = fit.state()
    damaged = [state | {key: "x"} for key in state] + [state | {"total": np.zeros((3, 3))}]
    for bad in [None, {}, RecursiveMAP([0], 1).state(), *damaged]:
        with pytest.raises(ValueError, match="saved"):
            fit.restore(bad)
    for arguments, message in (
        ((np.nan, [1, 2], 1), "finite"),
        ((1, [1, 2, 3], 1), "1 x 2"),
        ((1, [1, 2], -1), "positive"),
        (([1, 2], np.eye(2), [[1, 0.5], [0, 1]]), "positive definite"),
        ((1, [1, 2]), "every reading"),
    ):
        with pytest.raises(ValueError, match=message):
            fit.update(*arguments)
    assert fit.state() == state


def test_a_long_standstill_does_not_freeze_a_wrong_linearisation():
    rng, covered = np.random.default_rng(10), 0
    for _ in range(30):
        truth, fit = rng.normal([2, 0], 0.5), RecursiveMAP([2, 0], 0.25)
        for t in np.append(np.ones(100), rng.uniform(0, 2, 40)):
            y = truth[0] * np.exp(truth[1] * t) + rng.normal(0, 0.02)
            fit.update_nonlinear(y, lambda p, t=t: p[0] * np.exp(p[1] * t), 0.02**2)
        covered += (truth - fit.mean) @ np.linalg.solve(fit.cov, truth - fit.mean) < 5.99
        assert fit.cov.diagonal().max() < 0.02**2
    assert covered >= 26
