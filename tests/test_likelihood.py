import numpy as np
import pytest
from scipy import optimize, stats

from rtpf import (
    Custom,
    Gamma,
    Gaussian,
    Mixture,
    StudentT,
    Uniform,
    fit,
    fit_likelihood,
    fit_linear,
)

LAPLACE = Custom(lambda e: -np.abs(e) - np.log(2))


@pytest.mark.parametrize(
    ("noise", "each"),
    [
        (Gaussian(3, 2), 1 / 4),
        (StudentT(0, 2, 4), 5 / 7 / 4),
        (StudentT(0, 1, 1), 1 / 2),
        (Gamma(5, 2), 1 / 3 / 4),
        (LAPLACE, 1),
        (Gamma(1), np.inf),
        (Uniform(-1, 1), np.inf),
    ],
)
def test_the_fisher_information_of_a_location_is_the_textbooks(noise, each):
    readings = 7 + noise.from_uniform(np.random.default_rng(1).random(101))
    result = fit_linear(np.ones(101), readings, noise=noise)
    assert result.converged
    assert result.fisher[0, 0] == pytest.approx(101 * each, rel=0.005)
    assert result.cramer_rao[0, 0] == pytest.approx(1 / (101 * each), rel=0.005)
    assert abs(result.mean[0] - 7) < 3 * result.std["p0"] < 1.5


def test_the_most_likely_location_is_the_median_the_minimum_or_the_midrange():
    readings = np.random.default_rng(2).uniform(4, 6, 21)
    for noise, expected in (
        (LAPLACE, np.median(readings)),
        (Gamma(1), readings.min()),
        (Uniform(-1, 1), (readings.min() + readings.max()) / 2),
    ):
        result = fit_linear(np.ones(21), readings, noise=noise)
        assert result.mean[0] == pytest.approx(expected, abs=2e-3)


def test_heavy_tailed_noise_comes_near_its_bound_and_covers():
    rng, rows = np.random.default_rng(3), np.vander(np.linspace(0, 1, 60), 2)
    noise, errors, covered = StudentT(0, 1, 2), [], 0
    for _ in range(60):
        result = fit_linear(rows, rng.standard_t(2, 60), noise=noise)
        errors.append(result.mean @ result.fisher @ result.mean)
        covered += result.mean @ np.linalg.solve(result.cov, result.mean) < 5.99
    assert np.mean(errors) == pytest.approx(2, abs=0.7)
    assert covered >= 53


def test_a_users_likelihood_gives_the_closed_form():
    values = np.random.default_rng(4).normal(3e4, 2e-3, 80)
    result = fit_likelihood(
        lambda p: -80 * np.log(p[1]) - 0.5 * np.sum((values - p[0]) ** 2) / p[1] ** 2,
        {"centre": 0, "spread": 1},
    )
    assert result.converged
    assert result.value["centre"] == pytest.approx(values.mean(), abs=1e-7)
    assert result.value["spread"] == pytest.approx(values.std(), rel=1e-4)
    np.testing.assert_allclose(result.fisher.diagonal(), [80, 160] / values.var(), rtol=2e-3)
    np.testing.assert_allclose(result.cov.diagonal(), values.var() / [80, 160], rtol=2e-3)


@pytest.mark.parametrize("blend", [lambda p: p[0] + 2 * p[1], lambda p: p[0] * p[1]])
def test_a_likelihood_that_is_flat_one_way_says_so(blend):
    result = fit_likelihood(lambda p: -50 * (blend(p) - 3) ** 2 - 2 * (p[2] - 1) ** 2, [1, 2, 0])
    assert (result.status, len(result.unobserved)) == ("unobservable", 1)
    assert list(result.std.values()) == pytest.approx([np.inf, np.inf, 0.5], rel=1e-3)
    with pytest.raises(ValueError, match="no mean"):
        result.mmse()


def agrees(posterior, mean, std):
    assert posterior.converged
    assert (np.abs(posterior.mean - mean) < 4 * posterior.error).all()
    assert (posterior.error < 0.03 * np.array(std)).all()
    np.testing.assert_allclose(np.sqrt(posterior.cov.diagonal()), std, rtol=0.06)


