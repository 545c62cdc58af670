"""Proposals, marginalised states, forecasts and smoothing, against exact answers."""

import numpy as np
import pytest
from scipy import stats

import rtpf
from linear import Kalman, Linear, four_dimensional, one_dimensional, walk
from rtpf import EffectiveSize, Fixed, Gaussian, ModelError, ParticleFilter
from rtpf.derivatives import Differentiable
from rtpf.functions import UserFunction, record
from rtpf.models import beacons, growth, radar
from rtpf.models.terrain import Terrain
from rtpf_sims import terrain

PROPOSALS = ["prior", "auxiliary", "linearised", "optimal", "adapted"]
ONE = np.eye(1)


@pytest.mark.parametrize("proposal", PROPOSALS)
@pytest.mark.parametrize(
    ("system", "linear"),
    [(one_dimensional(), []), (four_dimensional(), []), (four_dimensional(), ["x1", "x3"])],
)
def test_every_proposal_agrees_with_the_kalman_filter(system, linear, proposal):
    pf = ParticleFilter(
        system.model, EffectiveSize(4000), seed=1, proposal=proposal, marginalise=linear
    )
    errors = []
    for t, fields, exact, log_likelihood in system.record(15, seed=2):
        estimate = pf.update("sensor", fields, t=t)
        exact.assert_matches(estimate)
        errors.append(estimate.log_likelihood - log_likelihood)
        if proposal == "adapted":
            assert estimate.ess == pytest.approx(estimate.n)
    assert np.sqrt(np.mean(np.square(errors))) < 2 / np.sqrt(4000)


@pytest.mark.parametrize("proposal", ["linearised", "optimal", "adapted"])
def test_a_guided_proposal_needs_few_particles_for_a_sharp_sensor(proposal):
    system = Linear(0.9, 1, 1, 1e-6, 1)
    pf = ParticleFilter(system.model, EffectiveSize(200), seed=1, n_delta=10, proposal=proposal)
    for t, fields, exact, _ in system.record(10, seed=1):
        exact.assert_matches(estimate := pf.update("sensor", fields, t=t))
        assert estimate.n < 300


@pytest.mark.parametrize("proposal", ["auxiliary", "linearised"])
def test_approximate_proposals_stay_right_on_a_two_moded_model(proposal):
    x = np.linspace(-40, 40, 1601)
    pf = ParticleFilter(growth.model, EffectiveSize(5000), seed=1, proposal=proposal)
    density = stats.norm.pdf(x, 0, 5**0.5)
    for t, z in enumerate([0.5, 9.0, 1.0, 12.0, 0.2, 4.0]):
        if t:
            means = x / 2 + 25 * x / (1 + x * x) + 8 * np.cos(1.2 * t)
            density = stats.norm.pdf(x[:, None], means, 10**0.5) @ density
        density = density * stats.norm.pdf(z, x * x / 20)
        mean = np.average(x, weights=density)
        exact = Kalman([mean], [[np.average((x - mean) ** 2, weights=density)]])
        estimate = pf.update("sensor", z=z, t=t)
        assert estimate.state["x"] == pytest.approx(mean, abs=0.08 * exact.cov[0, 0] ** 0.5)


