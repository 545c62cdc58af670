"""Snapshots, and their way through plain data and a file into another process."""

import copy
import functools
import os
import random
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest

import rtpf
from linear import four_dimensional, walk
from rtpf import Calibration, EffectiveSize, Fixed, Gaussian, ParticleFilter, State
from rtpf_nodes.errors import UsageError
from rtpf_nodes.stored import CHECKPOINT

TRIALS = 400


def cart(spread=1.0, bias=0.0):
    """The speed enters linearly, by a gain that varies. Unless `spread` is small, "far" bends."""

    def move(x, noise, step):
        gain = 1 + 0.3 * np.sin(x.at)
        at = x.at + step.dt * gain * x.speed + 0.2 * noise.at
        return {"at": at, "speed": x.speed + step.dt * step.u.push + 0.01 * noise.speed}

    def far(x, step):
        return {"y": np.hypot(x.at - step.c.mast, 3.0) + step.p.bias}

    prior = {"bias": Gaussian(0, bias) if bias else 0.0}
    return rtpf.Model(
        {"at": State(Gaussian(0, spread)), "speed": State(Gaussian(0, 0.3))},
        rtpf.Motion(move, {"at": Gaussian(0, 1), "speed": Gaussian(0, 1)}),
        {
            "far": rtpf.Sensor(far, {"y": Gaussian(0, 0.5)}, context="mast", parameters=prior),
            "near": rtpf.Sensor(lambda x, step: {"y": x.at}, {"y": Gaussian(0, 1)}),
        },
        inputs={"drive": rtpf.Input("push")},
    )


def cart_messages(rounds, calibrated=()):
    """Second readings that need more particles, inputs, a wild reading and calibrations."""
    for t in range(rounds):
        mast = (-6.0, 7.0)[t % 2]
        yield "update", "far", {"y": float(np.hypot(mast, 3)), "mast": mast, "t": t}
        yield "update", "near", {"y": 0.1, "y_std": 0.15, "t": t}
        if t % 3 == 1:
            yield "input", "drive", {"push": 0.01, "t": t + 0.25}
            yield "update", "near", {"y": 99.0, "t": t + 0.5}
        if t in calibrated:
            echo = {"sampled": t == calibrated[0]}
            yield "calibrate", "far", Calibration(t + 1, {"bias": 0.05}, [[0.01]], details=echo)


def linear_messages():
    for t, fields, _, _ in four_dimensional().record(3, seed=1):
        yield "update", "sensor", {**fields, "t": t}
        yield "update", "sensor", {"y0": fields["y0"], "y0_std": 0.2, "t": t}


def guide(x, normals, reading, step):
    drawn = {"at": 1.5 * normals.at, "speed": normals.speed}
    return drawn, -0.5 * (normals.at**2 + normals.speed**2) - np.log(1.5 * 2 * np.pi)


@functools.cache
def case(name):
    """A model, settings and messages."""
    short, linear = list(cart_messages(3)), list(linear_messages())
    piled = [("input", "drive", {"push": 0.0, "t": 2 + k / 64}) for k in range(1, 33)]
    piled += [("update", "near", {"y": 0.0, "y_std": s, "t": 2.5}) for s in (0.5, 0.03)]
    again = [("reset", {"at": 0.5}, {"at": 0.8}), *(m for m in cart_messages(5) if m[2]["t"] > 2)]
    jumped = [("update", "near", {"y": 40.0 * (t > 3), "t": t}) for t in range(24) for _ in "ab"]
    build, settings, messages = {
        "lost": (cart, {"lag": 1}, jumped),
        "prior": (cart, {}, short),
        "plain": (cart, {"quasi": False, "fuse": False}, short),
        "auxiliary": (
            cart,
            {"proposal": "auxiliary", "lag": 2, "regularise": False},
            short + piled,
        ),
        "varied": (cart, {"proposal": "linearised", "marginalise": "speed"}, short + again),
        "own": (cart, {"proposal": {"far": guide}}, short),
        "optimal": (lambda: four_dimensional().model, {"proposal": "optimal"}, linear),
        "adapted": (
            lambda: four_dimensional().model,
            {"proposal": "adapted", "marginalise": ["x1", "x3"]},
            linear,
        ),
        "uncertain": (lambda: cart(0.2, 0.3), {}, list(cart_messages(4, [0, 2]))),
        "acquiring": (lambda: cart(8.0, 0.3), {"lag": 1}, list(cart_messages(9, [1, 7]))),
    }[name]
    return build(), settings, messages


