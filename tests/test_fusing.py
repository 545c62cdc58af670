"""Functions as users write them: which are fused, and that all give what NumPy gives."""

import math
import re
from collections import namedtuple

import numpy as np
import pytest
from scipy import special, stats

from rtpf import (
    Fixed,
    Gaussian,
    Grid,
    Input,
    Likelihood,
    Model,
    Motion,
    ParticleFilter,
    Sensor,
    State,
)

rng = np.random.default_rng(0)
F, TABLE, KNOTS = rng.normal(size=(3, 3)), rng.normal(size=9), np.linspace(-2, 2, 9)
LONG = np.sort(rng.normal(size=(2, 4096)))
GRID = Grid(rng.normal(size=(5, 7)), (-1, -2), (0.5, 0.7))
FUSED, UNFUSED, Three = {}, {}, namedtuple("Three", "a b c")


def fused(function):
    FUSED[function.__name__] = function
    return function


def unfused(cause, line=1):
    """The `line` is counted from the function's `def`; if None, it is the one in `push`."""

    def add(function):
        at = function.__code__.co_firstlineno + line if line else push.__code__.co_firstlineno
        UNFUSED[function.__name__] = function, cause, at + 1
        return function

    return add


def push(velocity, by):
    velocity += by


FUSED |= {
    "powers": lambda x, s: x.a**2 + x.b**-3 + x.c**0 + x.a**11 + abs(x.b) ** 1.7 + 2**x.c,
    "varying powers": lambda x, s: abs(x.a) ** x.b + abs(x.b) ** s.u.k + x.c ** np.int64(3),
    "select": lambda x, s: np.select([x.a > 1, x.b < 0], [x.c, 2], default=x.a),
    "clip": lambda x, s: np.clip(x.a, -1, x.b) + x.c.clip(max=s.u.k) + np.clip(0.5, x.a, None),
    "masks": lambda x, s: (x.a > 0) * x.b + 2 * ~(x.b > 0) - ((x.a < 1) & (x.c >= 0) | (x.b == 0)),
    "counts": lambda x, s: (
        sum([x.a > 0, x.b > 0]) + (x.c > 0).astype(int) - (x.a > 1).astype(float)
    ),
    "plain truth": lambda x, s: np.where((x.a > 0) & (s.t > 1.2) ^ np.bool_(s.u.k), x.b, True),
    "a mask alone": lambda x, s: np.where(x.a > 0, x.b > 0, False),
    "zeros like a mask": lambda x, s: np.full_like(x.a > 0, 2.5) * x.b,
    "remainders": lambda x, s: (
        (x.a + np.pi) % (2 * np.pi) + x.b // 0.3 + 5 % x.c + divmod(x.a, 2)[0]
    ),
    "plain Python": lambda x, s: x.a * math.exp(-s.t) if s.u.k > 0 else x.b * math.sin(s.p.gain),
    "a loop": lambda x, s: sum(x.a * i for i in range(int(3 * s.t))) + x.b,
    "scalars": lambda x, s: np.float64(2) * x.a + np.array(0.5) * x.b - x.c / np.float32(3),
    "matrix": lambda x, s: (F @ np.array(x))[1],
    "transposed": lambda x, s: (np.stack(x, axis=-1) @ F.T)[:, 2] + (np.vstack(x).T @ F)[..., 0],
    "dot": lambda x, s: np.dot(F[0], x) + np.dot(np.column_stack(x), F)[:, 1],
    "einsum": lambda x, s: np.einsum("in,ij,jn->n", np.array(x), F, np.array(x)),
    "cross": lambda x, s: np.cross(np.array(x), F @ np.array(x), axis=0)[0],
    "cross of rows": lambda x, s: np.cross(F[0], np.column_stack(x))[:, 1],
    "norm": lambda x, s: np.linalg.norm(np.array(x) - F[0][:, None], axis=0),
    "sums": lambda x, s: np.sum(np.array(x) ** 2, axis=0) + np.mean([x.a, x.b], axis=0),
    "broadcast": lambda x, s: np.hypot(x.a[:, None] - F[0], x.b[:, None] - F[1]).sum(axis=1),
    "rows": lambda x, s: np.exp(-((x.a - F[0][:, None]) ** 2)).sum(0) + x.b.reshape(-1, 1)[:, 0],
    "zeros": lambda x, s: np.zeros_like(x.a) + np.ones(len(x.a)) * x.b + np.zeros(x.a.shape),
    "interp": lambda x, s: np.interp(x.a, KNOTS, TABLE) + np.interp(x.b, [0, 1], [2, s.t], -1, 7),
    "a long table": lambda x, s: np.interp(x.a, *LONG),
    "polyval": lambda x, s: np.polyval(TABLE, x.a) + np.polyval([x.b, x.a], x.c),
    "grid": lambda x, s: GRID(x.a, x.b) + GRID(s.t, x.c) + GRID(0.1, 0.2) + GRID(*np.array(x)[:2]),
    "far off tables": lambda x, s: np.nan_to_num(
        GRID(np.log(x.a), x.b / 0.0) + np.interp(np.sqrt(x.c) * 1e300, KNOTS, TABLE), nan=3.0
    ),
    "special": lambda x, s: special.erf(x.a) + special.expit(x.b) + special.ndtr(x.c),
    "rounding": lambda x, s: np.round(x.a, 2) + x.b.round() + np.sinc(x.c) + np.sinc(0 * x.a),
    "negative zero": lambda x, s: np.arctan2(x.a * s.u.k, -1.0) + np.arctan2(0 * x.b + 0, -1),
    "a constant": lambda x, s: 2.5,
    "a constant array": lambda x, s: np.full(len(x.a), s.t),
}


