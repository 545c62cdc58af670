"""What a new user is told."""

import asyncio
import itertools
import math

import pytest

from harness import PATIENCE, eventually
from rtpf import Gaussian, Model, ModelError, Motion, Refused, Sensor, State
from rtpf_launch import outside
from rtpf_launch.assembly import build_model
from rtpf_launch.commands.rigs import init
from rtpf_launch.rig import load_rig
from rtpf_nodes import wire
from rtpf_nodes.errors import UsageError
from rtpf_nodes.transport import Publisher, Subscriber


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


def test_json_is_named():
    with pytest.raises(Refused, match="is JSON, not msgpack"):
        wire.decode([b"meas/baro", b'{"t": 0}'])


@pytest.mark.parametrize(("factor", "units"), [(1, []), (50, []), (1000, ["milliseconds"])])
async def test_a_silent_source_and_stamps_in_the_wrong_unit_are_pointed_out(
    factor, units, bench, monkeypatch
):
    monkeypatch.setattr(outside, "_SILENCE", 0)
    endpoint, said, clock = bench.endpoints[0], [], itertools.count(0, 0.25).__next__
    publisher, subscriber = Publisher(bench.context, endpoint), Subscriber(bench.context)
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
        group.create_task(outside.advise(subscriber, [endpoint], said.append, bool, clock))
        await publisher.until(lambda: publisher.wanted("meas/baro"))
        await eventually(lambda: said)
        for step in range(5):
            publisher.send("meas/baro", {"t": 0.25 * step * factor})
            publisher.send("meas/other", {"t": 7.0})
    publisher.close()
    subscriber.close()
    assert f"waiting for readings from {endpoint}" in said[0]
    assert [line.split()[-1] for line in said[1:]] == units