def test_a_proposal_of_ones_own_for_a_motion_and_for_a_transition():
    def for_noise(x, normals, reading, step):
        drawn = 0.8 * (reading.y0 - 0.9 * x.x0) + 0.2**0.5 * normals.x0
        return {"x0": drawn}, stats.norm.logpdf(normals.x0) - np.log(0.2**0.5)

    def for_state(x, normals, reading, step):
        drawn, log_density = for_noise(x, normals, reading, step)
        return {"x0": 0.9 * x.x0 + drawn["x0"]}, log_density

    system = one_dimensional()
    transition = rtpf.Transition(
        lambda x, step, rng: {"x0": rng.normal(0.9 * x.x0)},
        lambda new, x, step: stats.norm.logpdf(new.x0, 0.9 * x.x0),
        period=1,
    )
    by_density = rtpf.Model(system.model.state, transition, system.model.sensors)
    for model, guide in ((system.model, for_noise), (by_density, for_state)):
        pf = ParticleFilter(model, Fixed(5000), seed=1, proposal={"sensor": guide})
        for t, fields, exact, log_likelihood in system.record(10, seed=2):
            exact.assert_matches(estimate := pf.update("sensor", fields, t=t))
            assert estimate.log_likelihood == pytest.approx(log_likelihood, abs=0.1)
        assert estimate.ess > 3000


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (radar.model, {"proposal": "optimal"}, "'radar' is not linear in the motion's noise"),
        (walk(noise=rtpf.StudentT(0, 1, 3)), {"proposal": "adapted"}, "'s' is not Gaussian"),
        (walk(), {"proposal": "best"}, "linearised"),
        (growth.model, {"marginalise": ["x"]}, "'motion' is not linear"),
        (radar.model, {"marginalise": ["x"]}, "'radar' is not linear"),
        (radar.model, {"marginalise": ["vx"], "rule": rtpf.Localisation()}, "every state sampled"),
        (radar.model, {"marginalise": ["z"]}, "'z' is not one of"),
        (walk(noise=rtpf.StudentT(0, 1, 3)), {"marginalise": ["x"]}, "noise is not Gaussian"),
        (walk(rtpf.Uniform(0, 1)), {"marginalise": ["x"]}, "prior of 'x'"),
    ],
)
def test_what_a_model_cannot_support_is_explained(model, settings, words):
    with pytest.raises((ModelError, ValueError), match=words):
        ParticleFilter(model, **settings)


def test_with_every_state_marginalised_one_particle_is_the_kalman_filter():
    system = four_dimensional()
    pf = ParticleFilter(system.model, Fixed(1), marginalise=system.states)
    for t, fields, exact, log_likelihood in system.record(20, seed=1):
        estimate = pf.update("sensor", fields, t=t)
        np.testing.assert_allclose(estimate.mean, exact.mean, atol=1e-9)
        np.testing.assert_allclose(estimate.cov, exact.cov, atol=1e-9)
        assert estimate.log_likelihood == pytest.approx(log_likelihood)


@pytest.mark.parametrize("proposal", ["prior", "auxiliary", "linearised"])
def test_a_covariance_for_each_particle_matches_a_bank_of_kalman_filters(proposal):
    """A gain that is 0.5 or 2 for good, times a random walk."""
    gains = [0.5, 2.0]
    sensor = rtpf.Sensor(lambda x, step: {"y": x.gain * x.level}, {"y": Gaussian(0, 0.7)})
    model = rtpf.Model(
        {
            "gain": rtpf.State(rtpf.Mixture([(1, Gaussian(gain, 0)) for gain in gains])),
            "level": rtpf.State(Gaussian(1, 1)),
        },
        rtpf.Motion(
            lambda x, e, step: {"gain": x.gain, "level": x.level + e.w * step.dt},
            {"w": Gaussian(0, 0.5)},
        ),
        {"a": sensor, "b": sensor},
    )
    settings = {"marginalise": ["level"], "regularise": False, "proposal": proposal}
    pf = ParticleFilter(model, Fixed(20_000), seed=1, **settings)
    bank, logs, now = [Kalman([1], ONE) for _ in gains], np.zeros(2), 0
    for t, name, y in [(0, "a", 1.0), (1, "a", 2.5), (1, "b", 1.5), (2, "b", 0.4), (4, "a", 1.0)]:
        for index, kalman in enumerate(bank):
            kalman.predict(ONE, 0.25 * (t - now) ** 2 * ONE)
            logs[index] += kalman.update(y, gains[index] * ONE, 0.49 * ONE)
        now, shares = t, np.exp(logs) / np.exp(logs).sum()
        means = np.array([[gain, k.mean[0]] for gain, k in zip(gains, bank, strict=True)])
        cov = np.cov(means.T, aweights=shares, ddof=0)
        cov[1, 1] += shares @ [k.cov[0, 0] for k in bank]
        Kalman(shares @ means, cov).assert_matches(pf.update(name, y=y, t=t))
        pf.restore(pf.snapshot())


def test_the_gate_allows_for_a_marginalised_states_spread():
    pf = ParticleFilter(walk(Gaussian(0, 100), Gaussian(0, 1e-4)), marginalise=["x"], seed=1)
    assert pf.update("s", y=1000, t=0).rejected == "gated"
    assert pf.update("s", y=300, t=0).state["x"] == pytest.approx(300)
    assert pf.innovation().cov[0, 0] == pytest.approx(1e4, rel=0.15)


