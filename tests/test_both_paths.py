"""Generated models give the same estimates fused and in NumPy, and for any number of threads."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtpf import (
    EffectiveSize,
    Fixed,
    Gamma,
    Gaussian,
    Mixture,
    Model,
    Motion,
    ParticleFilter,
    Sensor,
    State,
    StudentT,
    Uniform,
)
from rtpf.models import radar

NOISES = [
    Gaussian(0.1, 0.8),
    StudentT(0, 0.5, 4),
    Gamma(6, 0.6, -4),
    Uniform(-6, 6),
    Mixture([(0.8, Gaussian(0, 0.5)), (0.1, StudentT(1, 2, 3)), (0.1, Uniform(-9, 9))]),
]
OPERATIONS = [
    lambda a, b: a + 0.5 * b,
    lambda a, b: a * np.cos(b),
    lambda a, b: np.tanh(a) - b,
    lambda a, b: a / (1 + b**2),
    lambda a, b: np.hypot(a, b + 3),
    lambda a, b: np.arctan2(a, 2 + np.sin(b)),
    lambda a, b: np.where(a > 0.123, b, np.exp(-abs(a))),
    lambda a, b: np.clip(a, -1.1, 1.2) * np.log1p(b * b),
    lambda a, b: np.maximum(a, b - 0.3) + (1 + a * a) ** 0.3,
]
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b"]),
    lambda inner: st.tuples(st.sampled_from(range(len(OPERATIONS))), inner, inner),
    max_leaves=4,
)


def value(expression, x):
    if isinstance(expression, str):
        return getattr(x, expression)
    return OPERATIONS[expression[0]](*(value(each, x) for each in expression[1:]))


def build(draw, gaussian, linear_sensor, varied):
    """States a and b enter as drawn, and v linearly: with a gain that is `varied` or not."""
    f, g, h = (draw(EXPRESSIONS) for _ in range(3))
    noise = st.just(NOISES[0]) if gaussian else st.sampled_from(NOISES)
    rho, angle = draw(st.sampled_from([0, 0.6, -0.9])), draw(st.booleans())

    def motion(x, e, step):
        gain = np.cos(x.b) if varied else 0.5
        return {
            "a": value(f, x) + gain * x.v * step.dt + e.p,
            "b": 0.5 * value(g, x) + e.q,
            "v": 0.9 * x.v + np.sin(x.a) + e.r * step.dt**0.5,
        }

    def sense(x, step):
        return {"y": x.a - x.b if linear_sensor else value(h, x), "z": x.b, "w": x.v + 0.3 * x.a}

    def other(x, step):
        return {"y": x.a if linear_sensor else value(f, x)}

    return Model(
        {
            "a": State(Gaussian(0.2, 1)),
            "b": State(draw(noise), angle=angle),
            "v": State(Gaussian(1, 1)),
        },
        Motion(
            motion,
            {"p": Gaussian(0, 0.4), "q": draw(noise), "r": Gaussian(0, 0.3)},
            correlation={("p", "r"): rho},
        ),
        {
            "s": Sensor(
                sense,
                dict.fromkeys("yzw", Gaussian(0, 1.5)),
                angles=["z"] * angle,
                correlation={("y", "w"): rho},
            ),
            "other": Sensor(other, {"y": draw(noise)}),
        },
        correlation={("a", "v"): rho},
    )


@pytest.mark.parametrize("marginal", [None, "shared", "varied"])
@pytest.mark.parametrize("proposal", ["prior", "auxiliary", "linearised", "optimal", "adapted"])
@settings(max_examples=3)
@given(data=st.data())
def test_both_paths_give_the_same_step(proposal, marginal, data):
    exact = proposal in ("optimal", "adapted")
    model = build(data.draw, exact, exact, marginal == "varied")
    options = {"proposal": proposal, "marginalise": ["v"] * bool(marginal), "gate": None}
    options |= {"quasi": data.draw(st.booleans()), "seed": data.draw(st.integers(0, 999))}
    fused, plain = (ParticleFilter(model, Fixed(203), fuse=f, **options) for f in (True, False))
    channels = data.draw(st.sets(st.sampled_from("yzw"), min_size=1))
    messages = [("s", {"y": 0.5, "z": 3.0, "w": 1.0}, 0.0)]
    messages += [("s", dict.fromkeys(channels, 0.4) | {"y_std": 2.0}, 0.7)]
    messages += [("other", {"y": 0.3}, data.draw(st.sampled_from([0.7, 1.0])))]
    for sensor, fields, t in messages:
        plain.restore(fused.snapshot())
        own, real = (pf.update(sensor, fields, t=t) for pf in (fused, plain))
        np.testing.assert_allclose(own.mean, real.mean, rtol=1e-9, atol=1e-10)
        np.testing.assert_allclose(own.cov, real.cov, rtol=1e-9, atol=1e-10)
        assert (own.ess, own.log_likelihood) == pytest.approx((real.ess, real.log_likelihood), 1e-9)
    assert fused.unfused == []


@pytest.mark.parametrize(
    "options",
    [
        {"rule": Fixed(70_001)},
        {"rule": Fixed(40_000), "quasi": False, "lag": 1},
        {"rule": Fixed(40_000), "fuse": False},
        {"rule": Fixed(40_000), "marginalise": radar.model.names[2:]},
        {"rule": EffectiveSize(20_000), "proposal": "auxiliary"},
    ],
)
def test_results_do_not_depend_on_threads(options):
    def run(threads):
        pf = ParticleFilter(radar.model, seed=3, threads=threads, **options)
        for t in (0.0, 1.0, 1.0, 2.5):
            pf.predict(t)
            estimate = pf.update("radar", range=1414.0 + 4 * t, bearing=0.785 - 0.007 * t, t=t)
            assert estimate.rejected is None
        summary = [estimate.n, estimate.ess, estimate.log_likelihood, estimate.mc_error]
        return [*summary, estimate.mean, estimate.cov, pf.cloud.state, pf.cloud.weights]

    alone = run(1)
    np.testing.assert_equal(run(2), alone)
    np.testing.assert_equal(run(3), alone)
