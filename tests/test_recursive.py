import numpy as np
import pytest
from scipy.optimize import least_squares

from rtpf import RecursiveMAP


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
