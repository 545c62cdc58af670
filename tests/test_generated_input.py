"""Seeded, generated input for the decoder and the rig loader."""

import os
import random
import tracemalloc
from collections import Counter

import msgpack
import pytest

from rtpf.errors import Refused
from rtpf_launch.rig import READY_MADE, Rig, _keys, load_rig
from rtpf_nodes import wire
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import as_line

LEAVES = [None, True, 0, -(2**63), 2**64 - 1, 0.5, float("inf"), "", "é\x1b", b"\xff"]
EXTENSIONS = [msgpack.ExtType(1, b"abc"), msgpack.Timestamp(2**63 - 1, 1)]
VALUES = ["1", "-1", "0", "1e999", "nan", "true", '"a"', '"\\u0000"', "[]", "[[1]]", "{}", "{a=1}"]
VALUES += ["1979-05-27", "07:32:00", "9" * 5000, "0x" + "f" * 5000, "[" * 3000, "{a=" * 3000, ""]
VALUES += ["[" * 200 + "]" * 200, "\0", "\udcff", "1\nmodel=2", "{" + "a." * 3000 + "a=1}"]


def value(rng, leaves, keys, depth=0):
    if depth and (depth > 3 or rng.random() < 0.5):
        return rng.choice(leaves)
    items = [value(rng, leaves, keys, depth + 1) for _ in range(rng.randrange(4))]
    return items if depth and rng.random() < 0.5 else {rng.choice(keys): each for each in items}


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
    return bytes(data)


def reason(body):
    try:
        wire.decode([b"a", body])
    except Refused as error:
        return error.reason
    return None


def test_the_decoder_gives_back_plain_maps_and_refuses_the_rest():
    rng, outcomes = random.Random(1), Counter()
    for _ in range(5000):
        plain = value(rng, LEAVES, ["t", "a", ""])
        assert wire.decode([b"a", msgpack.packb(plain)]) == ("a", plain)
        body = msgpack.packb(value(rng, LEAVES + EXTENSIONS, ["t", "a", "topic", b"k", 1]))
        frames = [damaged(rng, b"meas/a"), damaged(rng, body), b""][: rng.choice([1, 2, 2, 2, 3])]
        try:
            topic, fields = wire.decode(frames)
        except Refused as error:
            outcomes[error.reason] += 1
        else:
            outcomes["taken"] += 1
            assert all(type(key) is str for key in fields)
            assert as_line(topic, fields).isprintable()
            assert msgpack.packb(fields)
    assert set(outcomes) == {"taken", "frames", "topic", "not_msgpack", "not_a_map"}


@pytest.mark.parametrize("level", [b"\x91", b"\x81\xa1a"])
def test_nesting_is_refused_just_past_the_limit(level):
    depths = (wire.DEEPEST, wire.DEEPEST + 1, 100_000)
    bodies = [b"\x81\xa1a" + level * (depth - 1) + b"\x07" for depth in depths]
    assert list(map(reason, bodies)) == [None, "too_deep", "too_deep"]


def test_lists_that_claim_more_than_they_hold_get_no_memory():
    body = (b"\xdd\x00\x0f\x00\x00" * 1000).ljust(wire.LARGEST_MESSAGE, b"\0")
    tracemalloc.start()
    try:
        assert reason(body) == "not_msgpack"
        assert tracemalloc.get_traced_memory()[1] < 4 * len(body)
    finally:
        tracemalloc.stop()


def test_the_rig_loader_gives_a_rig_or_a_short_usage_error(tmp_path):
    rng, path, outcomes = random.Random(2), tmp_path / "rig.toml", Counter()
    keys = [*_keys(Rig), "", ".", "x", "options.a", "calibrator.sensors.a", "a." * 3000 + "a"]
    texts = [each.read_bytes() for each in sorted(READY_MADE.glob("*.toml"))]
    for _ in range(700):
        lines = [f"{rng.choice(keys)}={rng.choice(VALUES)}" for _ in range(rng.randrange(3))]
        cut, text = rng.randrange(3), rng.choice(texts)
        written = "\n".join([*lines[:cut], ""]).encode(errors="surrogateescape")
        path.write_bytes(written + (damaged(rng, text) if rng.random() < 0.3 else text))
        try:
            load_rig(str(path), lines[cut:]).load_access()
            outcomes["loaded"] += 1
        except UsageError as error:
            outcomes["refused"] += 1
            assert len(str(error)) < 2000  # noqa: PT017
    assert min(outcomes["loaded"], outcomes["refused"]) > 100


def test_what_cannot_be_a_rig_is_refused_without_reading_it_all(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "dotted").write_text("a." * 400_000 + "a = 1")
    (tmp_path / "wide").write_text("".join(f"key{n} = 1\n" for n in range(50_000)))
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 33)
    for name in (*tmp_path.iterdir(), tmp_path, os.devnull, "a\0b", "x" * 5000, ""):
        with pytest.raises(UsageError) as caught:
            load_rig(str(name))
        assert len(str(caught.value)) < 2000