def test_a_skewed_posterior_has_its_mean_away_from_its_peak():
    result = fit_likelihood(
        lambda p: np.log(p[0]) - 3 * p[0], [1], prior=[Gamma(3, 1)], information=lambda p: 3 / p
    )
    assert result.mean[0] == pytest.approx(3 / 4, rel=1e-5)
    assert result.van_trees[0, 0] == pytest.approx(1 / (3 / 2 + 1), rel=0.05)
    posterior = result.mmse(draws=5000)
    agrees(posterior, 1, 0.5)
    assert posterior.interval()["p0"] == pytest.approx(stats.gamma(4, 0, 0.25).interval(0.95), 0.08)
    assert result.mmse(draws=5000).mean == posterior.mean


def test_a_bounded_posterior():
    result = fit_linear([1], [-0.5], noise_std=1, prior=[Uniform(0, 4)])
    assert result.mean[0] == pytest.approx(0, abs=1e-3)
    exact = stats.truncnorm(0.5, 4.5, -0.5)
    agrees(result.mmse(draws=5000), exact.mean(), exact.std())


@pytest.mark.parametrize("prior", [Gaussian(1, 2), None])
def test_two_narrow_modes_far_apart_get_their_weights(prior):
    result = fit(lambda p: [p[0] ** 2, p[1]], [4, 1], [1, 0], noise_std=0.05, prior=[prior, None])
    grid = np.linspace(-3, 3, 60_001)
    density = stats.norm.pdf(grid**2, 4, 0.05) * (stats.norm.pdf(grid, 1, 2) if prior else 1)
    mean = np.average(grid, weights=density)
    std = np.average((grid - mean) ** 2, weights=density) ** 0.5
    agrees(result.mmse(draws=5000), [mean, 1], [std, 0.05])


def test_a_prior_with_two_modes():
    prior = Mixture([(0.7, Gaussian(-3, 0.5)), (0.3, Gaussian(3, 0.5))])
    result = fit_linear([1], [0.2], noise_std=2, prior=[prior])
    grid = np.linspace(-8, 8, 16_001)
    density = np.exp(prior.log_density(grid)) * stats.norm.pdf(grid, 0.2, 2)
    assert result.mean[0] == pytest.approx(grid[density.argmax()], abs=2e-3)
    mean = np.average(grid, weights=density)
    agrees(result.mmse(draws=5000), mean, np.average((grid - mean) ** 2, weights=density) ** 0.5)


def test_mmse_is_map_for_a_linear_gaussian_model():
    rng = np.random.default_rng(5)
    rows = np.vander(rng.uniform(1, 2, 30), 4)
    result = fit_linear(rows, rng.normal(size=30), noise_std=1, prior=(0, 100))
    agrees(result.mmse(), result.mean, np.sqrt(result.cov.diagonal()))


def test_a_nonlinear_fit_with_a_distribution_for_each_channel():
    rng, t = np.random.default_rng(6), np.linspace(0, 2, 40)

    def function(p):
        return np.column_stack([p[0] * np.exp(p[1] * t), p[0] + p[1] * t])

    def cost(p):
        first, second = (readings - function(p)).T
        return -stats.t.logpdf(first, 3, 0, 0.1).sum() - stats.norm.logpdf(second, 1, 0.2).sum()

    noise = [StudentT(0, 0.1, 3), Gaussian(1, 0.2)]
    errors = np.column_stack([part.from_uniform(rng.random(40)) for part in noise])
    readings = function([2, -1]) + errors
    expected = optimize.minimize(cost, [2, -1]).x
    np.testing.assert_allclose(fit(function, readings, [1, 0], noise=noise).mean, expected, 1e-5)


def test_the_van_trees_bound_averages_the_information_over_the_prior():
    result = fit(lambda p: p**2, [1.0], [1.0], noise_std=1, prior=([1], [4]))
    assert result.van_trees[0, 0] == pytest.approx(1 / (4 * (1 + 4) + 1 / 4), rel=0.1)


def test_what_only_the_prior_settles_is_unobserved():
    result = fit_likelihood(lambda p: -50 * (p[0] + p[1] - 1) ** 2, [0, 0], prior=(0, 1))
    assert result.status == "unobservable"
    np.testing.assert_allclose(np.abs(result.unobserved), [[0.5**0.5] * 2], rtol=1e-5)
    np.testing.assert_allclose(result.cov, np.linalg.inv(100 + np.eye(2)), rtol=1e-5)
