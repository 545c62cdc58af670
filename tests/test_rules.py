import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

from linear import Linear, Ticks, four_dimensional, one_dimensional, walk
from rtpf import (
    AsymptoticNormal,
    CorrectedKLD,
    Custom,
    DensityQuality,
    EffectiveSize,
    Entropy,
    Fixed,
    Gamma,
    Gaussian,
    Likelihood,
    LikelihoodSum,
    Localisation,
    Mixture,
    Model,
    Motion,
    ParticleFilter,
    Rule,
    Sensor,
    State,
    StudentT,
    Transition,
    Uniform,
)
from rtpf.functions import Step
from rtpf.models import radar
from rtpf.transition_density import transition_density
from rtpf_sims import rule_trials as trials

WIDE = Uniform(-20, 20)


def assert_agrees(values, expected, its_error=0.0):
    """Within 3.5 standard errors of the difference."""
    mean, error = trials.mean_and_error(np.asarray(values, float))
    assert abs(mean - expected) <= 3.5 * math.hypot(error, its_error)


def assert_at_least(successes, share):
    assert stats.binom.cdf(np.sum(successes), len(successes), share) > 0.001


def rebuilt(model, motion=None, sensor=None):
    return Model(model.state, motion or model.motion, {"s": sensor} if sensor else model.sensors)


def by_density(model):
    return rebuilt(model, sensor=Likelihood(lambda x, z, step: -0.5 * (z.y - x.x) ** 2, ["y"]))


@pytest.mark.parametrize("noise", [0.25, 0.01])
@pytest.mark.parametrize("name", trials.PROMISES)
def test_a_rule_keeps_its_promise_as_often_as_a_separate_implementation(name, noise):
    promise = trials.PROMISES[name]
    reference = promise.references[noise]
    sizes, scores = trials.one_reading(promise.rule, promise.score, noise, 500).T
    assert_agrees(sizes, reference.n, 0.005 * reference.n)
    if 0.99 < reference.score <= 1:
        assert_at_least(scores, reference.score - reference.error)
    else:
        assert_agrees(scores, reference.score, reference.error)


@pytest.mark.parametrize(("dimensions", "drive"), trials.DENSITY_REFERENCES)
def test_density_quality_holds_the_gap_to_the_exact_entropy(dimensions, drive):
    _, gaps = trials.density_gaps(dimensions, drive, clouds=4, runs=100).T
    assert_at_least(np.abs(gaps) <= 0.2, 0.98)


@pytest.mark.parametrize("first", [0.1, 100], ids=["resampled", "carried"])
def test_density_quality_asks_for_what_its_formula_gives(first):
    pf = ParticleFilter(walk(drive=0.5), DensityQuality(0.05), seed=1, n_delta=50)
    for t, std in enumerate([first, 0.3]):
        update = pf.begin("s", y=0.5, y_std=std, t=t)
        while update.draw():
            pass
        n, x, weights = update.n, update.cloud.particles[0, : update.n], update.cloud.weights()
        predicted = stats.norm.pdf(x)
        if t:
            (parents,) = update.parents(0, n)
            predicted = sum(
                stats.norm.pdf(x, old, 0.5) for old in (parents, *update.some_parents(16)[0])
            )
        surprise = -np.log(predicted) - stats.norm.logpdf(0.5, x, std)
        gaps = (surprise - weights @ surprise) / 0.05
        spread = np.sum(weights**2 * (1 + gaps**2)) + 2 * abs(weights**2 @ gaps)
        needed = stats.norm.ppf(0.99) ** 2 * (n * spread - 1)
        assert update.finish().quality == pytest.approx(n / needed, rel=1e-5)


def test_asymptotic_normal_holds_four_means_together_though_one_is_zero():
    model, exact, held = trials.linear(4), np.array([0.5, 0.5, 0.5, 0.0]), []
    for pf in trials.reseeded(
        ParticleFilter(model, AsymptoticNormal(0.05, 0.15), quasi=False), 600
    ):
        mean = pf.update("direct", x0=1, x1=1, x2=1, x3=0, t=0).mean
        held.append(np.all(np.abs(mean - exact) <= np.maximum(0.05, 0.15 * np.abs(mean))))
    assert_at_least(held, 0.95)
    assert np.mean(held) < 0.995


