import csv
import math

import numpy as np
import pytest
from scipy import stats

from rtpf.cloud import Particles
from rtpf_sims.examples.exact import Posterior
from rtpf_sims.examples.experiments import reproduce
from rtpf_sims.examples.figures import figure


def assert_agrees(outcome, filter_name, name):
    measured, reference, _ = outcome.figures[filter_name][name]
    error = math.hypot(measured.error, reference.error or 0)
    assert abs(measured.value - reference.value) <= 4 * error, (filter_name, name)


def test_adaptation_brings_every_proposal_of_example_1_near_the_bound():
    outcome = reproduce("1", runs=80, seed=1)
    assert abs(outcome.kept - 0.856 * 80) < 4 * math.sqrt(80 * 0.856 * 0.144)
    assert outcome.bound == pytest.approx([0.909e-4] + [0.999e-4] * 10, rel=1e-3)
    for proposal in ("adapted", "optimal", "prior", "auxiliary"):
        assert_agrees(outcome, f"{proposal}, adaptive", "mse_after_0")
        assert_agrees(outcome, f"{proposal}, adaptive", "mean_n_after_0")
    for proposal in ("adapted", "optimal", "prior"):
        assert_agrees(outcome, f"{proposal}, fixed", "mse_after_0")


@pytest.mark.parametrize("example", ["2-rate", "2-scale"])
def test_the_adaptive_filter_of_example_2_nears_the_floor_and_keeps_its_gap(example):
    outcome = reproduce(example, runs=60, seed=1)
    assert_agrees(outcome, "grid", "mse_after_0")
    for name in ("mse_after_0", "mean_n", "gap_q99"):
        assert_agrees(outcome, "adaptive", name)
    assert_agrees(outcome, "N_av", "gap_within_1")
    assert outcome.figures["adaptive"]["gap_within_1"].measured.value >= 0.98
    assert np.mean(outcome.bound[1:]) < outcome.figures["grid"]["mse_after_0"].measured.value


@pytest.mark.parametrize(("scale", "reading"), [(0.5, 4.0), (2.0, 200.0), (0.5, -3.0)])
def test_the_grid_matches_a_plain_sum_over_all_ancestors(scale, reading):
    rng = np.random.default_rng(2)
    ancestors, weights = rng.normal(5, 1, 20), rng.dirichlet(np.ones(20))
    starts = 0.5 * ancestors + 1 + math.sin(0.04 * math.pi * 6)
    x = np.arange(starts.min() + 1e-3, 40, 1e-3)
    logs = np.log(stats.gamma.pdf(x[:, None] - starts, 3, scale=scale) @ weights)
    logs += stats.norm.logpdf(reading, 0.2 * x * x)
    mass = np.exp(logs - logs.max())
    mass /= mass.sum()
    picked = rng.choice(x.size, 5, p=mass)

    posterior = Posterior(scale, Particles({"x": ancestors}, weights), 7, reading)
    gap = posterior.gap(Particles({"x": x[picked]}, np.full(5, 0.2)))
    assert posterior.variance == pytest.approx(mass @ (x - mass @ x) ** 2, rel=1e-3)
    assert gap == pytest.approx(mass @ logs - logs[picked].mean(), abs=1e-3)


def test_a_standard_error_counts_runs_rather_than_steps():
    runs = np.random.default_rng(3).normal(size=(400, 1))
    error = figure("mse", {"squared_error": runs.repeat(30, axis=1)}).error
    assert error == pytest.approx(1 / 20, rel=0.2)


def test_the_command_gives_in_a_worker_what_the_seed_gives_here(bench):
    options = ("--runs", 30, "--seed", 5, "--workers", 1, "-o", "curves.csv")
    (found,) = bench.summary("examples", "2-rate", *options)["examples"].values()
    outcome = reproduce("2-rate", runs=30, seed=5)
    assert (found["curves"], found["bound"]) == (outcome.curves, outcome.bound)
    assert found["figures"]["adaptive"]["mse"]["published"]["value"] == 0.555
    with (bench.folder / "curves.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["filter"] == "adaptive"]
    for name, curve in (outcome.curves["adaptive"] | {"bound": outcome.bound}).items():
        assert [float(row[name]) for row in rows] == curve


def test_the_command_prints_figures_beside_the_reference(bench):
    done = bench.run("examples", "1", "--runs", 20, "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert "(1.096 ± 0.012)e-4" in done.stdout
    assert "no plain one" in done.stdout


def test_an_unknown_example_is_a_usage_error(bench):
    done = bench.run("examples", "3")
    assert (done.returncode, done.stdout) == (2, "")
    assert "choose 1, 2, 2-rate or 2-scale" in done.stderr