@pytest.mark.parametrize("linear", [[], ["x2"]])
def test_forecasts_match_and_leave_the_filter_alone(linear):
    system = four_dimensional()
    pf, twin = (ParticleFilter(system.model, Fixed(8000), seed=1, marginalise=linear) for _ in "ab")
    for t, fields, exact, _ in system.record(5, seed=1):
        assert pf.update("sensor", fields, t=t).state == twin.update("sensor", fields, t=t).state
        for ahead in range(1, 4):
            exact.predict(system.F, system.Q)
            exact.assert_matches(pf.forecast(t + ahead))


def test_a_long_forecast_takes_short_steps():
    decay = rtpf.Motion(lambda x, noise, step: {"x": x.x - x.x * step.dt})
    pf = ParticleFilter(rtpf.Model({"x": rtpf.State(Gaussian(1, 0))}, decay, {}))
    pf.predict(0), pf.predict(0.01)
    assert pf.forecast(3).state["x"] == pytest.approx(0.99**300)
    assert pf.forecast(0.51, step=0.25).state["x"] == pytest.approx(0.99 * 0.75**2)


@pytest.mark.parametrize(
    "settings", [{}, {"proposal": "adapted"}, {"marginalise": ["x0"]}], ids=str
)
@pytest.mark.parametrize("lag", [1, 3])
def test_the_smoother_agrees_with_rauch_tung_striebel(lag, settings):
    system = Linear([[0.9, 0.3], [0, 0.8]], np.eye(2) * 0.3, [[1, 1]], 0.5, np.eye(2))
    pf, filtered = (
        ParticleFilter(system.model, EffectiveSize(8000), seed=1, lag=lag, **settings),
        [],
    )
    for t, fields, exact, _ in system.record(12, seed=3):
        pf.update("sensor", fields, t=t)
        filtered.append(exact)
        if t < lag:
            assert pf.smoothed() is None
            continue
        mean, cov = exact.mean, exact.cov
        for past in reversed(filtered[t - lag : t]):
            predicted = system.F @ past.cov @ system.F.T + system.Q
            gain = past.cov @ system.F.T @ np.linalg.inv(predicted)
            mean = past.mean + gain @ (mean - system.F @ past.mean)
            cov = past.cov + gain @ (cov - predicted) @ gain.T
        smoothed = pf.smoothed()
        rows = [system.states.index(name) for name in smoothed.names]
        assert smoothed.t == t - lag
        Kalman(mean[rows], cov[np.ix_(rows, rows)]).assert_matches(smoothed)


GRID = rtpf.Grid(np.add.outer(np.arange(4.0) ** 2, np.arange(4.0)), (-1, -1), (1, 1))


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda a, b: (a + 2) * b / (1 + a**2) - 3 / b + 2**a + b**a - (-a) % 0.3, True),
        (
            lambda a, b: np.hypot(a, b) * np.arctan2(a, b) + np.sqrt(a) * np.log(b) + abs(a - b),
            True,
        ),
        (lambda a, b: np.sin(a) * np.cos(b) + np.tan(a) + np.tanh(b) + np.exp(a * b), True),
        (lambda a, b: np.arcsin(a) * np.arccos(b) + np.arctan(a) * np.log10(b), True),
        (lambda a, b: np.degrees(a) * np.radians(b) + np.square(+a) + np.sign(b), True),
        (lambda a, b: np.where(a > b, a * b, 1.0) + np.clip(a, 0.3, b) + GRID(a, b), True),
        (lambda a, b: np.sinh(a) * np.log1p(b), True),
        (lambda a, b: np.i0(a) * b, False),
        (lambda a, b: np.array([2.0, 3.0]) @ np.array([a * a, b]), False),
    ],
)
def test_derivatives_are_exact_where_possible_and_right_either_way(function, exact):
    user = UserFunction(lambda x, step: {"y": function(*x)}, "a", ["y"])
    map = Differentiable(user, [record("states", "ab")], np.full(2, 0.01), [False])
    points = np.random.default_rng(1).uniform(0.1, 0.9, (2, 20))
    values, slopes = map.jacobian(points, None, [0, 1])
    steps = 1e-6 * np.eye(2)[:, :, None]
    central = [(function(*(points + s)) - function(*(points - s))) / 2e-6 for s in steps]
    assert map.exact == exact
    np.testing.assert_allclose(values[0], function(*points))
    np.testing.assert_allclose(slopes[0], central, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"marginalise": ["v"]}, {"proposal": "optimal"}], ids=str)
