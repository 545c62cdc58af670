import math
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import rtpf
from linear import Kalman, Ticks, four_dimensional, walk
from rtpf import KLD, EffectiveSize, Fixed, Gaussian, Health, ParticleFilter, Refused, Uniform
from rtpf.models import beacons, growth
from rtpf_sims.beacons import drive
from rtpf_sims.simulation import Simulation


@pytest.mark.parametrize(
    ("noise", "gate", "flag"),
    [
        (Gaussian(0, 0.01), 5, "gated"),
        (Uniform(-0.02, 0.02), 5, "gated"),
        (Uniform(-0.02, 0.02), None, "impossible"),
    ],
)
def test_f1_a_wild_reading_keeps_the_prediction(noise, gate, flag):
    pf = ParticleFilter(walk(noise=noise), seed=1, gate=gate)
    wild = pf.update("s", y=500, t=0)
    assert (wild.rejected, wild.stop, wild.health) == (flag, "predict", Health.DEGRADED)
    Kalman([0], [[1]]).assert_matches(wild)
    assert pf.innovation().fused is False
    good = pf.update("s", y=0.1, t=0.1)
    assert (good.rejected, good.health) == (None, Health.GOOD)
    Kalman([0.1], [[noise.moments[1] ** 2]]).assert_matches(good)


def test_a_wild_second_reading_leaves_the_first_in_place_and_a_run_of_them_means_lost():
    pf = ParticleFilter(walk(), Fixed(1000), seed=1)
    first = pf.update("s", y=1, t=0)
    wild = [pf.update("s", y=1e25, t=0) for _ in range(5)]
    assert [estimate.health for estimate in wild] == [1, 1, 1, 1, 2]
    assert wild[-1].state == first.state


def test_the_gate_passes_good_readings_of_a_two_moded_model():
    pf = ParticleFilter(growth.model, seed=1)
    for topic, fields in Simulation(growth.model, {"sensor": 1}, seed=2).messages(2000):
        assert topic == "truth" or not pf.update("sensor", fields, t=fields["t"]).rejected


def test_one_dominant_particle_does_not_claim_perfection():
    for seed in range(50):
        pf = ParticleFilter(walk(noise=Gaussian(0, 1e-5)), Fixed(100), seed=seed)
        estimate = pf.update("s", y=0.3, t=0)
        assert estimate.health == Health.DEGRADED
        assert abs(estimate.state["x"] - 0.3) < 3 * estimate.std["x"]


def drive_log(duration):
    simulation = Simulation(beacons.model, {"odometry": 5, "radio": 2}, seed=1, script=drive)
    return [message for message in simulation.messages(duration) if message[0] != "truth"]


def feed(pf, topic, fields):
    kind, name = topic.split("/")
    return (pf.update if kind == "meas" else pf.input)(name, fields, t=fields["t"])


def test_f4_the_exposed_cloud_gives_the_published_mean():
    pf = ParticleFilter(beacons.model, seed=1, n_max=5000)
    for message in drive_log(10):
        estimate, cloud = feed(pf, *message), pf.cloud
        assert len(cloud.weights) == estimate.n
        assert cloud.weights @ cloud.state["x"] == pytest.approx(estimate.state["x"], abs=1e-9)
        heading = np.angle(cloud.weights @ np.exp(1j * cloud.state["heading"]))
        assert heading == pytest.approx(estimate.state["heading"], abs=1e-9)


@pytest.mark.parametrize(
    ("prior", "confidence", "n_max", "expected"),
    [
        (Uniform(0, 1), 0.95, None, 64),
        (Uniform(0, 11), 0.99, None, 233),
        (Uniform(0, 11), 0.99, 99, 99),
    ],
)
def test_f5_kld_sample_sizes(prior, confidence, n_max, expected):
    rule = KLD({"x": 1}, epsilon=0.05, confidence=confidence)
    pf = ParticleFilter(walk(prior, Gaussian(0, 100), 0), rule, seed=1, n_delta=1, n_max=n_max)
    assert pf.update("s", y=0, t=0).n == expected


