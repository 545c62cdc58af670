import numpy as np
import pytest

from linear import walk
from rtpf import Gaussian, Input, Likelihood, Model, ModelError, Motion, Sensor, State

NOISE = {"y": Gaussian(0, 1)}


def wrong_name(x, step):
    return {"y": x.height}


def changes_its_argument(x, step):
    values = x.x
    values += 1
    return {"y": values}


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (wrong_name, r"sensor 's'.*'wrong_name'.*test_model.py line \d+.*'height'.*\['x'\]"),
        (changes_its_argument, "read-only"),
        (lambda x, step: {"z": x.x}, r"must return \['y'\], but returns \['z'\]"),
        (lambda x, step: {"y": x.x, "z": x.x}, r"returns \['y', 'z'\]"),
        (lambda x, step: x.x, "must return a dict"),
        (lambda x, step: {"y": x.x[:, None]}, r"'y' with shape \(13, 1\)"),
        (lambda x, step: {"y": np.log(x.x)}, "nan for 'y'"),
        (lambda x, step: {"y": step.p.scale * x.x}, "'scale' among the declared parameters"),
        (lambda x, step: {"y": np.linalg.norm([x.x, x.x])}, "mix particles"),
        (lambda x, step: {"y": np.random.default_rng().normal(x.x)}, "random numbers"),
        (lambda x: {"y": x.x}, "argument"),
    ],
)
def test_a_wrong_sensor_function_is_reported_when_the_model_is_built(function, words):
    with pytest.raises(ModelError, match=words):
        Model(walk().state, walk().motion, {"s": Sensor(function, NOISE)})


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda m: Model(m.state, Motion(lambda x, e, step: {}), {}), r"motion.*\['x'\]"),
        (lambda m: Model(m.state, m.motion.function, {}), "Motion"),
        (lambda m: Model({"x": Gaussian(0, 1)}, m.motion, {}), "'x' must be State"),
        (lambda m: Model({"x": State(3.0)}, m.motion, {}), "'x' must be a distribution"),
        (lambda m: Model({"my x": m.state["x"]}, m.motion, {}), "'my x' must be a Python name"),
        (lambda m: Model(m.state, m.motion, {"": m.sensors["s"]}), "not empty"),
        (lambda m: Model(m.state, m.motion, {}, inputs=dict.fromkeys("ab", Input("u"))), "twice"),
        (lambda m: Model(m.state, m.motion, {}, correlation={("x", "v"): 0.5}), "correlation"),
        (lambda m: Sensor(wrong_name, NOISE, angles=["z"]), r"angles \['z'\]"),
        (lambda m: Sensor(wrong_name, {"y": Gaussian(0, 0)}), "'y' needs a positive spread"),
        (lambda m: Sensor(wrong_name, {"t": Gaussian(0, 1)}), "'t'"),
        (
            lambda m: Model(m.state, m.motion, {"s": Likelihood(lambda x, y, step: {}, ["y"])}),
            "must return real numbers",
        ),
    ],
)
def test_a_wrong_declaration_is_named(build, words):
    with pytest.raises(ModelError, match=words):
        build(walk())