@pytest.mark.parametrize(
    ("dimensions", "gaussian", "bias"), [(1, False, 0.02), (4, False, 0.25), (4, True, 0)]
)
def test_entropy_fills_the_posteriors_volume(dimensions, gaussian, bias):
    model, volume = trials.linear(dimensions), (math.pi * math.e) ** (dimensions / 2)
    start = ParticleFilter(
        model, Entropy(1000 / volume, gaussian=gaussian), n_delta=64, quasi=False
    )
    reading = dict.fromkeys(model.names, 0.5)
    sizes = [pf.update("direct", reading, t=0).ess for pf in trials.reseeded(start, 40)]
    assert np.log(sizes).mean() == pytest.approx(math.log(1000) + bias, abs=0.1)


def test_entropy_sees_that_two_modes_are_smaller_than_their_spread():
    model = walk(Mixture([(1, Gaussian(-5, 1)), (1, Gaussian(5, 1))]), Gaussian(0, 1e3))
    kernel, bound = (
        ParticleFilter(model, rule, seed=1, n_delta=64).update("s", y=0, t=0).ess
        for rule in (Entropy(100), Entropy(100, gaussian=True))
    )
    unit = 100 * math.sqrt(2 * math.pi * math.e)
    assert bound == pytest.approx(unit * math.sqrt(26), rel=0.1)
    assert 2 * unit < kernel < 0.7 * bound


def test_entropy_wraps_angles_and_finds_no_volume_in_a_known_state():
    seam = walk(Uniform(-math.pi, math.pi), Gaussian(0, 0.1), angles=["y"])
    estimate = ParticleFilter(seam, Entropy(2000), seed=1, n_delta=64).update("s", y=math.pi, t=0)
    assert estimate.ess == pytest.approx(200 * math.sqrt(2 * math.pi * math.e), rel=0.2)
    known = ParticleFilter(walk(Gaussian(3, 0)), Entropy(2000), seed=1).update("s", y=3, t=0)
    assert (known.n, known.stop) == (64, "quality")


def gamma_region():
    """The width of the shortest interval with 95% of Gamma(3)."""
    law = stats.gamma(3)
    low = brentq(lambda p: law.pdf(law.ppf(p)) - law.pdf(law.ppf(p + 0.95)), 1e-9, 0.04)
    return law.ppf(low + 0.95) - law.ppf(low)


@pytest.mark.parametrize(
    ("noise", "fields", "width", "peak"),
    [
        (Gaussian(1, 1), {"y_std": 0.5}, 1.96, stats.norm.pdf(0, 0, 0.5)),
        (StudentT(0, 1, 4), {}, 2 * stats.t.ppf(0.975, 4), stats.t.pdf(0, 4)),
        (Gamma(3), {}, gamma_region(), stats.gamma.pdf(2, 3)),
        (Gamma(3), {"y_std": 3**0.5 / 2}, gamma_region() / 2, 2 * stats.gamma.pdf(2, 3)),
        (Uniform(-1, 2), {}, 3, 1 / 3),
        (Mixture([(1, Gaussian(-6, 1)), (1, Gaussian(6, 1))]), {}, 4 * 1.96, 0.1995),
    ],
)
def test_the_region_and_the_peak_of_any_noise_are_found(noise, fields, width, peak):
    for rule, n in (Localisation(5000), 4750 * 40 / width), (LikelihoodSum(3000), 120_000 * peak):
        pf = ParticleFilter(walk(WIDE, noise), rule, seed=1, n_delta=256, n_max=200_000)
        assert pf.update("s", y=0, t=0, **fields).n == pytest.approx(n, rel=0.05)