def test_rules_combine():
    def size(rule):
        pf = ParticleFilter(walk(noise=Gaussian(0, 0.1)), rule, seed=1, n_min=10, n_delta=10)
        return pf.update("s", y=0, t=0).n

    alone = size(EffectiveSize(100))
    assert alone == pytest.approx(100 / (0.1 * math.sqrt(2)), rel=0.2)
    assert size(EffectiveSize(100) & Fixed(200)) == size(EffectiveSize(100) | Fixed(5000)) == alone
    assert size(EffectiveSize(100) & Fixed(5000)) == 5000
    assert size(EffectiveSize(100) | Fixed(200)) == 200


def test_the_default_rule_keeps_a_wide_cloud_through_weak_readings():
    plain = walk(Gaussian(0, 100), Gaussian(0, 1e4))
    resolved = rtpf.Model(
        {"x": rtpf.State(Gaussian(0, 100), resolution=0.1)}, plain.motion, plain.sensors
    )
    for model in (plain, resolved):
        pf = ParticleFilter(model, seed=1)
        assert min(pf.update("s", y=0, t=t).n for t in range(10)) > 20_000


def test_f6_angles():
    near = [(1, Gaussian(math.radians(side), 0)) for side in (179, -179)]
    estimate = ParticleFilter(walk(rtpf.Mixture(near), angles="y"), seed=1).predict(0)
    assert abs(math.degrees(estimate.state["x"])) == pytest.approx(180, abs=0.1)
    assert math.degrees(estimate.std["x"]) == pytest.approx(1, abs=0.01)

    pf = ParticleFilter(walk(Gaussian(math.radians(179), 1e-6), Gaussian(0, 0.02), angles="y"))
    assert not pf.update("s", y=math.radians(-179), t=0).rejected
    assert math.degrees(pf.innovation().residual[0]) == pytest.approx(2, abs=1e-3)
    assert pf.update("s", y=0.0, t=0).rejected == "gated"

    estimate = ParticleFilter(walk(Uniform(-math.pi, math.pi), angles="y"), seed=1).predict(0)
    assert math.isfinite(estimate.state["x"])
    assert 1.5 < estimate.std["x"] < 2


def test_f7_missing_channels():
    system = four_dimensional()
    pf, exact = ParticleFilter(system.model, seed=1), Kalman(np.zeros(4), system.P)
    empty = pf.update("sensor", t=0)
    assert (empty.stop, empty.rejected, empty.health) == ("predict", "empty", Health.GOOD)
    exact.assert_matches(empty)
    for t, rows in enumerate([[2], [0, 1], []]):
        if t:
            exact.predict(system.F, system.Q)
        if rows:
            exact.update(np.ones(len(rows)), system.H[rows], system.R[rows][:, rows])
        exact.assert_matches(pf.update("sensor", {"y3": None} | {f"y{r}": 1 for r in rows}, t=t))


@pytest.mark.parametrize(
    ("topic", "change", "reason"),
    [
        ("meas/radio", {"range": math.inf}, "not_finite"),
        ("meas/radio", {"t": math.nan}, "not_finite"),
        ("meas/radio", {"t": -1}, "late"),
        ("meas/radio", {"range": "12.5"}, "not_a_number"),
        ("meas/radio", {"range": True}, "not_a_number"),
        ("meas/radio", {"range": 10**400}, "out_of_range"),
        ("meas/radio", {"range_std": 1.79e308}, "out_of_range"),
        ("meas/radio", {"range_std": -1}, "out_of_range"),
        ("meas/radio", {"beacon_x": None}, "missing_field"),
        ("meas/sonar", {}, "unknown_sensor"),
        ("input/odometry", {"distance": math.nan}, "not_finite"),
        ("input/odometry", {"Distance": 1.0}, "misspelt_field"),
        ("input/wheels", {}, "unknown_input"),
    ],
)
def test_f8_a_refused_message_changes_nothing(topic, change, reason):
    clean, tried = (ParticleFilter(beacons.model, Fixed(200), seed=1) for _ in range(2))
    for message in drive_log(2):
        assert feed(clean, *message).state == feed(tried, *message).state
        fields = {"t": 99.0, "range": 1.0, "beacon_x": 0.0, "beacon_y": 0.0, "turn": 0.0} | change
        with pytest.raises(Refused) as caught:
            feed(tried, topic, fields)
        assert caught.value.reason == reason


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(Refused, match="'why'"):
        ParticleFilter(walk()).update("s", why=1.0, t=0)