def test_f11_far_from_zero_in_space_and_time_is_as_accurate(settings):
    def errors(place, epoch):
        model = rtpf.Model(
            {"x": rtpf.State(Gaussian(place, 0.01)), "v": rtpf.State(Gaussian(0, 0.1))},
            rtpf.Motion(
                lambda x, e, step: {"x": x.x + (x.v + e.x) * step.dt, "v": x.v + e.v * step.dt},
                {"x": Gaussian(0, 1), "v": Gaussian(0, 1)},
            ),
            {"s": rtpf.Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 0.01)})},
        )
        pf, exact = (
            ParticleFilter(model, Fixed(4000), seed=1, **settings),
            Kalman([0, 0], np.diag([1e-4, 0.01])),
        )
        scores = []
        for k, y in enumerate(np.random.default_rng(1).normal(0, 0.01, 500)):
            if k:
                exact.predict(np.array([[1, 1e-3], [0, 1]]), 1e-6 * np.eye(2))
            exact.update(y, np.eye(1, 2), 1e-4 * ONE)
            estimate, std = pf.update("s", y=place + y, t=epoch + k / 1000), exact.cov[0, 0] ** 0.5
            scores.append(
                [(estimate.state["x"] - place - exact.mean[0]) / std, estimate.std["x"] / std - 1]
            )
        return np.sqrt(np.mean(np.square(scores), axis=0))

    near, far = errors(0, 0), errors(6.4e6, 1.8e9)
    assert (near < 0.08).all()
    assert (far < 0.08).all()
    assert (far < 2 * near).all()


def test_over_flat_ground_the_spread_grows_as_the_model_says():
    model = Terrain(terrain.flat())
    pf = ParticleFilter(model, seed=1, n_max=20_000, marginalise=model.names[2:])
    for t in range(0, 601, 5):
        estimate = pf.update("radar", clearance=600, north=0, east=0, altitude=1200, t=t)
    variance = 300**2 + 600**2 + 600 + 0.05**2 * 600**3 / 3
    assert estimate.std["north_error"] == pytest.approx(variance**0.5, rel=0.03)
    assert abs(estimate.state["north_error"]) < 0.05 * variance**0.5


def test_f10_a_vehicle_that_stands_still_keeps_its_unknown_heading_and_a_true_spread():
    rng, places = np.random.default_rng(1), np.array([[30, 0], [0, 40], [-20, -20]])
    sensor = rtpf.Sensor(
        lambda x, step: {"range": np.hypot(x.x - step.c.x, x.y - step.c.y)},
        {"range": Gaussian(0, 0.5)},
        context=["x", "y"],
    )
    parked = rtpf.Motion(lambda x, noise, step: x._asdict())
    pf = ParticleFilter(rtpf.Model(beacons.model.state, parked, {"radio": sensor}), seed=1)
    for t in range(1800):
        x, y = places[t % 3]
        estimate = pf.update("radio", range=rng.normal(np.hypot(x, y), 0.5), x=x, y=y, t=t / 3)
    directions = places / np.linalg.norm(places, axis=1, keepdims=True)
    std = np.sqrt(np.linalg.inv(600 * directions.T @ directions / 0.25).diagonal())
    np.testing.assert_allclose(np.sqrt(estimate.cov.diagonal()[:2]), std, rtol=0.3)
    assert (np.abs(estimate.mean[:2]) < 3 * std).all()
    assert np.histogram(np.mod(pf.cloud.state["heading"], 2 * np.pi), 6)[0].min() > 20


def test_far_too_few_particles_do_not_drive_an_unseen_state_apart():
    state = dict.fromkeys(["x", "unseen"], rtpf.State(Gaussian(0, 1)))
    motion = rtpf.Motion(lambda x, e, step: x._asdict() | {"x": e.w}, {"w": Gaussian(0, 1)})
    pf = ParticleFilter(
        rtpf.Model(state, motion, walk(noise=Gaussian(0, 0.01)).sensors), Fixed(30), seed=1
    )
    assert max(pf.update("s", y=0, t=t).std["unseen"] for t in range(500)) < 10


