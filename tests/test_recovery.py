"""Resets, lost tracks, odd sensors and faults that would otherwise stay in the filter."""

import math

import numpy as np
import pytest

from linear import Kalman, walk
from rtpf import (
    Fixed,
    Gaussian,
    Health,
    Input,
    Likelihood,
    Model,
    ModelError,
    Motion,
    ParticleFilter,
    Refused,
    Sensor,
    State,
    StudentT,
    Uniform,
)
from rtpf.models import beacons, growth, radar
from rtpf_sims.simulation import Simulation

F = np.kron([[1.0, 1], [0, 1]], np.eye(2))
Q = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))


def feed(pf, values, start=0, sensor="s"):
    return [pf.update(sensor, y=float(y), t=start + t) for t, y in enumerate(values)]


def noisy(*runs, std=1.0, seed=0):
    """Readings around each (level, count)."""
    levels = np.concatenate([np.full(count, float(level)) for level, count in runs])
    return levels + std * np.random.default_rng(seed).standard_normal(len(levels))


def nees(estimate, truth):
    error = estimate.mean - truth
    return error @ np.linalg.solve(estimate.cov, error) / len(error)


def with_sensors(**sensors):
    base = walk()
    return Model(base.state, base.motion, sensors)


def radar_reading(x, rng):
    noise = rng.standard_normal(2) * (5, 0.005)
    return {"range": math.hypot(*x[:2]) + noise[0], "bearing": math.atan2(x[1], x[0]) + noise[1]}


def radar_flight(pf, seed, times, jumps):
    rng, x, last = np.random.default_rng(seed), np.array([1000.0, 1000, 10, -5]), 0
    for t in times:
        for _ in range(t - last):
            x = rng.multivariate_normal(F @ x, Q)
        x, last = x + jumps.get(t, 0.0), t
        yield pf.update("radar", radar_reading(x, rng), t=t), x


@pytest.mark.parametrize("settings", [{}, {"marginalise": ["vx", "vy"]}, {"lag": 2}])
def test_a_reset_gives_the_next_message_the_named_gaussians_and_otherwise_the_prior(settings):
    pf = ParticleFilter(radar.model, Fixed(200), seed=1, **settings)
    pf.update("radar", t=3, range=1414.0, bearing=0.785)
    pf.reset({"x": 5, "vx": 3}, {"x": 1, "vx": 0.1, "vy": 7})
    with pytest.raises(Refused, match="before"):
        pf.predict(2)
    after = pf.predict(50)
    Kalman([5, 1000, 3, -5], np.diag([1, 10, 0.1, 7]) ** 2).assert_matches(after)
    assert after.resets == 1
    pf.reset(time=True)
    assert (pf.predict(0).t, pf.forecast(1).resets) == (0, 2)
    for state, std in [({"z": 1}, None), ({"x": math.nan}, None), (None, {"x": -1}), ([1], None)]:
        with pytest.raises(Refused):
            pf.reset(state, std)


def test_a_reset_draws_as_many_particles_as_a_wide_prior_needs_and_wraps_angles():
    pf = ParticleFilter(beacons.model, seed=1)
    pf.reset({"x": 0, "y": 0, "heading": 3.1}, {"x": 0.1, "y": 0.1, "heading": 0.2})
    narrow = pf.update("radio", t=0, range=30.0, beacon_x=30, beacon_y=0)
    assert narrow.std["heading"] == pytest.approx(0.2, rel=0.2)
    pf.reset()
    wide = pf.update("radio", t=1, range=30.0, beacon_x=30, beacon_y=0)
    assert wide.n > 5 * narrow.n
    assert wide.std["y"] == pytest.approx(30 / 2**0.5, rel=0.15)


def test_f9_a_spike_is_rejected_a_step_is_followed_and_a_spike_is_rejected_again():
    values = noisy((0, 20), (60, 1), (0, 10), (60, 30), (0, 1), (60, 5))
    found = feed(ParticleFilter(walk(), seed=1), values)
    assert [t for t, e in enumerate(found) if e.rejected] == [20, 31, 32, 33, 34, 35, 61]
    assert [e.health for e in found[30:38]] == [0, 1, 1, 1, 1, 2, 0, 0]
    assert [e.resets for e in found] == [0] * 36 + [1] * 31
    assert found[35].std["x"] > 30
    kalman = Kalman([0], [[1e6]])
    for y, estimate in zip(values[36:61], found[36:], strict=False):
        kalman.predict(np.eye(1), 0.01)
        kalman.update(y, np.eye(1), np.eye(1))
        kalman.assert_matches(estimate, ess=500)