@fused
def rotation(x, s):
    cos, sin, zero = np.cos(x.a), np.sin(x.a), np.zeros_like(x.a)
    turn = np.array([[cos, -sin, zero], [sin, cos, zero], [zero, zero, zero + 1]])
    return np.einsum("ijn,jn->in", turn, np.array(x))[0] + (turn.transpose(2, 0, 1) @ F[0])[:, 1]


@fused
def quaternion(x, s):
    q = np.stack([np.ones_like(x.a), *x])
    q /= np.linalg.norm(q, axis=0)
    w, i, j, k = q
    return np.arctan2(2 * (w * k + i * j), 1 - 2 * (j**2 + k**2))


@fused
def accumulating(x, s):
    total, speed = np.zeros(len(x.a)), x.b.copy()
    for gain in TABLE:
        total += speed * gain
        speed *= 0.9
        speed %= 1.5
    return total + x.b


@fused
def rows_changed_in_place(x, s):
    state = np.array(x)
    push(state[0], x.b * s.u.k)
    state[1] += x.c
    return state[0] * state[1]


@fused
def hundreds_of_operations(x, s):
    a, b = x.a, x.b
    for _ in range(100):
        a, b = a + 0.01 * b, b - 0.01 * np.sin(a) * (1 + s.u.k)
    return a


# The input is zero at first, when these give the same with and without their change in place.
@unfused("a change in place", None)
def helper_in_place(x, s):
    speed = 2 * x.a
    push(speed, s.u.k)
    return speed + 1


@unfused("a change in place", 2)
def second_name(x, s):
    old = new = 2 * x.a
    new -= s.u.k * x.b
    return old


@unfused("a change in place", None)
def in_place_only_later(x, s):
    speed, by = 2 * x.a, x.b * s.u.k
    if s.u.k:
        push(speed, by)
    return speed


@unfused("a change in place", 2)
def result_discarded(x, s):
    speed = 2 * x.a
    np.minimum(speed, 100 - 100 * s.u.k, out=speed)
    return speed


@unfused("np.clip", 2)
def clipped_in_place(x, s):
    speed = 2 * x.a
    np.clip(speed, -100, 100 - 100 * s.u.k, out=speed)
    return speed


@unfused("a change in place", None)
def through_a_view(x, s):
    speed = 2 * x.a
    push(np.asarray(speed), s.u.k)
    return speed


@unfused("a change in place", None)
def floats_in_place(x, s):
    force = np.zeros((2, len(x.a)))
    push(force[0], s.u.k * x.b)
    return x.a + force[0]


@unfused("np.add of masks")
def counting_masks(x, s):
    return np.sum([x.a > 50 - 50 * s.u.k, x.b > 0], axis=0)


@unfused("np.min of a list")
def least(x, s):
    return np.min([x.a, x.b], axis=0)


@unfused("array of floats", 2)
def filled_by_rows(x, s):
    state = np.zeros((3, len(x.a)))
    state[0] = x.b
    return (F @ state)[0]


@unfused("assignment", 2)
def masked_assignment(x, s):
    speed = x.a.copy()
    speed[speed < 0] = 0
    return speed