@pytest.mark.parametrize(
    ("messages", "share"),
    [
        ([{"a": 0}], 2 * 1.96 / 40),
        ([{"a": 0, "b": 0}], math.pi * 5.991 * 2 * 0.8 / 1600),
        ([{"a": 0, "c": 0}], 2 * 1.96 * 6 / 1600),
        ([{"a": 0}, {"b": 0}], math.pi * 5.991 * 2 / 1600),
    ],
)
def test_localisation_takes_the_channels_that_an_instant_has(messages, share):
    noise = {"a": Gaussian(0, 1), "b": Gaussian(0, 2), "c": Uniform(-3, 3)}
    sensor = Sensor(
        lambda x, step: {"a": x.x, "b": x.y, "c": x.y}, noise, correlation={("a", "b"): 0.6}
    )
    still = Motion(lambda x, e, step: x._asdict())
    model = Model({"x": State(WIDE), "y": State(WIDE)}, still, {"s": sensor})
    pf = ParticleFilter(model, Localisation(5000), seed=1, n_delta=1024, n_max=500_000)
    estimates = [pf.update("s", fields, t=0) for fields in messages]
    assert estimates[-1].n == pytest.approx(4750 / share, rel=0.05)


def test_the_likelihood_sum_bounds_the_effective_size_when_weights_are_carried():
    pf = ParticleFilter(walk(noise=Gaussian(0, 3)), LikelihoodSum(500), seed=1, n_delta=8)
    assert min(pf.update("s", y=0, t=t).ess for t in range(30)) >= 500
    own = ParticleFilter(by_density(walk()), LikelihoodSum(2000, {"s": 0}), seed=1, n_delta=8)
    assert own.update("s", y=0, t=0).n == pytest.approx(2000 * 2**0.5, rel=0.03)


@pytest.mark.parametrize("rule", [EffectiveSize(10), LikelihoodSum(10)])
def test_stopping_after_any_particle_leaves_the_likelihood_unbiased(rule):
    reported, whole = np.exp(trials.likelihood_errors(rule, 1, 2500, trials.RECORD[:2])).T
    assert_agrees(reported, 1)
    assert whole.mean() > 1.05  # the bias is there to be removed


@pytest.mark.parametrize("n_delta", [32, None])
def test_stopping_after_a_chunk_leaves_a_records_likelihood_unbiased(n_delta):
    reported, _ = np.exp(trials.likelihood_errors(EffectiveSize(100), n_delta, 1200)).T
    assert_agrees(reported, 1)


def growing(x, e, step):
    return {"x": x.x / 2 + step.dt * (1 + x.x * x.x) * e.w}


RADAR_COV = np.kron([[8 / 3, 2], [2, 2]], np.eye(2))


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (
            rebuilt(walk(), Motion(lambda x, e, step: {"x": x.x - 2 * e.w}, {"w": Gamma(3, 0.5)})),
            lambda new, old: stats.gamma.logpdf(old[0] - new[0], 3),
        ),
        (
            rebuilt(walk(), Motion(growing, {"w": StudentT(1, 2, 5), "unused": Gaussian(0, 0)})),
            lambda new, old: stats.t.logpdf(
                new[0], 5, old[0] / 2 + 2 + 2 * old[0] ** 2, 4 + 4 * old[0] ** 2
            ),
        ),
        (
            walk(angles=["y"]),
            lambda new, old: stats.norm.logpdf(np.angle(np.exp(1j * (new - old)))[0], 0, 0.02**0.5),
        ),
        (
            radar.model,
            lambda new, old: stats.multivariate_normal.logpdf(
                (new - (np.eye(4) + 2 * np.eye(4, k=2)) @ old).T, cov=RADAR_COV
            ),
        ),
    ],
)
def test_an_affine_motions_density_is_derived(model, exact):
    new, parents = np.random.default_rng(1).normal(0, 3, (2, len(model.names), 50))
    terms = transition_density(model).terms(parents[:, :3], Step(2, 2, None, None, None))
    expected = [exact(new, old) for old in (parents, *parents.T[:3, :, None])]
    np.testing.assert_allclose(terms(new, parents), expected, rtol=1e-8)
    mixture = transition_density(model).mixture(parents[:, :3], Step(2, 2, None, None, None))
    np.testing.assert_allclose(mixture(new, parents), np.logaddexp.reduce(expected), rtol=1e-8)