def test_bursts_of_spikes_never_reset():
    rng, pf = np.random.default_rng(1), ParticleFilter(walk(), Fixed(200), seed=1)
    for burst in range(30):
        spikes = rng.uniform(20, 500, 1 + burst % 10) * rng.choice([1, 1 - burst % 2 * 2])
        found = feed(pf, [*noisy((0, 15), seed=burst), *spikes, 0], start=burst * 30)
        assert (found[-1].resets, found[-1].health) == (0, Health.GOOD)


@pytest.mark.parametrize(
    ("sensor", "gate", "step", "within"),
    [
        (Sensor(lambda x, step: {"y": x.x}, {"y": Uniform(-4, 4)}), None, 60, 6),
        (Sensor(lambda x, step: {"y": x.x}, {"y": StudentT(0, 1, dof=3)}), 5, 60, 10),
        (Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 1)}), 5, 1e6, 6),
        (Likelihood(lambda x, z, step: -0.5 * (z.y - x.x) ** 2, ["y"]), 5, 600, 20),
        (Likelihood(lambda x, z, s: np.where(abs(z.y - x.x) < 4, 0, -np.inf), ["y"]), 5, 60, 20),
    ],
)
def test_any_kind_of_sensor_finds_a_state_that_has_jumped(sensor, gate, step, within):
    pf = ParticleFilter(with_sensors(s=sensor), seed=1, gate=gate)
    found = feed(pf, noisy((0, 20), (step, 50)))
    assert (found[19].resets, found[19 + within].resets, found[-1].resets) == (0, 1, 1)
    assert Health.LOST in [e.health for e in found]
    assert max(nees(e, [step]) for e in found[19 + within :]) < 12


def test_a_sensor_that_was_stuck_at_a_huge_value_is_followed_back():
    found = feed(ParticleFilter(walk(), Fixed(1000), seed=1), noisy((0, 10), (1e12, 20), (0, 10)))
    assert found[-1].resets == 2
    assert nees(found[-1], [0]) < 9


def test_a_step_within_the_gate_is_found_too():
    found = feed(ParticleFilter(walk(drive=0.001), seed=1), noisy((0, 300), (4, 40)))
    assert (found[299].resets, found[320].resets) == (0, 1)
    assert nees(found[-1], [4]) < 9


@pytest.mark.parametrize("settings", [{}, {"marginalise": ["vx", "vy"]}, {"lag": 3}])
def test_a_repositioned_target_is_found_with_its_new_velocity(settings):
    errors = []
    for seed in range(6):
        pf = ParticleFilter(radar.model, seed=seed, **settings)
        jump = np.array([-5000, 2000, -40, 25]) * (1, 1, seed % 2, seed % 2)
        flight = list(radar_flight(pf, seed, range(40), {15: jump}))
        assert (flight[19][0].resets, flight[20][0].resets, flight[-1][0].resets) == (0, 1, 1)
        errors += [nees(*each) for each in flight[20:]]
    assert 0.5 < np.mean(errors) < 1.5


def test_t3_after_a_long_gap_few_particles_still_give_the_kalman_filter_s_answer():
    sensor = Sensor(lambda x, step: {"a": x.x, "b": x.y}, dict.fromkeys("ab", Gaussian(0, 5)))
    model = Model(radar.model.state, radar.model.motion, {"s": sensor})
    pf, rng, last = ParticleFilter(model, Fixed(2000), seed=1), np.random.default_rng(1), 0
    kalman = Kalman(model.prior.mean, model.prior.cov)
    x = kalman.mean
    for t in [*range(10), *range(70, 76)]:
        for _ in range(t - last):
            kalman.predict(F, Q)
            x = rng.multivariate_normal(F @ x, Q)
        y, last = x[:2] + 5 * rng.standard_normal(2), t
        expected = kalman.update(y, np.eye(2, 4), 25 * np.eye(2))
        estimate = pf.update("s", a=y[0], b=y[1], t=t)
        kalman.assert_matches(estimate, ess=200)
        assert estimate.log_likelihood == pytest.approx(expected, abs=0.5)
    assert estimate.resets == 0