@unfused("astype")
def computed_index(x, s):
    return TABLE[np.clip(x.a + 4, 0, 8).astype(int)]


@unfused("astype")
def taken(x, s):
    return np.take(TABLE, (x.a * 9).astype(int), mode="clip")


@unfused("np.searchsorted")
def searched(x, s):
    return TABLE[np.searchsorted(KNOTS[1:], x.a)]


@unfused("gammaln")
def unknown_ufunc(x, s):
    return special.gammaln(1 + x.a**2)


@unfused("")
def scipy_stats(x, s):
    return stats.norm.cdf(x.a)


def compare(model, readings, **settings):
    """The causes, once both paths have given the same particles and weights after each reading."""
    pair = [
        ParticleFilter(model, Fixed(101), seed=1, gate=None, fuse=fuse, quasi=False, **settings)
        for fuse in (True, False)
    ]
    for t, fields in enumerate(readings):
        for pf in pair:
            with np.errstate(all="ignore"):
                pf.update("s", fields, t=float(t))
                if model.inputs:
                    pf.input("u", k=max(t - 0.25, 0.0) / 2, t=float(t))
        own, real = (pf.cloud for pf in pair)
        for name in model.names:
            np.testing.assert_allclose(own.state[name], real.state[name], rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(own.weights, real.weights, rtol=1e-8, atol=1e-300)
    assert pair[1].unfused == []
    return pair[0].unfused


def as_motion(function):
    def motion(x, noise, step):
        return {**x._asdict(), "out": function(Three._make(x[:3]), step)}

    model = Model(
        {name: State(Gaussian(0, 1.5)) for name in ("a", "b", "c", "out")},
        Motion(motion, {}, parameters={"gain": 0.7}),
        {"s": Sensor(lambda x, step: {"y": x.a}, {"y": Gaussian(0, 30)})},
        inputs={"u": Input("k")},
    )
    return compare(model, [{"y": 0.0}] * 4, regularise=False)


@pytest.mark.parametrize("name", FUSED)
def test_these_are_fused(name):
    assert as_motion(FUSED[name]) == []


@pytest.mark.parametrize("name", UNFUSED)
def test_these_run_in_numpy_and_say_why(name):
    function, cause, line = UNFUSED[name]
    (said,) = as_motion(function)
    assert re.search(f"'motion' runs in NumPy.*{cause}", said)
    assert f"test_fusing.py line {line}" in said


def test_nans_that_are_replaced_within_a_stack():
    def direction(x, s):
        velocity = np.array(x) * (x.a < 50 - 50 * s.u.k)
        return x.b + np.nan_to_num(velocity / np.linalg.norm(velocity, axis=0))[1]

    (said,) = as_motion(direction)
    assert "NaN" in said


def test_a_likelihood_with_context_and_missing_channels():
    def likelihood(x, reading, step):
        rate = np.exp(0.3 * x.a) * step.c.exposure
        total = special.xlogy(reading.clicks, rate) - rate - math.lgamma(reading.clicks + 1)
        return total if reading.sign is None else total + special.log_expit(reading.sign * x.a)

    model = Model(
        {"a": State(Gaussian(0, 1))},
        Motion(lambda x, e, step: {"a": x.a + e.w}, {"w": Gaussian(0, 0.1)}),
        {"s": Likelihood(likelihood, ["clicks", "sign"], context=["exposure"])},
    )
    readings = [{"clicks": 2, "exposure": 1.5, "sign": -1}, {"clicks": 0, "exposure": 0.5}]
    assert compare(model, readings) == []


def test_thirty_states_and_twelve_channels():
    names, channels = [f"x{i}" for i in range(30)], [f"y{i}" for i in range(12)]
    A, H = rng.normal(0, 0.15, (30, 30)), rng.normal(0, 0.2, (12, 30))
    model = Model(
        dict.fromkeys(names, State(Gaussian(0, 1))),
        Motion(
            lambda x, e, step: dict(zip(names, A @ np.tanh(x) + e, strict=True)),
            dict.fromkeys(names, Gaussian(0, 0.3)),
        ),
        {
            "s": Sensor(
                lambda x, step: dict(zip(channels, H @ x, strict=True)),
                dict.fromkeys(channels, Gaussian(0, 3)),
            )
        },
    )
    assert compare(model, [dict.fromkeys(channels[start:], 0.5) for start in (0, 0, 7)]) == []
