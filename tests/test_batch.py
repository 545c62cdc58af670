import re

import numpy as np
import pytest

from rtpf import Gaussian, RecursiveMAP, fit, fit_linear

ROWS = np.column_stack([np.ones(5), np.arange(-1, 4)])
VARIANCES, PRIOR = np.array([1, 0.5, 2, 1, 0.25]), ([1, -2], [[2, 0.5], [0.5, 1]])


def recursively(rows, readings, noise_cov=None, weights=None, prior=None):
    recursion = RecursiveMAP(*(prior or [np.zeros(rows.shape[-1])]))
    for i, (reading, row) in enumerate(zip(readings, rows, strict=True)):
        noise, weight = (None if each is None else each[i] for each in (noise_cov, weights))
        recursion.update(reading, row, noise, weights=weight)
    return recursion


def nonlinearly(rows, readings, **options):
    return fit(rows.__matmul__, readings, np.ones(rows.shape[-1]), **options)


every_way = pytest.mark.parametrize("estimator", [fit_linear, nonlinearly, recursively])


@every_way
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weights": np.ones(5)}, [0.2950, -0.0850, 0.0650]),
        ({}, [0.2434, -0.0792, 0.0499]),
        ({"prior": PRIOR}, [0.2009, -0.0623, 0.0428]),
    ],
)
def test_simulated_errors_have_the_reported_covariance(estimator, options, expected):
    # The estimate is affine in the readings, so six fits give it for a million runs.
    fits = [estimator(ROWS, y, noise_cov=VARIANCES, **options) for y in np.eye(6, 5, -1)]
    gain, rng = np.array([each.mean - fits[0].mean for each in fits[1:]]), np.random.default_rng(1)
    truth = rng.multivariate_normal(*PRIOR, 1_000_000)
    readings = truth @ ROWS.T + rng.normal(size=(len(truth), 5)) * VARIANCES**0.5
    estimates, upper = fits[0].mean + readings @ gain, np.triu_indices(2)
    last = estimator(ROWS, readings[-1], noise_cov=VARIANCES, **options)
    np.testing.assert_allclose(last.mean, estimates[-1], atol=1e-8)
    np.testing.assert_allclose(last.cov[upper], expected, atol=6e-5)
    np.testing.assert_allclose(np.cov((estimates - truth).T)[upper], expected, atol=1.2e-3)
    np.testing.assert_allclose(last.fisher, ROWS.T / VARIANCES @ ROWS)
    np.testing.assert_allclose(last.cramer_rao[upper], [0.2434, -0.0792, 0.0499], atol=6e-5)
    if "prior" in options:
        np.testing.assert_allclose(np.cov(estimates.T)[upper], [1.799, 0.562, 0.957], atol=0.009)
        np.testing.assert_allclose(last.van_trees[upper], expected, atol=6e-5)


def digits(values, certified):
    return -np.log10(np.abs(np.array(values) / certified - 1).max() + 1e-16)


def nist(path):
    """The table of certified values, and the columns of data."""
    lines = path.read_text().splitlines()
    table = [m[1].split() for line in lines[:60] if (m := re.match(r"\s+[bB]\d+ +=?(.*)", line))]
    return np.array(table, dtype=float).T, np.loadtxt(lines[60:]).T


@pytest.mark.parametrize("estimator", [fit_linear, recursively])
@pytest.mark.parametrize("name", ["Longley", "NoInt1", "Norris", "Wampler1", "Wampler4"])
def test_nist_linear(data, name, estimator):
    (values, stds), (y, *x) = nist(data / "nist-linear" / f"{name}.dat")
    rows = np.column_stack(x if name == "NoInt1" else [np.ones(len(y)), *x])
    if name.startswith("Wampler"):
        rows = np.vander(x[0], 6, increasing=True)
    result = estimator(rows, y)
    assert result.status == "converged"
    assert digits(result.mean, values) >= 7
    np.testing.assert_allclose(list(result.std.values()), stds, 1e-7, 0 if stds.any() else 1e-8)


CURVES = {
    "Chwirut2": lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "Misra1a": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
}


@pytest.mark.parametrize("name", CURVES)
def test_nist_nonlinear_from_both_starts(data, name):
    (*starts, values, stds), (y, x) = nist(data / "nist-nonlinear" / f"{name}.dat")
    for start in starts:
        result = fit(lambda b: CURVES[name](b, x), y, start)
        assert result.converged
        assert min(digits(result.mean, values), digits(list(result.std.values()), stds)) >= 6


