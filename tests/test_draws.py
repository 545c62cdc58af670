"""The filter's own random and quasi-random draws."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from linear import Kalman, Linear, four_dimensional, one_dimensional, walk
from rtpf import Fixed, Gaussian, Mixture, Model, Motion, ParticleFilter, Sensor, State
from rtpf.kernels.random import LOW_POINTS, fill_sobol
from rtpf.sobol import sobol_numbers

ONE = np.eye(1)


def drawing(names, noises, motion, n, seed, quasi=False):
    """A filter whose readings say nothing, so that its particles show the draws."""
    model = Model(
        dict.fromkeys(names, State(Gaussian(0, 1))),
        Motion(motion, dict.fromkeys(noises, Gaussian(0, 1)), period=1),
        {"s": Sensor(lambda x, step: {"y": 0.0}, {"y": Gaussian(0, 1)})},
    )
    pf = ParticleFilter(model, Fixed(n), seed=seed, quasi=quasi, regularise=False)
    pf.update("s", y=0.0, t=0)
    return pf


def test_tails_of_1e8_draws():
    limits = [3.0, 3.5, 4.0, 4.5, 5.0, 5.5]
    names = [f"c{index}" for index in range(2 * len(limits))]

    def count(x, e, step):
        counts = [sum(w > limit for w in e) for limit in limits]
        counts += [sum(w < -limit for w in e) for limit in limits]
        return dict(zip(names, counts, strict=True))

    pf = drawing(names, [f"w{index}" for index in range(10)], count, 100_000, seed=1)
    counts = np.rint(sum(pf.update("s", y=0.0, t=t).mean for t in range(1, 101)) * 100_000)
    low, high = stats.poisson.interval(0.999, 1e8 * special.ndtr(-np.array(limits * 2)))
    assert np.all((low <= counts) & (counts <= high)), counts


def test_no_correlation_across_particles_dimensions_legs_steps_and_seeds():
    def shift(x, e, step):
        return {"a": e.u, "b": e.v, "c": x.a, "d": x.b}

    n, series = 200_000, []
    for seed in (1, 2):
        pf = drawing("abcd", "uv", shift, n, seed)
        series += pf.cloud.state.values()
        for t in (2, 4):  # two legs each
            pf.update("s", y=0.0, t=t)
            series += pf.cloud.state.values()
    assert stats.kstest(np.ravel(series[:12]), "norm").pvalue > 0.001
    series = np.array(series)
    for each in (series, (series**2 - 1) / np.sqrt(2)):
        # Between all pairs of series, at every distance between particles.
        spectra = np.fft.rfft(each[:, : 2**16])
        for index, spectrum in enumerate(spectra):
            scores = np.fft.irfft(spectrum * spectra[index:].conj()) / 2**8
            scores[0, 0] = 0
            assert np.abs(scores).max() < 6.3
        assert np.abs(np.corrcoef(each) - np.eye(len(each))).max() < 4.5 / np.sqrt(n)


@pytest.mark.parametrize("first", [0, 2**20])
def test_sobol_points_are_scipys(first):
    numbers, n = sobol_numbers(), 8 * LOW_POINTS
    own = np.empty((len(numbers), n))
    for row, each in zip(own, numbers, strict=True):
        fill_sobol(row[:77], np.uint64(0), first, each)
        fill_sobol(row[77:], np.uint64(0), first + 77, each)
    # SciPy's are in Gray-code order.
    index = first + np.arange(n)
    start = first and 2 * first - n
    order = np.arange(start, start + n)
    real = stats.qmc.Sobol(len(numbers), scramble=False)
    real = (real.fast_forward(start) if start else real).random(n)
    np.testing.assert_allclose(own.T[(order ^ order >> 1) - index[0]], real, rtol=0, atol=1e-15)


SYSTEMS = {
    "one state": one_dimensional(),
    "four states": four_dimensional(),
    "even weights": Linear(1, 0.1, 1, 1e4, 1),
    "even weights in two states": Linear([[1, 0.1], [0, 1]], np.eye(2), [[1, 0]], 1e8, np.eye(2)),
    "a nearly static state": Linear(
        [[0.9, 1], [0, 1]], np.diag([1, 1e-12]), [[1, 0]], 9, np.eye(2)
    ),
}


def errors(system, n, quasi, steps, seeds):
    """Of the means, in deviations, and of the log variances: (2, seeds, steps, states)."""
    record, found = list(system.record(steps, seed=1)), []
    for seed in range(seeds):
        pf = ParticleFilter(system.model, Fixed(n), seed=seed, quasi=quasi)
        for t, fields, exact, _ in record:
            estimate, variance = pf.update("sensor", fields, t=t), exact.cov.diagonal()
            found.append(
                [
                    (estimate.mean - exact.mean) / variance**0.5,
                    np.log(estimate.cov.diagonal() / variance),
                ]
            )
    return np.reshape(found, (seeds, steps, 2, -1)).transpose(2, 0, 1, 3)


@pytest.mark.parametrize("n", [1000, 1024])
@pytest.mark.parametrize("name", SYSTEMS)
def test_quasi_random_draws_follow_kalman_as_closely_as_plain_ones(name, n):
    quasi, plain = (
        np.sqrt(np.mean(errors(SYSTEMS[name], n, q, 100, 12) ** 2, axis=(1, 2)))
        for q in (True, False)
    )
    np.testing.assert_array_less(quasi, 1.3 * plain)


@pytest.mark.parametrize("n", [1000, 1024])
@pytest.mark.parametrize("legs", [1, 3, 25])
def test_quasi_random_legs_add_up_independently(legs, n):
    pf = drawing("a", "w", lambda x, e, step: {"a": x.a + e.w}, n, seed=1, quasi=True)
    for t in range(legs, 60 * legs, legs):
        Kalman([0], ONE * (1 + t)).assert_matches(pf.update("s", y=0.0, t=t))
    assert abs(stats.kurtosis(pf.cloud.state["a"])) < 5 * np.sqrt(24 / n)


@pytest.mark.parametrize("n", [1000, 1024])
@pytest.mark.parametrize("drive", [0.01, 1e-4])
def test_two_tight_modes_each_follow_their_kalman_filter(n, drive):
    prior = Mixture([(0.5, Gaussian(-50, 0.01)), (0.5, Gaussian(50, 0.01))])
    pf = ParticleFilter(walk(prior, Gaussian(0, 1e4), drive), Fixed(n), seed=1, quasi=True)
    for t in range(200):
        pf.update("s", y=0.0, t=t)
    x, variance = pf.cloud.state["x"], 1e-4 + 199 * drive**2
    for mode in (x[x < 0] + 50, x[x > 0] - 50):
        assert len(mode) == pytest.approx(n / 2, abs=3 * np.sqrt(n / 4))
        assert abs(mode.mean()) < 4 * np.sqrt(variance / len(mode))
        assert mode.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / len(mode)))


@pytest.mark.parametrize("n", [300, 1024])
@pytest.mark.parametrize("name", SYSTEMS)
def test_the_reported_error_bounds_that_of_quasi_random_draws(name, n):
    system, estimates = SYSTEMS[name], []
    *before, (t, fields, _, _) = system.record(5, seed=2)
    pf = ParticleFilter(system.model, Fixed(n), seed=0, quasi=True)
    for earlier, given, _, _ in before:
        pf.update("sensor", given, t=earlier)
    snapshot = pf.snapshot()
    for seed in range(200):
        pf.restore(replace(snapshot, seed=seed))
        estimates.append(pf.update("sensor", fields, t=t))
    reported = np.mean([list(each.mc_error.values()) for each in estimates], axis=0)
    np.testing.assert_array_less(np.std([each.mean for each in estimates], axis=0), reported)
