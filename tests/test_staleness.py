"""Whatever changes in a model, and whatever is in the cache, the right kernel runs."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from rtpf import Fixed, Gaussian, Grid, Model, Motion, ParticleFilter, Sensor, State
from rtpf.vector import machine
from rtpf.vector.elementwise import Elementwise

GAIN = 1.0


def test_changes_between_steps_take_effect(monkeypatch):
    own = SimpleNamespace(gain=1.0, power=2, curve=np.sin, grid=Grid(np.eye(2), (0, 0), (1, 1)))
    enclosed, array, table = 1.0, np.ones(2), np.array([0.0, 1.0])

    def formula(a):
        looked_up = own.grid(a, a) + np.interp(a, [0, 1], table)
        return GAIN * enclosed * own.gain * own.curve(array @ [a, a**own.power]) + looked_up

    model = Model(
        {"a": State(Gaussian(0.25, 0)), "out": State(Gaussian(0, 1))},
        Motion(lambda x, e, step: {"a": x.a, "out": formula(x.a)}, {}),
        {"s": Sensor(lambda x, step: {"y": x.a}, {"y": Gaussian(0, 1)})},
    )
    pf, seen = ParticleFilter(model, Fixed(64), seed=1, regularise=False), set()
    pf.predict(0)

    def check():
        (exact,) = formula(np.array([0.25]))
        assert exact not in seen
        seen.add(exact)
        assert pf.update("s", y=0.0, t=len(seen)).state["out"] == pytest.approx(exact, 1e-12)

    check()
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    check()
    enclosed = 3.0
    check()
    for each, index in ((array, 1), (table, 1), (own.grid.values, (0, 1))):
        each[index] = 5.0
        check()
    grids = Grid(np.eye(3), (0, 0), (1, 2)), Grid(np.eye(3), (0, -1), (1, 2))
    for name, values in {"gain": [7], "power": [3, 0.3], "curve": [np.cos], "grid": grids}.items():
        for value in values:
            setattr(own, name, value)
            check()
    assert pf.unfused == []
    for name in ("origin", "spacing"):
        with pytest.raises(AttributeError):
            setattr(own.grid, name, (2, 2))


SCRIPT = """
import numpy as np
from rtpf import Fixed, Gaussian, Grid, Model, Motion, ParticleFilter, Sensor, State
ramp = Grid([[0, 0], [1, 1]], (0, 0), ({spacing}, 1))
model = Model(
    {{"a": State(Gaussian({start}, 0))}},
    Motion(lambda x, e, step: {{"a": {formula} + ramp(x.a, 0)}}, {{}}),
    {{"s": Sensor(lambda x, step: {{"y": x.a}}, {{"y": Gaussian(0, 1)}})}},
)
pf = ParticleFilter(model, Fixed(64))
pf.predict(0)
print(pf.predict(1).state["a"])
"""


def test_an_edited_file_in_a_new_process(tmp_path):
    def run(**parts):
        (tmp_path / "model.py").write_text(SCRIPT.format(**parts))
        return float(subprocess.check_output([sys.executable, tmp_path / "model.py"]))

    assert run(start=1, formula="2 * np.sin(x.a)", spacing=2) == pytest.approx(2 * np.sin(1) + 0.5)
    assert run(start=3, formula="5 * np.cos(x.a)", spacing=4) == pytest.approx(5 * np.cos(3) + 0.75)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """`translations()` runs two kernels as a new process would, and counts those it compiled."""
    folder, translate, engines = tmp_path / "cache", machine._translate, []
    monkeypatch.setenv("RTPF_CACHE_DIR", str(folder))

    def translations():
        engines.append(new_engine())
        done = []
        monkeypatch.setattr(machine, "_engine", lambda: engines[-1])
        monkeypatch.setattr(machine, "_translate", lambda x: done.append(x) or translate(x))
        assert Elementwise(lambda x: x + 2.0, 1)([3.0]) == 5
        assert Elementwise(lambda x: x * 2.0, 1)([3.0]) == 6
        return len(done)

    new_engine = machine._engine.__wrapped__
    assert translations() == 2
    return SimpleNamespace(folder=folder, files=list(folder.iterdir()), translations=translations)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file, other: file.write_bytes(b""),
        lambda file, other: file.write_bytes(file.read_bytes()[:-9]),
        lambda file, other: file.write_bytes(file.read_bytes().replace(b"ELF", b"ELG")),
        lambda file, other: shutil.copy(other, file),
        lambda file, other: file.chmod(0o666),
    ],
    ids=["empty", "cut", "altered", "another's content", "writable by all"],
)
def test_a_damaged_file_is_replaced(cache, damage):
    assert cache.translations() == 0
    damage(*cache.files)
    assert [cache.translations(), cache.translations()] == [1, 0]


def test_another_users_files_are_not_run(cache, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.translations() == 2


def test_another_processors_files_are_not_run(cache, monkeypatch):
    monkeypatch.setattr(machine, "_TARGET", (machine._TARGET[0], "generic", ""))
    assert cache.translations() == 2


def test_a_folder_that_cannot_be_written(cache, monkeypatch):
    cache.files[0].unlink()
    cache.files[0].mkdir()
    assert [cache.translations(), cache.translations()] == [1, 1]
    assert sorted(cache.folder.iterdir()) == sorted(cache.files)
    monkeypatch.setenv("RTPF_CACHE_DIR", str(cache.files[1] / "under a file"))
    assert cache.translations() == 2