@pytest.mark.parametrize("estimator", [fit_linear, recursively])
def test_a_polynomial_of_the_tenth_degree_is_solved(estimator):
    x = np.linspace(-9, -3, 82)
    exact = np.polynomial.Chebyshev.fit(x, np.sin(3 * x), 10).convert(kind=np.polynomial.Polynomial)
    result = estimator(np.vander(x, 11, increasing=True), np.sin(3 * x))
    assert result.status == "converged"
    assert digits(result.mean, exact.coef) > 6


@every_way
@pytest.mark.parametrize("prior", [None, (np.zeros(3), 4.0)])
def test_what_the_readings_leave_open_is_reported(estimator, prior):
    rng = np.random.default_rng(2)
    x = rng.normal(size=200)
    rows, y = np.column_stack([x, np.ones(200), 0.3 * x]), 2 * x + rng.normal(1, 0.1, 200)
    result, reduced = estimator(rows, y, prior=prior), fit_linear(rows[:, :2], y)
    assert result.status == "unobservable"
    np.testing.assert_allclose(np.abs(result.unobserved), [[0.3, 0, 1] / np.hypot(0.3, 1)], 1e-6)
    assert result.std["p1"] == pytest.approx(reduced.std["p1"], rel=1e-3)
    assert result.std["p2"] == pytest.approx(2 / np.hypot(0.3, 1) if prior else np.inf, rel=1e-3)
    assert result.mean @ [1, 0, 0.3] == pytest.approx(reduced.mean[0], rel=1e-3)
    assert np.abs(result.mean).max() < 10


def test_parameters_that_a_curve_cannot_tell_apart_or_ignores():
    t = np.linspace(0, 1, 30)
    y = 2 * np.exp(-t) + np.random.default_rng(3).normal(0, 0.01, 30)
    result = fit(lambda p: (p[0] * np.exp(p[1] + p[2] * t) + p[3]) - p[3], y, [1, 0, 0, 0.7])
    assert (result.status, len(result.unobserved)) == ("unobservable", 2)
    assert np.isinf(result.cov.diagonal()).tolist() == [True, True, False, True]
    assert result.mean[2] == pytest.approx(-1, abs=0.02)


@every_way
@pytest.mark.parametrize("kind", ["noise_cov", "weights", "both"])
def test_a_matrix_for_each_reading_gives_the_closed_form(estimator, kind):
    rng = np.random.default_rng(4)
    rows, y, roots = (
        rng.normal(size=(9, 2, 3)),
        rng.normal(size=(9, 2)),
        rng.normal(size=(2, 9, 2, 4)),
    )
    noise, weights = roots @ roots.swapaxes(2, 3)
    options = {"noise_cov": noise, "weights": weights}
    result = estimator(rows, y, **(options if kind == "both" else {kind: options[kind]}))
    left = rows.swapaxes(1, 2) @ (np.linalg.inv(noise) if kind == "noise_cov" else weights)
    bread = np.linalg.inv((left @ rows).sum(axis=0))
    mean = bread @ np.einsum("npc,nc->p", left, y)
    if kind == "weights":
        gaps = y - rows @ mean
        noise = np.linalg.inv(weights) * np.einsum("ni,nij,nj", gaps, weights, gaps) / 15
    np.testing.assert_allclose(result.mean, mean)
    meat = (left @ noise @ left.swapaxes(1, 2)).sum(axis=0)
    np.testing.assert_allclose(result.cov, bread @ meat @ bread)


