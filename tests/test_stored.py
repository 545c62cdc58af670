"""What users have stored must open in every later release. Never write these samples again."""

import shutil
from pathlib import Path

import pytest

from rtpf_launch import assembly
from rtpf_launch.rig import load_rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.filter.checkpoint import Checkpoint
from rtpf_nodes.filter.steps import Pace, complete
from rtpf_nodes.offline import Collector

STORED = Path(__file__).parent / "stored"
RIG = str(STORED / "rig-1.toml")


def resumed(path, rig):
    results = assembly.build_results(model := assembly.build_model(rig), None)
    filtering = assembly.build_filtering(rig, model, None, Collector(results))
    Checkpoint(path, filtering)
    return filtering, results


def test_the_stored_rig_opens_and_a_later_format_is_named():
    assert load_rig(RIG).output[0].fields == ["x", "y"]
    with pytest.raises(UsageError, match="format"):
        load_rig(RIG, ["format=2"])


def test_the_stored_checkpoint_resumes(tmp_path):
    """Its vehicle began at (3, 4), and has driven 4 m along x."""
    shutil.copy(STORED / "checkpoint-1", path := tmp_path / "state")
    filtering, results = resumed(path, load_rig(RIG))
    step = {"t": 5, "distance": 1.0, "turn": 0.0, "seq": 5}
    complete(filtering.take("uav1/input/odometry", step, 0.0, Pace(None)))
    assert [results.latest["state"][name] for name in "xy"] == pytest.approx([8, 4], abs=1)
    assert results.latest["resets"] == 1


def test_a_checkpoint_that_is_cut_or_of_another_model_is_named_and_kept(tmp_path):
    whole = (STORED / "checkpoint-1").read_bytes()
    for name, content, rig, words in (
        ("cut", whole[:-9], RIG, "damaged"),
        ("foreign", b"t,x\n", RIG, "not an rtpf checkpoint|damaged"),
        ("other", whole, "radar", "other states"),
    ):
        (path := tmp_path / name).write_bytes(content)
        with pytest.raises(UsageError, match=words):
            resumed(path, load_rig(rig))
        assert path.read_bytes() == content


def test_the_stored_recording_with_a_journal_runs(bench):
    """Only the computer that made it is sure to replay it; any other estimates it anew."""
    done = bench.run("run", RIG, STORED / "journal-1.mcap")
    assert done.returncode == 0
    assert "11 inputs, 5 fused" in done.stdout
    assert "not replayed" not in done.stderr or "comes out otherwise" in done.stderr