def test_a_fault_in_the_model_costs_one_message():
    def root(x, step):
        with np.errstate(invalid="ignore"):
            return {"y": np.sqrt(x.x + step.c.lift)}

    sensor = rtpf.Sensor(root, {"y": Gaussian(0, 1)}, context=["lift"])
    pf = ParticleFilter(rtpf.Model(walk().state, walk().motion, {"s": sensor}), seed=1)
    with pytest.raises(rtpf.ModelError, match=r"'root'.*NaN"):
        pf.update("s", y=1, lift=0, t=5)
    assert pf.update("s", y=10, lift=100, t=1).stop == "quality"


def test_chunk_sizes_and_side_calls_do_not_change_a_result():
    def states(n_delta, meddle):
        pf = ParticleFilter(beacons.model, Fixed(1500), seed=1, n_delta=n_delta)
        for message in drive_log(8):
            if meddle and message[1]["t"] == 3:
                pf.warm_up()
            yield feed(pf, *message).state
            if meddle:
                pf.innovation(), pf.cloud, pf.prepare()

    assert list(states(None, False)) == list(states(37, True))


def test_restore_repeats_the_same_estimates_in_any_filter():
    log, pf = drive_log(20), ParticleFilter(beacons.model, seed=1, n_max=5000)
    for message in log[:31]:
        feed(pf, *message)
    snapshot = pf.snapshot()
    first = [feed(pf, *message).cov.tolist() for message in log[31:]]
    for other in (pf, ParticleFilter(beacons.model, seed=2, n_max=5000)):
        other.restore(snapshot)
        assert [feed(other, *message).cov.tolist() for message in log[31:]] == first


def test_a_dropped_update_is_over():
    pf = ParticleFilter(walk(), seed=1)
    dropped = pf.begin("s", y=3, t=5)
    dropped.draw()
    assert pf.update("s", y=0, t=1).t == 1
    with pytest.raises(RuntimeError, match="over"):
        dropped.finish()


def costly(clock):
    """A model that takes 20 microseconds a call and 50 nanoseconds a particle."""

    def sense(x, step):
        clock.now += 20e-6 + 50e-9 * len(x.x)
        return {"y": x.x}

    return rtpf.Model(walk().state, walk().motion, {"s": rtpf.Sensor(sense, {"y": Gaussian(0, 1)})})


@pytest.mark.parametrize("rule", [rtpf.UntilDeadline(), Fixed(900_000)])
@pytest.mark.parametrize("deadline", [0.001, 0.005, 0.02])
def test_the_deadline_is_met_and_mostly_used(rule, deadline):
    clock = Ticks()
    pf = ParticleFilter(costly(clock), rule, seed=1, clock=clock, regularise=False, fuse=False)
    for t, y in enumerate([0, 0, 500, 0]):
        estimate = pf.update("s", y=y, t=t, deadline=deadline)
        assert estimate.stop == ("predict" if y else "deadline")
        assert 0.7 * deadline < estimate.elapsed <= deadline


def test_an_impossible_deadline_still_gives_an_estimate_and_says_so():
    clock = Ticks()
    estimate = ParticleFilter(costly(clock), seed=1, clock=clock).update(
        "s", y=0, t=0, deadline=1e-6
    )
    assert (estimate.n, estimate.stop, estimate.overran) == (32, "deadline", True)


