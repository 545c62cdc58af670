import numpy as np
import pytest
from scipy import stats

from rtpf import Custom, Gamma, Gaussian, Mixture, ModelError, StudentT, Uniform

LAPLACE = stats.laplace(1, 2)
PAIRS = [
    (Gaussian(1, 2), stats.norm(1, 2)),
    (StudentT(1, 2, dof=4), stats.t(4, 1, 2)),
    (StudentT(0, 1, dof=1), stats.cauchy()),
    (Gamma(3, 0.5), stats.gamma(3, scale=0.5)),
    (Gamma(0.4, 2, location=-1), stats.gamma(0.4, -1, 2)),
    (Gamma(1), stats.expon()),
    (Uniform(-1, 3), stats.uniform(-1, 4)),
    (Custom(LAPLACE.logpdf, quantile=LAPLACE.ppf), LAPLACE),
]
UNIFORMS = np.random.default_rng(0).random(20_000)
VALUES = np.linspace(-20.05, 20, 300)


@pytest.mark.parametrize(("ours", "exact"), PAIRS)
def test_density_and_quantile_match_scipy(ours, exact):
    np.testing.assert_allclose(ours.log_density(VALUES), exact.logpdf(VALUES), atol=1e-12)
    u = np.append(UNIFORMS[:500], [1e-9, 1 - 1e-9])
    np.testing.assert_allclose(ours.from_uniform(u), exact.ppf(u), rtol=1e-6, atol=1e-8)
    if np.isfinite(exact.std()):
        np.testing.assert_allclose(ours.moments, (exact.mean(), exact.std()), rtol=1e-3)
    assert np.isnan(ours.log_density(np.array([np.nan]))[0])
    assert ours.log_density(np.array([np.inf, -np.inf])).tolist() == [-np.inf] * 2


def test_mixture():
    ours = Mixture([(3, Uniform(0, 1)), (1, Gamma(2, 3))])
    first, second = stats.uniform(), stats.gamma(2, scale=3)
    density = 0.75 * first.pdf(VALUES) + 0.25 * second.pdf(VALUES)
    np.testing.assert_allclose(np.exp(ours.log_density(VALUES)), density, rtol=1e-12)
    draws = ours.from_uniform(UNIFORMS)
    assert stats.kstest(draws, lambda x: 0.75 * first.cdf(x) + 0.25 * second.cdf(x)).pvalue > 0.01
    np.testing.assert_allclose(ours.moments, (draws.mean(), draws.std()), rtol=0.03)


@pytest.mark.parametrize(
    "ours", [Custom(lambda x: -abs(x - 1) / 2), Custom(sample=lambda rng, n: rng.laplace(1, 2, n))]
)
def test_custom_draws_from_a_density_or_a_sampler(ours):
    assert stats.kstest(ours.from_uniform(UNIFORMS), LAPLACE.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Gaussian(0, -1), "std"),
        (lambda: Gaussian("0", 1), "mean"),
        (lambda: StudentT(0, 1, dof=0), "dof"),
        (lambda: Uniform(2, 1), "low"),
        (lambda: Mixture([Gaussian(0, 1)]), "pairs"),
        (lambda: Custom(lambda x: -((x - 6e6) ** 2)).moments, "quantile"),
    ],
)
def test_unfit_arguments_are_named(make, words):
    with pytest.raises(ModelError, match=words):
        make()