def gamma_step(x, step, rng):
    return {"x": x.x + rng.gamma(3, size=x.x.size)}


def test_a_given_density_asks_for_as_many_particles_as_the_derived_one():
    given = Transition(gamma_step, lambda new, x, step: stats.gamma.logpdf(new.x - x.x, 3))
    derived = Motion(lambda x, e, step: {"x": x.x + e.w}, {"w": Gamma(3)})
    sizes = []
    for motion in given, derived:
        pf = ParticleFilter(rebuilt(walk(), motion), DensityQuality(0.05), seed=1)
        sizes.append(np.mean([pf.update("s", y=3 * t, t=t).n for t in range(60)]))
    assert sizes[0] == pytest.approx(sizes[1], rel=0.1)


def moved_by(function, **noise):
    return rebuilt(walk(), Motion(lambda x, e, step: {"x": function(x.x, e)}, noise))


@pytest.mark.parametrize(
    ("rule", "model", "reason"),
    [
        (DensityQuality(), rebuilt(walk(), Transition(gamma_step)), "has no log_density"),
        (DensityQuality(), moved_by(lambda x, e: x + e.w**3, w=WIDE), "not affine"),
        (DensityQuality(), moved_by(lambda x, e: x + 0 * e.w, w=WIDE), "every direction"),
        (DensityQuality(), moved_by(lambda x, e: x), "0 noises for 1 states"),
        (DensityQuality(), walk(Custom(quantile=lambda u: u)), "prior has no log_density"),
        (Localisation(), by_density(walk()), "'s' is a Likelihood"),
        (LikelihoodSum(), by_density(walk()), "log_peaks for the sensor 's'"),
        (LikelihoodSum(), walk(noise=Gamma(0.5)), "no upper bound"),
        (LikelihoodSum(log_peaks={"z": 0}), walk(), "'z' must be one of"),
        (CorrectedKLD(), walk(), "CorrectedKLD needs cells"),
        (AsymptoticNormal({"z": 1}), walk(), "'z' must be one of"),
        (AsymptoticNormal(0), walk(angles=["y"]), "positive atol for 'x'"),
        (Entropy(1, "z"), walk(), "'z' must be one of"),
    ],
)
def test_a_rule_says_why_a_model_cannot_support_it(rule, model, reason):
    with pytest.raises(ValueError, match=reason):
        ParticleFilter(model, rule)


def incremental_rules(state):
    return [
        AsymptoticNormal(0.02),
        CorrectedKLD({state: 0.1}),
        CorrectedKLD({state: 0.1}, cheap=True),
        DensityQuality(0.1),
        Entropy(100, gaussian=True),
        LikelihoodSum(),
        Localisation(),
    ]


@pytest.mark.parametrize("rule", incremental_rules("x0"), ids=lambda rule: type(rule).__name__)
def test_a_rule_asks_for_the_same_however_often_it_is_asked(rule):
    system, answers = four_dimensional(), []
    for n_delta in 100, 3000:
        asked = Asked(rule)
        asked.least = 3000  # so that the particles are the same
        pf = ParticleFilter(system.model, asked, seed=1, n_min=n_delta, n_delta=n_delta, n_max=3000)
        for t, fields, *_ in system.record(4, seed=2):
            pf.update("sensor", fields, t=t)
        answers.append(asked.last_answers)
    np.testing.assert_allclose(*answers, rtol=1e-5)


class Asked(Rule):
    """Never met, but asks another rule, and notes its answer at the end of each step."""

    def __init__(self, rule):
        self.rule, self.last_answers = rule, []

    def bind(self, model, n_max):
        self.rule, self.most = self.rule.bind(model, n_max), n_max
        return self

    def needed(self, update):
        answer = self.rule.needed(update)
        if update.n == self.most:
            self.last_answers.append(answer)
        return math.inf