CASES = ["prior", "plain", "auxiliary", "varied", "own", "optimal", "adapted", "uncertain"]
CASES += ["acquiring", "lost"]


def new_filter(name, seed=1):
    model, settings, _ = case(name)
    return ParticleFilter(model, EffectiveSize(300), seed=seed, n_max=20_000, **settings)


def take(pf, method, name, given):
    """Every bit of what a message gives."""
    if method == "calibrate":
        return pf.calibrate(name, given)
    if method == "reset":
        return [pf.reset(name, given), pf.suspect()]
    estimates = [getattr(pf, method)(name, **given)]
    estimates += [pf.smoothed()] if pf.state()["outline"]["lag"] else []
    return [
        e and repr((e.plain(), e.n, e.log_likelihood, e.health, e.calibration)) for e in estimates
    ]


@functools.cache
def history(name):
    """The snapshot before each message, and what that message gave."""
    pf, snapshots, results = new_filter(name), [], []
    for message in case(name)[2]:
        snapshots.append(pf.snapshot())
        results.append(take(pf, *message))
    return pf, snapshots, results


def wire(state):
    return msgpack.unpackb(msgpack.packb(state))


@pytest.mark.parametrize("name", CASES)
def test_a_second_filter_goes_on_bit_for_bit_from_any_snapshot_or_its_state(name):
    (first, snapshots, results), second = history(name), new_filter(name, seed=2)
    for index in reversed(range(len(snapshots))):
        state = wire(first.state(snapshots[index]))
        assert second.state(second.load(state)) == state
        for snapshot in snapshots[index], second.load(state):
            second.restore(snapshot)
            assert [take(second, *m) for m in case(name)[2][index:][:4]] == results[index:][:4]


def test_the_cases_reach_what_they_are_for():
    clouds = {name: [s.belief.cloud for s in history(name)[1][1:]] for name in CASES}
    assert history("lost")[1][-1].belief.resets
    del clouds["lost"]
    assert all(len(each[1].readings) == 2 and each[1].n > each[0].n for each in clouds.values())
    assert clouds["varied"][-1].varied
    assert not clouds["auxiliary"][-1].lead
    stages = [each.progress.over for each in history("acquiring")[1]]
    assert 5 < stages.index(True) < len(stages) - 5


def resume(folder):
    for name in "varied", "acquiring":
        saved, pf, results = CHECKPOINT.read(folder / name), new_filter(name, seed=3), []
        pf.restore(pf.load(saved["state"]))
        results += [take(pf, *message) for message in case(name)[2][saved["taken"] :]]
        CHECKPOINT.write(folder / name, {"results": results})


def test_another_process_goes_on_bit_for_bit_from_a_checkpoint(tmp_path):
    for name in "varied", "acquiring":
        pf, snapshots, _ = history(name)
        CHECKPOINT.write(tmp_path / name, {"state": pf.state(snapshots[3]), "taken": 3})
    code = "import pathlib, sys, test_snapshots as t; t.resume(pathlib.Path(sys.argv[1]))"
    places = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": places}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, check=True)
    for name in "varied", "acquiring":
        assert CHECKPOINT.read(tmp_path / name)["results"] == history(name)[2][3:]


@pytest.mark.parametrize("name", ["auxiliary", "acquiring"])
def test_vehicles_with_equal_seeds_share_one_filter_without_mixing(name):
    pf, messages = new_filter(name), case(name)[2]
    ours = theirs = pf.snapshot()
    for (method, sensor, given), result in zip(messages, history(name)[2], strict=True):
        pf.restore(theirs)
        if method in ("update", "input"):
            take(pf, method, sensor, given | {"y": given["y"] + 0.3} if "y" in given else given)
        pf.prepare()
        theirs = pf.snapshot()
        pf.restore(ours)
        assert take(pf, method, sensor, given) == result
        ours = pf.snapshot()