def test_every_way_to_give_the_same_noise_agrees():
    rng, std = np.random.default_rng(5), np.array([0.5, 3.0])
    rows, y = rng.normal(size=(7, 2, 3)), rng.normal(size=(7, 2))
    flat = rows.reshape(14, 3), y.ravel()
    expected = fit_linear(*flat, noise_std=np.tile(std, 7))
    for result in (
        fit_linear(rows, y, noise_std=std),
        fit_linear(rows, y, noise_cov=std**2),
        fit_linear(rows, y, noise_cov=np.diag(std**2)),
        fit_linear(rows, y, noise_std=np.tile(std, (7, 1))),
        fit_linear(rows, y, noise=[Gaussian(0, 0.5), Gaussian(0, 3)]),
        fit_linear(*flat, noise_cov=np.diag(np.tile(std**2, 7))),
    ):
        np.testing.assert_allclose([result.mean, *result.cov], [expected.mean, *expected.cov])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 0.1}, "noise_std"),
        ({"noise_std": 1, "noise_cov": 1}, "only one"),
        ({"noise_std": [1, 2]}, "ambiguous"),
        ({"noise_std": [1, 2, 3]}, "does not fit"),
        ({"noise_std": 0}, "positive"),
        ({"noise_cov": [[[1, 2], [2, 1]]]}, "positive definite"),
        ({"weights": np.nan}, "finite"),
        ({"prior": ([0, 0], 1)}, "prior"),
        ({"prior": {"gain": Gaussian(0, 1)}}, "gain"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_linear(np.ones((2, 2, 1)), np.ones((2, 2)), **options)


@pytest.mark.parametrize("estimator", [fit_linear, recursively])
def test_intervals_hold_with_two_readings_to_spare(estimator):
    rng = np.random.default_rng(6)
    ends = [estimator(ROWS[:4], rng.normal(size=4)).interval()["p1"] for _ in range(600)]
    assert np.mean([low < 0 < high for low, high in ends]) == pytest.approx(0.95, abs=0.025)
    none_spare = estimator(ROWS[:2], [1.0, 2.0])
    assert (none_spare.status, none_spare.std["p0"]) == ("too few readings", np.inf)
    np.testing.assert_allclose(none_spare.mean, [2, 1])


def test_each_channel_gets_its_own_level():
    rng = np.random.default_rng(7)
    rows, y = rng.normal(size=(500, 2, 3)), rng.normal(0, [0.01, 5], (500, 2))
    result, told = fit_linear(rows, y), fit_linear(rows, y, noise_std=[0.01, 5])
    np.testing.assert_allclose(result.noise_std, [0.01, 5], rtol=0.1)
    np.testing.assert_allclose(result.cov.diagonal(), told.cov.diagonal(), rtol=0.2)


@pytest.mark.parametrize(("count", "wild"), [(10, 0), (12, 2), (60, 0), (60, 24)])
def test_a_robust_line_covers_with_wild_readings_far_out(count, wild):
    rng, covered, runs = np.random.default_rng(8), 0, 120
    for _ in range(runs):
        x, y = rng.normal(size=(2, count))
        x[:wild], y[:wild] = rng.normal([[8], [300]], [[1], [30]], (2, wild))
        result = fit_linear(np.vander(x, 2), y, robust=True)
        low, high = result.interval()["p0"]
        covered += low < 0 < high and result.outliers[:wild].all()
    assert covered >= 0.9 * runs


def test_a_robust_curve_is_the_fit_to_the_good_readings():
    rng, t = np.random.default_rng(9), np.linspace(0, 4, 200)
    y, wild = 3 * np.exp(-0.7 * t) + rng.normal(0, 0.02, 200), rng.random(200) < 0.35
    y[wild] = rng.uniform(10, 1e4, wild.sum())
    result = fit(lambda p: p[0] * np.exp(p[1] * t), y, {"a": 1, "b": 0}, robust=True)
    clean = fit(lambda p: p[0] * np.exp(p[1] * t[~wild]), y[~wild], {"a": 1, "b": 0})
    assert result.outliers.tolist() == wild.tolist()
    assert result.value == pytest.approx(clean.value)
    assert result.std == pytest.approx(clean.std)


def test_coarse_counts_are_not_taken_for_outliers():
    y = np.append(np.round(np.random.default_rng(10).normal(5.2, 0.4, 100)), 90)
    assert np.flatnonzero(fit_linear(np.ones(101), y, robust=True).outliers).tolist() == [100]


def test_a_start_with_no_slope_is_left():
    t = np.linspace(0, 1, 9)
    result = fit(lambda p: p[0] * p[1] * t + p[0] ** 2, 3 * t + 4, [0, 0], noise_std=0.1)
    assert result.converged
    np.testing.assert_allclose(np.abs(result.mean), [2, 1.5])


def test_the_bounds_of_an_ill_conditioned_cubic_are_finite():
    rows = np.vander(np.linspace(290, 300, 200), 4)
    result = fit_linear(rows, np.zeros(200), noise_std=1e-3, prior=(0, 1e6))
    np.testing.assert_allclose(result.van_trees, result.cov, rtol=1e-6)
    assert np.isfinite(result.cramer_rao).all()


def test_intervals_hold_when_channels_are_weighed_by_few_readings():
    rng = np.random.default_rng(11)
    fits = [fit_linear(rng.normal(size=(6, 3, 3)), rng.normal(size=(6, 3))) for _ in range(200)]
    covered = [low < 0 < high for each in fits for low, high in each.interval().values()]
    assert 0.93 < np.mean(covered) < 0.99