@pytest.mark.parametrize(
    "rule", [*incremental_rules("x"), Entropy(100)], ids=lambda rule: type(rule).__name__
)
def test_a_rule_is_not_met_by_no_weight_or_by_one_heavy_particle(rule):
    pf = ParticleFilter(walk(noise=Uniform(-1, 1)), rule, seed=1, n_max=5000, gate=None)
    pf.warm_up()
    assert pf.update("s", y=50, t=0).rejected == "impossible"
    assert pf.update("s", y=0, t=1).stop == "quality"
    sharp = ParticleFilter(walk(noise=Gaussian(0, 1e-6)), rule, seed=1, n_max=5000, gate=None)
    estimate = sharp.update("s", y=1, t=0)
    assert (estimate.stop, estimate.n) == ("max", 5000)
    assert estimate.quality < 1


def test_a_users_own_rule_sees_each_particle_once_and_combines():
    class Beyond(Rule):
        def needed(self, update):
            self.seen = self.seen if update.checked else 0
            self.seen += np.sum(update.cloud.particles[0, update.checked : update.n] > 2)
            return update.n * 50 / self.seen if self.seen else math.inf

    def step(rule):
        pf = ParticleFilter(walk(), rule, seed=1, n_delta=1)
        return pf.update("s", y=0, t=0).n, pf.cloud.state["x"]

    n, x = step(Beyond())
    assert (np.sum(x > 2), x[-1] > 2) == (50, True)
    assert step(Beyond() | Fixed(500))[0] == 500
    assert step(Beyond() & Fixed(500) & Localisation(10))[0] >= n


def test_rules_come_from_a_rig(bench):
    bench.run("simulate", "growth", "--duration", 20, "--seed", 5, "-o", "log")
    rules = "{ density_quality = true, any = { localisation = 2000, entropy = 1e6 } }"
    summary = bench.summary("run", "growth", "log", "--seed", 1, "--set", f"filter.rule={rules}")
    assert 1900 <= summary["n"] < 100_000
    refused = bench.run("run", "growth", "log", "--set", "filter.rule.asymptotic_normal.atol.z=1")
    assert refused.returncode
    assert "'z' must be one of" in refused.stderr


@pytest.mark.parametrize("deadline", [None, 0.01])
def test_quality_and_monte_carlo_error_describe_the_estimate(deadline):
    system, misses = one_dimensional(), []
    ((_, fields, exact, _),) = system.record(1, seed=3)
    rule = AsymptoticNormal(0.01, rtol=0)
    start = ParticleFilter(
        system.model, rule, n_delta=deadline and 128, clock=Ticks(0.001), quasi=False
    )
    for pf in trials.reseeded(start, 400):
        estimate = pf.update("sensor", fields, t=0, deadline=deadline)
        error = estimate.mc_error["x0"]
        assert estimate.stop == ("deadline" if deadline else "quality")
        assert estimate.quality == pytest.approx((0.01 / 1.959964 / error) ** 2)
        assert (estimate.quality >= 1) == (deadline is None)
        misses.append((estimate.mean[0] - exact.mean[0]) / error)
    assert_agrees(np.square(misses), 1)


@pytest.mark.parametrize("rule", [DensityQuality(0.02), Entropy(3000), Localisation(5000)])
def test_quality_at_a_deadline_foretells_the_size_that_the_rule_wants(rule):
    model, sizes = Linear(0.9, 1, 1, 1, 1).model, []
    for deadline in 0.02, None:
        pf = ParticleFilter(model, rule, seed=1, n_delta=256, clock=Ticks(0.001))
        pf.update("sensor", y0=0, t=0)
        estimate = pf.update("sensor", y0=1, t=1, deadline=deadline)
        assert (estimate.quality < 0.5) == bool(deadline)
        sizes.append(estimate.n / estimate.quality)
    assert sizes[0] == pytest.approx(sizes[1], rel=0.25)


def test_a_late_rule_looks_at_a_fair_share_of_particles_in_their_ancestors_order():
    rule, answers = Localisation(100), []
    for stop in None, "deadline":
        pf = ParticleFilter(walk(), Fixed(2**14), seed=1)
        pf.update("s", y=0, t=0)
        update = pf.begin("s", y=3, t=0.01)
        update.draw()
        update.checked, update.stop = 0, stop
        answers.append(rule.bind(pf.model, 2**14).needed(update))
    assert answers[1] == pytest.approx(answers[0], rel=0.25)
