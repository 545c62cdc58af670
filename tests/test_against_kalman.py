import numpy as np
import pytest
from scipy import stats

import rtpf
from linear import Kalman, Ticks, four_dimensional, one_dimensional, walk
from rtpf import KLD, EffectiveSize, Fixed, Gaussian, ParticleFilter, UntilDeadline
from rtpf.models import radar

SYSTEMS = pytest.mark.parametrize("system", [one_dimensional(), four_dimensional()], ids=["1", "4"])
ONE = np.eye(1)


@SYSTEMS
@pytest.mark.parametrize(
    ("settings", "deadline", "stop"),
    [
        ({}, None, "quality"),
        ({"rule": Fixed(5000)}, None, "quality"),
        ({"rule": EffectiveSize(1000), "n_delta": 100}, None, "quality"),
        ({"rule": KLD({"x0": 0.02})}, None, "quality"),
        ({"rule": EffectiveSize(1e9), "n_max": 4000}, None, "max"),
        ({"rule": UntilDeadline(), "n_delta": 500, "clock": Ticks(1e-3)}, 0.03, "deadline"),
    ],
)
def test_mean_and_covariance_however_the_step_stops(system, settings, deadline, stop):
    pf, scores = ParticleFilter(system.model, seed=1, **settings), []
    for t, fields, exact, _ in system.record(30, seed=2):
        estimate = pf.update("sensor", fields, t=t, deadline=deadline)
        assert estimate.stop == stop
        exact.assert_matches(estimate)
        scores.append(estimate.ess * (estimate.mean - exact.mean) ** 2 / exact.cov.diagonal())
    assert np.mean(scores) < 2


@SYSTEMS
def test_every_chunk_gives_a_valid_estimate(system):
    pf = ParticleFilter(system.model, UntilDeadline(), seed=1, n_min=1000, n_delta=1000)
    for t, fields, exact, _ in system.record(10, seed=3):
        update = pf.begin("sensor", fields, t=t)
        for chunks in range(1, 5):
            assert update.draw()
            assert update.estimate().n == 1000 * chunks
            exact.assert_matches(update.estimate())
        assert update.finish().stop == "deadline"


@SYSTEMS
def test_log_likelihood_at_an_effective_size_of_1000(system):
    record, errors = list(system.record(20, seed=4)), []
    for seed in range(30):
        pf = ParticleFilter(system.model, EffectiveSize(1000), seed=seed)
        errors.append(sum(pf.update("sensor", f, t=t).log_likelihood - x for t, f, _, x in record))
    assert np.std(errors) < 1.5 * np.sqrt(20 / 1000)
    assert abs(np.mean(errors)) < 3 * np.sqrt(20 / 1000 / 30)


def test_uneven_steps_follow_the_radar_models_white_noise_acceleration():
    pf = ParticleFilter(radar.model, seed=1)
    exact, now = Kalman([1000, 1000, 10, -5], np.diag([100, 100, 4, 4])), 5.0
    for dt in (0.0, 0.01, 3.0, 0.5, 20.0):
        spread = np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))
        exact.predict(np.kron([[1, dt], [0, 1]], np.eye(2)), spread)
        exact.assert_matches(pf.predict(now := now + dt))


def test_a_discrete_model_takes_one_step_for_each_period_missed():
    system, exact = one_dimensional(), Kalman([0], ONE)
    pf = ParticleFilter(system.model, Fixed(50_000), seed=1)
    for t, steps in ((0, 0), (3, 3), (4.02, 1), (50, 46)):
        for _ in range(steps):
            exact.predict(system.F, system.Q)
        exact.update(1.0, ONE, system.R)
        exact.assert_matches(pf.update("sensor", y0=1.0, t=t))


def two_sensors(increments=False):
    def motion(x, noise, step):
        push = step.u.push * (1 if increments else step.dt)
        return {"x": x.x + push + noise.w * step.dt**0.5}

    sensor = rtpf.Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 1)})
    return rtpf.Model(
        {"x": rtpf.State(Gaussian(0, 1))},
        rtpf.Motion(motion, {"w": Gaussian(0, 1)}),
        {"a": sensor, "b": sensor},
        inputs={"drive": rtpf.Input("push", increments=increments)},
    )