def test_t3_radar_is_honest_after_a_long_gap():
    errors = []
    for seed in range(20):
        pf = ParticleFilter(radar.model, Fixed(1000), seed=seed)
        flight = list(radar_flight(pf, seed, [*range(5), *range(65, 75)], {}))
        errors += [nees(*each) for each in flight[5:]]
        assert flight[-1][0].resets == 0
    assert 0.7 < np.mean(errors) < 1.4


def test_of_two_sensors_the_one_that_jumps_is_left_out_until_it_agrees_again():
    own = walk().sensors["s"]
    pf = ParticleFilter(
        with_sensors(s=own, twin=Sensor(own.function.function, {"y": Gaussian(0, 1)})), seed=1
    )
    odd, good = noisy((0, 10), (60, 50), (0, 10), (-80, 20)), noisy((0, 70), (-80, 20), seed=1)
    found = []
    for t, (a, b) in enumerate(zip(odd, good, strict=True)):
        found += [(pf.update("s", y=a, t=t), pf.update("twin", y=b, t=t + 0.5))]
    assert all(a.rejected and not b.rejected for a, b in found[10:60])
    assert {e.health for pair in found[10:60] for e in pair} == {Health.DEGRADED}
    assert max(abs(e.state["x"]) for pair in found[:70] for e in pair) < 2
    assert [(a.rejected, a.health, a.resets) for a, _ in found[60:70]] == [(None, 0, 0)] * 10
    assert (found[-1][1].resets, found[-1][1].health) == (1, Health.GOOD)
    assert nees(found[-1][1], [-80]) < 9


@pytest.mark.parametrize(("moved", "offset"), [(60, 0), (60, 60), (0, 60)])
def test_a_sensor_gets_back_the_states_that_it_alone_sees(moved, offset):
    model = Model(
        dict.fromkeys("xz", State(Gaussian(0, 1))),
        Motion(
            lambda x, e, step: {"x": x.x + e.x * step.dt**0.5, "z": x.z + e.z * step.dt**0.5},
            dict.fromkeys("xz", Gaussian(0, 0.1)),
        ),
        {
            "gnss": Sensor(lambda x, s: {"x": x.x, "z": x.z}, dict.fromkeys("xz", Gaussian(0, 1))),
            "baro": Sensor(lambda x, s: {"z": x.z}, {"z": Gaussian(0, 1)}),
        },
    )
    pf, rng = ParticleFilter(model, seed=1), np.random.default_rng(1)
    for t in range(50):
        x, z, height = rng.standard_normal(3) + np.array([moved, offset, 0]) * (t >= 20)
        estimate = pf.update("gnss", x=x, z=z, t=t)
        assert not pf.update("baro", z=height, t=t).rejected
        assert t < 10 or (abs(estimate.state["z"]) < 1.5 and estimate.std["z"] < 0.6)
    assert (estimate.rejected, estimate.resets, estimate.health) == (None, moved > 0, offset > 0)
    assert nees(estimate, [moved, 0]) < 6


@pytest.mark.parametrize("place", [(40.0, -60.0), (700.0, 300.0)])
def test_a_kidnapped_vehicle_is_found_among_beacons(place):
    radio = beacons.model.sensors["radio"]
    exact = Sensor(
        beacons.radio,
        {"range": Gaussian(0, 0.6)},
        context=radio.context,
        parameters={"scale": 1, "bias": 0},
    )
    model = Model(
        beacons.model.state, beacons.model.motion, {"radio": exact}, inputs=beacons.model.inputs
    )
    pf, rng, x = ParticleFilter(model, seed=1, n_max=20000), np.random.default_rng(1), np.zeros(2)
    pf.reset({"x": 0, "y": 0, "heading": 0}, {"x": 1, "y": 1, "heading": 0.1})
    for t in range(130):
        x = np.array(place) if t == 30 else x + np.array([0.5, 0])
        pf.input("odometry", t=t, distance=0.5, turn=0)
        a, b = [(-80, -80), (80, -80), (80, 80), (-80, 80)][t % 4]
        distance = math.dist(x, (a, b)) + 0.6 * rng.standard_normal()
        estimate = pf.update("radio", t=t, range=distance, beacon_x=a, beacon_y=b)
    assert (estimate.health, estimate.resets > 1) == (Health.GOOD, True)
    assert nees(estimate, [*x, 0]) < 6


