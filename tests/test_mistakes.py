"""What a new user is told."""

import math

import pytest

from rtpf import Gaussian, Model, ModelError, Motion, Sensor, State
from rtpf_launch.assembly import build_model
from rtpf_launch.commands.rigs import init
from rtpf_launch.rig import load_rig
from rtpf_nodes.errors import UsageError


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x, step: {"z": x.a if x.a > 0 else 0}, "np.where for `if`"),
        (lambda x, step: {"z": max(x.a, 0)}, "np.maximum"),
        (lambda x, step: {"z": math.exp(x.a)}, "not those of `math`"),
        (lambda x, step: {"z": x["a"]}, "names are attributes"),
        (lambda x: {"z": x.a}, r"a sensor \(x, step\)"),
    ],
)
def test_code_for_one_particle_gets_advice(function, advice):
    motion = Motion(lambda x, noise, step: {"a": x.a})
    sensor = Sensor(function, {"z": Gaussian(0, 1)})
    with pytest.raises(ModelError, match=advice):
        Model({"a": State(Gaussian(0, 1))}, motion, {"s": sensor})


def test_a_rig_or_model_that_is_nearly_named_is_found_or_suggested(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init(tmp_path / "mine")
    assert load_rig("mine").path == tmp_path / "mine/rig.toml"
    with pytest.raises(UsageError, match=r"did you mean mine/rig\.toml"):
        load_rig("rig.toml")
    with pytest.raises(UsageError, match=r"model\.py is not a rig"):
        load_rig("mine/model.py")
    with pytest.raises(UsageError, match=r"did you mean model\.py:model"):
        build_model(load_rig("mine", ["model=model.py:rocket"]))
    with pytest.raises(UsageError, match="a table such as"):
        load_rig("mine", ["filter.rule=kld"])