@pytest.mark.parametrize("increments", [False, True])
@pytest.mark.parametrize("inputs", [20, 75])
def test_f12_inputs_and_simultaneous_readings_with_a_true_effective_size(inputs, increments):
    model, scores = two_sensors(increments), []
    for seed in range(60):
        pf, exact = ParticleFilter(model, EffectiveSize(400), seed=seed), Kalman([0], ONE)
        pf.update("a", y=0.5, t=0)
        exact.update(0.5, ONE, ONE)
        for k in range(1, inputs + 1):
            pf.input("drive", push=0.01 * k, t=k / inputs)
            exact.predict(ONE, ONE / inputs, 0.01 * k if increments else 0.01 * (k - 1) / inputs)
        y = float(exact.mean[0]) + 0.7
        first = pf.update("a", y=y, t=1)
        exact.update(y, ONE, ONE)
        second = pf.update("b", y=y + 0.2, y_std=0.1, t=1)
        log_likelihood = exact.update(y + 0.2, ONE, 0.01 * ONE)
        exact.assert_matches(second)
        assert second.ess >= 400
        assert second.n > first.n
        assert len(np.unique(pf.cloud.state["x"])) == second.n
        assert second.log_likelihood == pytest.approx(log_likelihood, abs=0.3)
        scores.append(second.ess * (second.mean[0] - exact.mean[0]) ** 2 / exact.cov[0, 0])
    assert np.mean(scores) < 1.5


def test_a_system_given_by_its_densities():
    system = one_dimensional()
    model = rtpf.Model(
        {"x": rtpf.State(rtpf.Custom(stats.norm.logpdf))},
        rtpf.Transition(lambda x, step, rng: {"x": rng.normal(0.9 * x.x, 1)}, period=1),
        {"s": rtpf.Likelihood(lambda x, y, step: stats.norm.logpdf(y.y0, x.x, 0.5), ["y0"])},
    )
    pf = ParticleFilter(model, EffectiveSize(3000), seed=1)
    for t, fields, exact, log_likelihood in system.record(20, seed=5):
        estimate = pf.update("s", fields, t=t)
        exact.assert_matches(estimate)
        assert estimate.log_likelihood == pytest.approx(log_likelihood, abs=0.1)


@pytest.mark.parametrize(
    ("noise", "density"),
    [
        (rtpf.StudentT(0, 0.3, dof=3), stats.t(3, 0, 0.3).pdf),
        (rtpf.Gamma(2, 0.4), stats.gamma(2, scale=0.4).pdf),
        (rtpf.Uniform(-0.2, 0.6), stats.uniform(-0.2, 0.8).pdf),
        (
            rtpf.Mixture([(0.7, Gaussian(0, 0.2)), (0.3, Gaussian(2, 0.5))]),
            lambda e: 0.7 * stats.norm.pdf(e, 0, 0.2) + 0.3 * stats.norm.pdf(e, 2, 0.5),
        ),
        (rtpf.Custom(stats.laplace(0, 0.5).logpdf), stats.laplace(0, 0.5).pdf),
    ],
)
@pytest.mark.parametrize("stretch", [1, 2])
def test_other_noises_against_numerical_integration(noise, density, stretch):
    x, (centre, std) = np.linspace(-8, 8, 200_001), noise.moments
    joint = stats.norm.pdf(x) * density(centre + (1.2 - x - centre) / stretch) / stretch
    mean = np.average(x, weights=joint)
    exact = Kalman([mean], [[np.average((x - mean) ** 2, weights=joint)]])
    pf = ParticleFilter(walk(noise=noise), EffectiveSize(10_000), seed=1)
    estimate = pf.update("s", y=1.2, y_std=stretch * std, t=0)
    exact.assert_matches(estimate)
    assert estimate.log_likelihood == pytest.approx(np.log(np.trapezoid(joint, x)), abs=0.04)


def test_f10_a_state_without_noise_does_not_collapse():
    model, scores = walk(Gaussian(0, 10), drive=0), []
    for seed in range(20):
        rng, pf = np.random.default_rng(seed), ParticleFilter(model, Fixed(500), seed=seed)
        readings = rng.normal(rng.normal(0, 10), 1, 2000)
        for t, y in enumerate(readings):
            estimate = pf.update("s", y=y, t=t)
        variance = 1 / (len(readings) + 0.01)
        assert 0.6 < estimate.cov[0, 0] / variance < 1.6
        scores.append((estimate.mean[0] - readings.sum() * variance) ** 2 / variance)
    assert np.mean(scores) < 0.3
