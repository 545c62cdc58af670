"""Quaternions as states and readings, against a multiplicative Kalman filter."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rtpf import (
    Fixed,
    Gaussian,
    Model,
    ModelError,
    Motion,
    Orientation,
    OrientationSensor,
    ParticleFilter,
    Refused,
    State,
)
from rtpf import rotations as r
from rtpf_nodes.results import Results
from rtpf_sims.campaign import Scorer
from rtpf_sims.simulation import Simulation

PARTS, ANGLES = ("qw", "qx", "qy", "qz"), ("roll", "pitch", "yaw")
DT, WALK, NOISE = 0.1, np.array([0.15, 0.05, 0.1]), 0.1
RATE = np.array([0, math.pi / 4, 0])  # from the south, through the vertical and over


def motion(x, noise, step):
    turn = [rate * step.dt + each * step.dt**0.5 for rate, each in zip(RATE, noise, strict=True)]
    return {"q": r.product(x.q, r.from_rotation_vector(turn)), "level": x.level}


def model(prior):
    noise = {axis: Gaussian(0, std) for axis, std in zip("xyz", WALK, strict=True)}
    tracker = OrientationSensor(lambda x, step: x.q, NOISE)
    state = {"q": prior, "level": State(Gaussian(3, 0))}
    return Model(state, Motion(motion, noise), {"tracker": tracker})


def turn(fields):
    return Rotation.from_quat([fields[part] for part in PARTS], scalar_first=True)


def readings(count):
    """Of alternating sign."""
    rng, true = np.random.default_rng(1), Rotation.from_euler("z", math.pi)
    for index in range(count):
        q = (true * Rotation.from_rotvec(rng.normal(0, NOISE, 3))).as_quat(scalar_first=True)
        yield index * DT, dict(zip(PARTS, (q * (-1) ** index).tolist(), strict=True))
        true *= Rotation.from_rotvec(RATE * DT + rng.normal(0, WALK) * DT**0.5 / 10)


@pytest.mark.parametrize("std", [None, 0.2], ids=["sampled from uniform", "marginalised"])
def test_it_agrees_with_a_multiplicative_kalman_filter_through_the_vertical(std):
    own = model(Orientation(yaw=math.pi, std=std))
    settings = {"marginalise": ["q", "level"]} if std else {"lag": 2}
    pf = ParticleFilter(own, Fixed(1 if std else 20_000), seed=1, **settings)
    mean, cov, steepest = None, np.eye(3) * (std or 1e3) ** 2, 0.0
    for t, fields in readings(45):
        if mean is None:
            mean = Rotation.from_euler("z", math.pi) if std else turn(fields)
        else:
            step = Rotation.from_rotvec(RATE * DT)
            back = step.inv().as_matrix()
            mean, cov = mean * step, back @ cov @ back.T + np.diag(WALK**2) * DT
        gain = cov @ np.linalg.inv(cov + NOISE**2 * np.eye(3))
        mean *= Rotation.from_rotvec(gain @ (mean.inv() * turn(fields)).as_rotvec())
        cov = cov - gain @ cov

        estimate = pf.update("tracker", fields, t=t)
        state = estimate.state
        assert estimate.names == (*ANGLES, "level")
        assert not estimate.rejected
        assert state["level"] == pytest.approx(3)
        assert (
            Rotation.from_euler("xyz", estimate.mean[:3]).inv() * turn(state)
        ).magnitude() < 1e-9
        if t > 1:
            level = (Rotation.from_euler("z", -state["yaw"]) * mean).as_matrix()
            assert (mean.inv() * turn(state)).magnitude() < 0.01
            assert estimate.cov[:3, :3] == pytest.approx(level @ cov @ level.T, abs=4e-4)
        steepest = max(steepest, state["pitch"])
    assert steepest > math.radians(85)
    assert not pf.unfused
    assert (
        turn(pf.forecast(t + 1).state).inv() * mean * Rotation.from_rotvec(RATE)
    ).magnitude() < 0.03
    if not std:
        assert pf.smoothed().std["yaw"] < estimate.std["yaw"]


def test_ignorance_resets_jumps_and_snapshots():
    own = model(Orientation())
    pf = ParticleFilter(own, Fixed(5000), seed=1)
    assert min(pf.predict(0).std[angle] for angle in ANGLES) > 1
    pf.reset({"roll": 0.2, "pitch": -0.1, "yaw": math.pi}, {"yaw": 0.3})
    estimate = pf.predict(0)
    assert estimate.mean[:2] == pytest.approx([0.2, -0.1], abs=0.03)
    assert [estimate.std[angle] for angle in ANGLES] == pytest.approx([0.3] * 3, rel=0.1)
    with pytest.raises(Refused, match="give all"):
        pf.reset({"yaw": 1.0})
    with pytest.raises(Refused, match="needs all"):
        pf.update("tracker", qw=1.0, t=0)

    pf.reset({"roll": 0, "pitch": 0, "yaw": 1}, {"yaw": 0.01})  # far off, and sure of itself
    *early, (t, last) = readings(25)
    for stamp, fields in early:
        pf.update("tracker", fields, t=stamp)
    twin = ParticleFilter(own, Fixed(5000))
    twin.restore(twin.load(pf.state()))
    estimate = pf.update("tracker", last, t=t)
    assert estimate.resets == 3
    assert (turn(estimate.state).inv() * turn(last)).magnitude() < 0.3
    assert twin.update("tracker", last, t=t).state == estimate.state
    with pytest.raises(ModelError, match="uniform"):
        ParticleFilter(own, marginalise=["q"])


def test_simulated_runs_are_scored_in_error_angles():
    own = model(Orientation(yaw=math.pi, std=0.2))
    pf, scorer = ParticleFilter(own, Fixed(2000), seed=1), Scorer(own, None)
    results, gaps = Results(list(own.units), [], None, own.orientations), []
    start = {"roll": 0, "pitch": 0, "yaw": math.pi}
    for topic, fields in Simulation(own, {"tracker": 10}, seed=2, start=start).messages(40):
        if topic == "truth":
            scorer.truth(fields)
            results.take(topic, {"t": fields["t"]} | {part: -fields[part] for part in PARTS})
            gaps.append((turn(fields).inv() * turn(results.latest["state"])).magnitude())
        else:
            each = pf.update("tracker", fields, t=fields["t"])
            message = {key: getattr(each, key) for key in ("t", "state", "std", "n", "ess", "stop")}
            scorer.estimate(message | {"cov": each.cov})
            results.take("estimate", message | {"health": 0})
    track, rmse = scorer.track(), results.summary()["rmse"]
    assert np.linalg.norm(track.error[:, :3], axis=1) == pytest.approx(gaps)
    assert math.hypot(*(rmse[a] for a in ANGLES)) == pytest.approx(np.mean(np.square(gaps)) ** 0.5)
    assert 2.4 < track.nees.mean() < 3.7


def test_a_large_root_is_found_in_loops_as_it_is_written_out():
    """A chain of states, against the same filter in plain matrices."""
    size = 13
    chain = 0.9 * np.eye(size) + 0.3 * np.eye(size, k=1)
    names = [f"x{index}" for index in range(size)]

    def move(x, noise, step):
        moved = [0.9 * a + 0.3 * b for a, b in zip(x, [*x[1:], noise.last], strict=True)]
        return dict(zip(names, moved, strict=True))

    stds = [0.0, *np.linspace(1, 2, size - 1)]
    state = {name: State(Gaussian(0, std)) for name, std in zip(names, stds, strict=True)}
    pf = ParticleFilter(
        Model(state, Motion(move, {"last": Gaussian(0, 1)}), {}), Fixed(1), marginalise=names
    )
    cov = np.diag(stds) ** 2
    for t in range(4):
        assert pf.predict(t).cov == pytest.approx(cov)
        cov = chain @ cov @ chain.T + np.diag([0] * (size - 1) + [0.09])