def test_an_overconfident_sensor_reads_as_degraded_and_two_modes_as_good():
    found = feed(ParticleFilter(walk(), Fixed(300), seed=1), noisy((0, 1000), std=2))
    assert found[-1].resets == 0
    assert np.mean([e.health == Health.DEGRADED for e in found]) > 0.8
    pf = ParticleFilter(growth.model, seed=1)
    messages = Simulation(growth.model, {"sensor": 1}, seed=3).messages(2000)
    found = [pf.update("sensor", z, t=z["t"]) for topic, z in messages if topic != "truth"]
    assert (found[-1].resets, max(e.health for e in found)) == (0, Health.GOOD)


def test_each_sensor_may_have_its_own_gate():
    model = with_sensors(s=walk().sensors["s"], twin=walk().sensors["s"])
    pf = ParticleFilter(model, seed=1, gate={"s": 2})
    assert pf.update("s", y=4, t=0).rejected == "gated"
    assert pf.update("twin", y=4, t=0).rejected is None
    with pytest.raises(ValueError, match="sonar"):
        ParticleFilter(model, gate={"sonar": 3})


def test_a_lost_filter_teaches_no_calibrator():
    sensor = Sensor(
        lambda x, step: {"y": x.x + step.p.bias},
        {"y": StudentT(0, 1, dof=3)},
        parameters={"bias": Gaussian(0, 1)},
    )
    pf, lost = ParticleFilter(with_sensors(s=sensor), seed=1), 0
    for t, y in enumerate(noisy((0, 20), (60, 30))):
        if pf.update("s", y=y, t=t).health == Health.LOST:
            lost += 1
            assert pf.innovation().sensitivity is None
    assert lost
    assert pf.innovation().sensitivity is not None
    assert pf.predict(t).std["x"] > 1  # the bias is still unknown


def test_recovery_repeats_from_a_saved_state_and_the_chunks():
    values, pf, states, found = noisy((0, 5), (60, 12)), ParticleFilter(walk(), seed=1), [], []
    for t, y in enumerate(values):
        states.append(pf.state())
        update = pf.begin("s", y=y, t=t, deadline=1e-4)
        found.append((update.complete(), update.chunks))
    twin = ParticleFilter(walk())
    for t, (y, state, (expected, chunks)) in enumerate(zip(values, states, found, strict=True)):
        twin.restore(twin.load(state))
        update = twin.begin("s", y=y, t=t, deadline=1e-4)
        update.repeat(chunks)
        again = update.complete()
        assert (again.state, again.std, again.resets) == (
            expected.state,
            expected.std,
            expected.resets,
        )
    assert again.resets == 1


def driven(move, increments):
    base = walk()
    motion = Motion(lambda x, e, step: {"x": move(x.x, e.w, step)}, {"w": Gaussian(0, 0.1)})
    return Model(base.state, motion, base.sensors, inputs={"u": Input("u", increments=increments)})


def test_unseen_motion_widens_the_estimate_and_hastens_a_reset():
    pf = ParticleFilter(driven(lambda x, w, step: x + w + step.u.u, True), seed=1)
    before = pf.input("u", u=3, t=0)
    pf.suspect()
    assert pf.predict(0).std["x"] ** 2 == pytest.approx(before.std["x"] ** 2 + 36, rel=0.2)
    assert [e.resets for e in feed(pf, noisy((200, 4)), start=1)] == [0, 0, 0, 1]


def _refusing(x, w, step):
    if step.u.u < 0:
        raise ValueError("negative")
    return x + w


def _bounded(x, w, step):
    if np.max(x) > 2.5 and 1.5 < step.t < 3.5:
        raise ValueError("out of bounds")
    return x + w


@pytest.mark.parametrize(
    ("move", "increments"),
    [
        (_refusing, False),
        (lambda x, w, step: x + w + 0 * np.sqrt(step.u.u + 0 * x), False),
        # Only one particle in 4,000 fails, so the prediction's sample misses it.
        (lambda x, w, step: x + w + 0 * np.sqrt(0.349 + w * min(max(-step.u.u, 0), 1)), True),
        (_bounded, True),
    ],
)
def test_a_fault_that_shows_only_later_costs_one_step(move, increments):
    pf = ParticleFilter(driven(move, increments), Fixed(50000), seed=2, quasi=False)
    pf.update("s", y=0.0, t=0)
    pf.input("u", u=-1, t=1)
    with pytest.raises(ModelError), np.errstate(all="ignore"):
        pf.update("s", y=0.0, t=2)
    after = feed(pf, [0] * 2, start=3)
    assert [e.rejected for e in after] == [None] * 2
    assert after[-1].std["x"] == pytest.approx(0.51, abs=0.03)