@pytest.mark.parametrize("rig", ["growth", "radar", "beacons", "terrain"])
def test_after_warming_up_no_step_loads_a_kernel(rig):
    done = subprocess.run(
        [sys.executable, "-c", COUNT_KERNELS, rig], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


COUNT_KERNELS = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from rtpf_launch import assembly
from rtpf_launch.rig import load_rig

import rtpf.vector.machine as machine

compiled, assemble = [], machine.assemble
machine.assemble = lambda loops: compiled.append(0) or assemble(loops)

def loaded():
    kernels = [each for each in gc.get_objects() if isinstance(each, Dispatcher)]
    return {len(compiled), *((k.__name__, str(types)) for k in kernels for types in k.signatures)}

rig = load_rig(sys.argv[1], ["seed=1", "filter.n_max=5000"])
model = assembly.build_model(rig)
messages = list(assembly.build_simulation(rig, model).messages(20))
pf = assembly.build_filter(rig, model)
pf.warm_up()
before = loaded()
for topic, fields in messages:
    kind, _, name = topic.partition("/")
    if kind == "input":
        pf.input(name, fields, t=fields["t"])
    elif kind == "meas":
        (update := pf.begin(name, fields, t=fields["t"])).complete()
        update.surprise(), pf.innovation(), pf.prepare()
assert loaded() == before, loaded() - before
"""


def test_a_second_reading_that_the_deadline_cuts_short_takes_a_fair_share_of_the_particles():
    clock = Ticks()
    pf = ParticleFilter(costly(clock), Fixed(16384), seed=1, clock=clock, fuse=False)
    pf.update("s", y=0, y_std=10, t=0, deadline=1)
    before = pf.snapshot()
    for deadline in np.linspace(1e-4, 1e-3, 60):
        pf.restore(before)
        estimate = pf.update("s", y=0, y_std=10, t=0, deadline=deadline)
        assert estimate.n < 16384
        assert abs(estimate.mean[0]) < 5 / estimate.n**0.5
        assert estimate.std["x"] == pytest.approx(0.99, abs=4 / estimate.n**0.5)


def test_an_update_that_failed_cannot_be_finished():
    def sense(x, step):
        return {"y": x.x * (np.nan if step.t == 1 else 1.0)}

    sensors = {"s": rtpf.Sensor(sense, {"y": Gaussian(0, 1)})}
    pf = ParticleFilter(rtpf.Model(walk().state, walk().motion, sensors), seed=1)
    update = pf.begin("s", y=0, t=1)
    with pytest.raises(rtpf.ModelError):
        update.draw()
    with pytest.raises(RuntimeError, match="over"):
        update.finish()
    assert pf.update("s", y=2, t=2).state["x"] == pytest.approx(1, abs=0.05)


def test_an_update_that_was_begun_by_chunks_can_be_completed():
    pf = ParticleFilter(walk(), Fixed(50_000), seed=1, n_delta=1000)
    pf.update("s", y=0, y_std=1e6, t=0)
    update = pf.begin("s", y=0, y_std=1e6, t=1)
    update.draw()
    assert update.complete().std["x"] == pytest.approx(1.01**0.5, rel=0.01)


def test_any_number_of_readings_at_one_instant_take_the_same_memory():
    pf, lengths = ParticleFilter(walk(), Fixed(100), seed=1), []
    for _ in range(200):
        (update := pf.begin("s", y=0, y_std=100, t=0)).complete()
        lengths.append(len(update.cloud.program.numbers))
    assert lengths[100] == lengths[-1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_go_on_in_a_forked_process():
    pf = ParticleFilter(walk(), Fixed(60_000), seed=1, threads=2)
    pf.update("s", y=0, t=0)
    child = multiprocessing.get_context("fork").Process(target=lambda: pf.update("s", y=0, t=1))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