def cruise(gust=0.001, sensor=None, **options):
    """Place and speed, by a matrix product that cannot be traced."""

    def motion(x, noise, step):
        place, speed = np.array([[1, step.dt], [0, 1]]) @ np.array(x)
        return {"place": place, "speed": speed + noise.gust * step.dt}

    read = sensor or (lambda x, step: {"y": x.place})
    return rtpf.Model(
        {"place": rtpf.State(Gaussian(0, 10), resolution=0.5), "speed": rtpf.State(Gaussian(0, 2))},
        rtpf.Motion(motion, {"gust": Gaussian(0, gust)}),
        {"s": rtpf.Sensor(read, {"y": options.pop("noise", Gaussian(0, 2))}, **options)},
    )


def test_f10_a_marginalised_state_that_the_path_pins_down_does_not_collapse():
    model, scores = cruise(), []
    for seed in range(6):
        pf = ParticleFilter(model, seed=seed, marginalise=["speed"])
        exact, rng = Kalman([0, 0], np.diag([100, 4])), np.random.default_rng(seed)
        for t in range(200):
            if t:
                exact.predict(np.array([[1, 1], [0, 1]]), np.diag([0, 1e-6]))
            exact.update(y := rng.normal(1.5 * t, 2), np.eye(1, 2), 4 * ONE)
            estimate = pf.update("s", y=y, t=t)
        std = np.sqrt(exact.cov.diagonal())
        np.testing.assert_allclose(np.sqrt(estimate.cov.diagonal()), std, rtol=0.3)
        scores.append((estimate.mean - exact.mean) / std)
    assert np.abs(scores).max() < 0.7


def test_structure_that_only_real_readings_show_is_followed_or_refused():
    def switched(x, step):
        return {"y": x.speed if step.c.mode == 7 else x.place}

    def saturating(x, step):
        return {"y": np.clip(x.speed, -1, 1) if step.c.mode == 7 else x.place}

    pf = ParticleFilter(cruise(sensor=switched, context=["mode"]), marginalise=["speed"], seed=1)
    assert pf.update("s", y=3, mode=7, t=0).state["speed"] == pytest.approx(1.5)
    for model in (
        cruise(sensor=saturating, context=["mode"]),
        cruise(sensor=switched, context=["mode"], noise=rtpf.StudentT(0, 1, 3)),
    ):
        pf = ParticleFilter(model, marginalise=["speed"], seed=1)
        with pytest.raises(ModelError, match="cannot marginalise"):
            pf.update("s", y=3, mode=7, t=0)


def test_a_covariance_that_is_shared_at_first_comes_apart():
    def motion(x, noise, step):
        return {
            "east": x.east + x.speed * np.cos(x.course),
            "speed": x.speed,
            "course": x.course + noise.w,
        }

    priors = {"east": Gaussian(0, 0), "speed": Gaussian(0, 1), "course": Gaussian(0, 0)}
    state = {name: rtpf.State(prior) for name, prior in priors.items()}
    model = rtpf.Model(state, rtpf.Motion(motion, {"w": Gaussian(0, 1)}), {})
    pf = ParticleFilter(model, marginalise=["east", "speed"], seed=1)
    pf.predict(0)
    # east = speed * (1 + cos w)
    variance = 1 + 2 * np.exp(-0.5) + (1 + np.exp(-2)) / 2
    assert pf.forecast(2, step=1).cov[0, 0] == pytest.approx(variance, rel=0.06)


def test_the_lag_counts_readings_however_many_inputs_lie_between():
    base = walk(drive=1)
    model = rtpf.Model(base.state, base.motion, base.sensors, inputs={"idle": rtpf.Input("u")})
    pf = ParticleFilter(model, Fixed(5000), seed=1, lag=1)
    for t, y in enumerate([0.5, 2.0]):
        pf.update("s", y=y, t=t)
        for k in range(1, 80):
            pf.input("idle", u=0, t=t + k / 80)
    assert pf.smoothed().t == 0
    # The first state is seen with variance 1, and again through one step with variance 2.
    Kalman([(0.5 + 2.0 / 2) / 2.5], [[1 / 2.5]]).assert_matches(pf.smoothed())
    with pytest.raises(ValueError, match="lag"):
        ParticleFilter(model).restore(pf.snapshot())