def test_a_cloud_is_copied_once_and_snapshots_form_no_chain():
    pf = ParticleFilter(walk(), Fixed(100), seed=1)
    pf.update("s", y=0, t=0)
    first = pf.snapshot().belief.cloud
    for t in 1, 2, 3:
        pf.update("s", y=0, t=t)
        cloud = pf.snapshot().belief.cloud
        assert cloud.origin.rows is first.rows
        assert cloud.origin.origin is None
        first = cloud
        if t > 1:
            pf.restore(pf.snapshot())
    pf.predict(4)
    cloud = pf.snapshot().belief.cloud
    assert (cloud.rows is first.rows, cloud.origin) == (True, None)


def test_a_large_cloud_from_threads_is_summed_the_same_when_loaded():
    pf = ParticleFilter(walk(), Fixed(40_001), seed=1, threads=2)
    estimate = pf.update("s", y=2, t=0)
    cloud = pf.load(pf.state()).belief.cloud
    assert (cloud.ess, cloud.summary()[0, 0]) == (estimate.ess, estimate.mean[0])


def places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def damage(state, rng):
    holder, key = rng.choice(list(places(state["filter"])))
    old = holder[key]
    options = [None, -1, 0, 7, 2**31, 2**63 - 1, 2**64 - 1, np.nan, 1e300, "far", b"", [], {}, True]
    if isinstance(old, bytes) and old:
        at, bad = rng.randrange(0, len(old), 8), rng.choice([np.nan, np.inf, -np.inf, 1e300, 9.0])
        options = [old[:-8], *[old[:at] + np.float64(bad).tobytes() + old[at + 8 :]] * 4]
    elif isinstance(old, list) and old:
        options = [old[1:], old + old[-1:], old[::-1], [], None]
    elif isinstance(old, dict) and "shape" in old:
        fewer = {**old, "shape": [0, *old["shape"][1:]], "data": b""}
        options = [
            fewer,
            {**old, "shape": [1, *old["shape"]]},
            {**old, "shape": old["shape"][::-1]},
        ]
    holder[key] = rng.choice(options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["auxiliary", "varied", "uncertain", "acquiring", "lost"])
def test_a_damaged_state_is_refused_or_is_one_that_the_filter_can_take(name):
    (first, snapshots, _), pf, rng, refused = history(name), new_filter(name), random.Random(1), 0
    for _ in range(TRIALS):
        index = rng.randrange(len(snapshots))
        damage(state := first.state(snapshots[index]), rng)
        try:
            pf.restore(pf.load(state))
        except ValueError:
            refused += 1
            continue
        try:
            for message in case(name)[2][index:][:2]:
                take(pf, *message)
        except (rtpf.Refused, rtpf.ModelError):  # a number may be fit and still absurd
            pass
    assert refused > TRIALS / 2


@pytest.mark.parametrize(
    ("model", "settings", "complaint"),
    [
        (walk, {}, "other states"),
        (lambda: rtpf.Model((m := cart()).state, m.motion, {}, inputs=m.inputs), {}, "sensors"),
        (lambda: cart(bias=0.1), {}, "other parameters"),
        (cart, {"lag": 1}, "other lag"),
        (cart, {"n_max": 100}, "above n_max"),
    ],
)
def test_a_state_of_another_filter_is_refused_with_the_difference(model, settings, complaint):
    pf, snapshots, _ = history("prior")
    with pytest.raises(ValueError, match=complaint):
        ParticleFilter(model(), **settings).load(pf.state(snapshots[1]))


def test_what_is_no_state_is_refused():
    pf = history("prior")[0]
    endless = pf.state()
    for _ in range(2000):
        belief = endless["filter"]["belief"]
        belief["cloud"] = copy.copy(belief["cloud"]) | {"origin": belief["cloud"]}
    for state in None, [], {}, pf.state() | {"version": 2}, endless:
        with pytest.raises(ValueError, match="state"):
            pf.load(state)


def test_a_checkpoint_with_any_byte_changed_or_cut_off_is_refused(tmp_path):
    path, content = tmp_path / "state", {"bytes": b"\0\xff", "list": [1, 2.5, None, {"a": "b"}]}
    CHECKPOINT.write(path, content)
    whole = path.read_bytes()
    assert CHECKPOINT.read(path) == content
    assert list(tmp_path.iterdir()) == [path]
    for at, byte in enumerate(whole):
        for spoilt in whole[:at], whole[:at] + bytes([byte ^ 0x55]) + whole[at + 1 :]:
            path.write_bytes(spoilt)
            with pytest.raises(UsageError, match=r"damaged|is not an|format version"):
                CHECKPOINT.read(path)
