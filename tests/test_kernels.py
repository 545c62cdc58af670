import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.interpolate import RegularGridInterpolator

from rtpf import Gaussian, Grid
from rtpf.ancestry import Ancestry
from rtpf.cloud import Cloud
from rtpf.distributions import normal
from rtpf.kernels import resampling
from rtpf.kernels.blocks import PICK, TABLE
from rtpf.noise import Noise
from rtpf.routines import Program
from rtpf.vector.elementwise import Elementwise
from rtpf.workspace import Workspace

rng, WORKSPACE = np.random.default_rng(0), Workspace(1)


def mapped(function, *arrays):
    return Elementwise(function, len(arrays))(arrays)


def test_exp_and_log_are_within_a_few_ulps():
    x = rng.uniform(-708, 709, 50_000)
    np.testing.assert_array_max_ulp(mapped(np.exp, x), np.exp(x), 3)
    x = np.concatenate([np.exp(x[x > -707]), 1 + rng.normal(0, 1e-3, 1000)])
    np.testing.assert_array_max_ulp(mapped(np.log, x), np.log(x), 3)


def test_exp_and_log_at_their_ends():
    inf, nan = np.inf, np.nan
    np.testing.assert_equal(mapped(np.exp, [-inf, -1e9, 0, 1e9, nan]), [0, 0, 1, inf, nan])
    np.testing.assert_equal(mapped(np.log, [0, 1, inf, nan]), [-inf, 0, inf, nan])


def test_normal_quantile_out_to_the_last_uniform():
    u = np.concatenate([rng.random(10_000), 2.0 ** -np.arange(2, 54), 1 - 2.0 ** -np.arange(2, 54)])
    np.testing.assert_allclose(normal(u), special.ndtri(u), rtol=1e-11)


def normals(rows, n, seed=1, step=0, start=0):
    out = np.empty((rows, n))
    Noise(dict.fromkeys(map(str, range(rows)), Gaussian(0, 1)), None, "").draw(
        out, seed, step, 0, start
    )
    return out


def test_draws_are_normal_and_unrelated_across_particles_rows_steps_and_seeds():
    n = 200_000
    first = normals(2, n)
    assert stats.kstest(first.ravel(), "norm").pvalue > 0.01
    series = [*first, normals(1, n, step=1)[0], normals(1, n, seed=2)[0], normals(1, n, start=1)[0]]
    assert np.abs(np.corrcoef(series) - np.eye(5)).max() < 4 / np.sqrt(n)
    np.testing.assert_array_equal(normals(2, 77, start=123), first[:, 123:200])


def cloud_of(values, weights):
    cloud = Cloud(np.array([False]), len(values))
    with np.errstate(divide="ignore"):
        cloud.append(np.array([values], float), np.log(np.array(weights, float)))
    return cloud


def ancestors(cloud, seed, n):
    children = Cloud(cloud.angles, n)
    WORKSPACE.run(
        Program(False),
        PICK | TABLE,
        Ancestry(WORKSPACE, False).resampled(cloud, seed),
        children,
        0,
        n,
        (0, n),
        seed,
    )
    return children.particles[0, :n].astype(int)


@pytest.mark.parametrize("draws", [1, 4, 11])
def test_f2_mean_counts_follow_the_weights(draws):
    weights = np.array([0.5, 0.3, 0.15, 0.05])
    picks = [ancestors(cloud_of(range(4), weights), seed, draws) for seed in range(8000)]
    np.testing.assert_allclose(np.bincount(np.ravel(picks)) / 8000 / draws, weights, atol=0.015)


@given(
    st.lists(st.sampled_from([0.0, 0.0, 1e-9, 0.1, 0.3, 1.0]), min_size=1, max_size=700).filter(
        any
    ),
    st.sampled_from([0.0, 0.37, np.nextafter(1, 0)]),
)
def test_f2_a_zero_weight_is_never_drawn(weights, offset):
    weights, n = np.array(weights), len(weights)
    table = np.empty(n + resampling.SLACK, np.uint32)
    with np.errstate(divide="ignore"):
        logs = np.log(np.append(weights, np.ones(32)))
    resampling.systematic(logs, table[:0], n, 0.0, weights.sum(), offset, table, WORKSPACE.tools)
    counts = np.bincount(table[:n], minlength=n)
    assert not counts[weights == 0].any()
    assert np.abs(counts - len(weights) * weights / weights.sum()).max() < 1 + 1e-6


@pytest.mark.parametrize("n", [100, 1000, 4096, 100_000])
def test_f3_two_modes_stored_in_order_both_survive_one_chunk(n):
    for seed in range(20):
        cloud = cloud_of(np.repeat([-5, 5], n // 2), np.ones(n))
        assert 0.35 < np.mean(ancestors(cloud, seed, 32) > 0) < 0.65


def test_sums_match_numpy_far_from_zero_and_however_chunked():
    states = rng.normal([[6.4e6], [0], [3]], [[0.01], [1], [2]], (3, 3000))
    log_weights = rng.normal(-500, 2, 3000) + np.linspace(0, 4, 3000)
    states[1, :600], log_weights[:600] = np.inf, -np.inf
    summaries = []
    for cuts in ([], [1, 65, 512, 513, 2000]):
        cloud = Cloud(np.zeros(3, bool), 3000)
        for part in np.split(np.arange(3000), cuts):
            cloud.append(np.ascontiguousarray(states[:, part]), log_weights[part])
        summaries.append(cloud.summary())
    np.testing.assert_array_equal(*summaries)
    weights, kept = special.softmax(log_weights[600:]), states[:, 600:]
    mean, error, *cov = summaries[0]
    np.testing.assert_allclose(mean, kept @ weights, rtol=1e-12)
    np.testing.assert_allclose(cov, np.cov(kept, aweights=weights, ddof=0), rtol=1e-6)
    np.testing.assert_allclose(error**2, (kept - mean[:, None]) ** 2 @ weights**2, rtol=1e-5)
    assert cloud.ess == pytest.approx(1 / np.sum(weights**2))
    assert cloud.log_mean == pytest.approx(special.logsumexp(log_weights) - np.log(3000))


def test_grid_matches_scipy_and_holds_its_edges():
    values = rng.normal(size=(5, 7))
    grid = Grid(values, origin=(10, -3), spacing=(-2, 0.5))
    exact = RegularGridInterpolator((10 - 2 * np.arange(5), -3 + 0.5 * np.arange(7)), values)
    a, b = rng.uniform(-5, 15, 500), rng.uniform(-4, 1, 500)
    np.testing.assert_allclose(grid(a, b), exact((a.clip(2, 10), b.clip(-3, 0))), atol=1e-12)
    assert np.isnan(grid(np.nan, 0))
