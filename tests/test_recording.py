"""Recordings, the recorder, and the readers of logs under generated input."""

import gzip
import json
import math
import random
import resource
import struct
import subprocess
import time
from pathlib import Path

import msgpack
import pytest
import zmq
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.data_stream import RecordBuilder
from mcap.reader import make_reader
from mcap.records import Chunk
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter

from harness import PATIENCE, Link
from rtpf import Refused
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import read_log
from rtpf_nodes.recording import Writer, layout, read

SAMPLE = [
    ("meas/radar", {"t": 0.1, "seq": 0, "range": 1414.2, "bearing": -0.0}),
    ("uav7/estimate", {"t": 0.1, "state": {"x": 1e16, "y": 5e-324}, "source_seq": None}),
    ("meas/radar", {"t": 0.2, "seq": 1, "range": math.nan, "bearing": -math.inf}),
    ("journal/filter", {"t": 0.2, "seq": 2**64 - 1, "cloud": b"\x00\xff"}),
    ("status/filter", {"t": 0.2, "state": "ready"}),
    ("command/filter", {"t": 1, "action": "off", "sensor": "rad\u00e4r\n"}),
]


def packed(messages):
    return [(topic, msgpack.packb(fields)) for *_, topic, fields in messages]


def record(path, messages, resume=False):
    with Writer(path, resume) as writer:
        for message in messages:
            writer.write(*message)
    return path


def rewrite(path, data):
    path.unlink()  # truncating makes some file systems wait for the disk
    path.write_bytes(data)


def test_the_stored_recording_opens_whole(caplog):
    path = Path(__file__).parent / "stored" / "recording-1.mcap"
    assert packed(read(path)) == packed(SAMPLE)
    assert [line[0] for line in read_log(path)] == [1, 3, 6]
    assert not caplog.text


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text()
values = st.recursive(
    scalars | st.binary(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.tuples(st.text(max_size=9), st.dictionaries(st.text(), scalars | values))))
def test_every_message_comes_back_exactly(tmp_path_factory, messages):
    path = record(tmp_path_factory.mktemp("exact") / "a.mcap", messages)
    assert packed(read(path)) == packed(messages)


def test_floats_come_back_bit_for_bit(tmp_path):
    bits = struct.unpack("<20000d", random.Random(1).randbytes(160_000))
    messages = [("truth", {"x": list(bits[at : at + 10])}) for at in range(0, 20_000, 10)]
    assert packed(read(record(tmp_path / "a.mcap", messages))) == packed(messages)


def test_viewers_get_json_with_a_schema(tmp_path):
    with record(tmp_path / "a.mcap", SAMPLE).open("rb") as file:
        schema, channel, message = next(make_reader(file, validate_crcs=True).iter_messages())
    assert (channel.message_encoding, schema.encoding) == ("json", "jsonschema")
    assert json.loads(schema.data)["properties"]["range"] == {"type": "number"}
    assert (json.loads(message.data), message.publish_time) == (SAMPLE[0][1], 10**8)


def test_a_cut_at_any_byte_keeps_every_whole_message(tmp_path):
    whole = (path := record(tmp_path / "a.mcap", SAMPLE)).read_bytes()
    bodies = [each.data for each in StreamReader(str(path)).records if hasattr(each, "sequence")]
    ends = [whole.index(body) + len(body) for body in bodies]
    for size in range(len(whole)):
        rewrite(path, whole[:size])
        assert packed(read(path)) == packed(SAMPLE[: sum(end <= size for end in ends)])


def test_damage_is_named_or_harmless(tmp_path):
    whole = (path := record(tmp_path / "a.mcap", SAMPLE)).read_bytes()
    rng, named = random.Random(2), []
    for at in range(len(whole)):
        rewrite(path, whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        try:
            assert packed(read(path)) == packed(SAMPLE)
        except UsageError as error:
            named.append(str(error))
    assert any("message 3 fails its checksum" in text for text in named)


def test_an_idle_writer_flushes(tmp_path):
    with Writer(path := tmp_path / "a.mcap") as writer:
        writer.write(*SAMPLE[0])
        give_up = time.monotonic() + 60
        while not list(read(path)):
            assert time.monotonic() < give_up


def foreign(path, about=None, **options):
    with path.open("wb") as file:
        writer = McapWriter(file, **options)
        writer.start()
        if about:
            writer.add_metadata("rtpf", about)
        writer.add_message(writer.register_channel("/imu", "cdr", 0), 0, b"abc", 0)
        writer.finish()
    return path


def test_other_files_are_named(tmp_path):
    with pytest.raises(UsageError, match="not one that rtpf recorded"):
        list(read(foreign(tmp_path / "ros.mcap")))
    with pytest.raises(UsageError, match=r"format '2'.* newer rtpf"):
        list(read(foreign(tmp_path / "new.mcap", {"format": "2"})))
    (tmp_path / "text.mcap").write_text('{"topic": "truth", "t": 0}')
    with pytest.raises(UsageError, match="not an MCAP file"):
        list(read(tmp_path / "text.mcap"))
    with pytest.raises(UsageError, match="cannot read"):
        list(read(tmp_path / "none.mcap"))


def compressed(path, compression):
    copy = path.with_name(f"{compression.name}.mcap")
    with path.open("rb") as source, copy.open("wb") as file:
        reader, writer = make_reader(source), McapWriter(file, compression=compression)
        writer.start()
        writer.add_metadata("rtpf", {"format": "1"})
        for _, channel, each in reader.iter_messages(log_time_order=False):
            number = writer.register_channel(channel.topic, channel.message_encoding, 0)
            writer.add_message(number, each.log_time, each.data, each.publish_time, each.sequence)
        writer.finish()
    return copy


@pytest.mark.parametrize("compression", list(CompressionType))
def test_a_compressed_copy_is_read(tmp_path, compression):
    copy = compressed(record(tmp_path / "a.mcap", SAMPLE), compression)
    assert packed(read(copy)) == packed(SAMPLE)


@pytest.mark.parametrize("claimed", [100, 1 << 27, 1 << 60])
def test_a_bomb_is_refused(tmp_path, claimed):
    start = (path := record(tmp_path / "a.mcap", [])).read_bytes()
    builder = RecordBuilder()
    Chunk("zstd", zstandard.compress(bytes(1 << 27), 1), 0, 0, 0, claimed).write(builder)
    path.write_bytes(start[: start.index(b"\x0f\x04\0\0\0")] + builder.end())
    with pytest.raises(UsageError, match="claims"):
        list(read(path))


def test_a_recording_goes_on_in_parts_and_is_never_overwritten(tmp_path, caplog):
    path = record(tmp_path / "a.mcap", SAMPLE[:2])
    with pytest.raises(UsageError, match="exists"):
        Writer(path)
    record(path, SAMPLE[2:4], resume=True)
    record(path, SAMPLE[4:], resume=True)
    assert packed(read(path)) == packed(SAMPLE)
    path.unlink()
    assert packed(read(record(path, SAMPLE[:1]))) == packed(SAMPLE[:1])
    assert "a.3.mcap is not a part of a.mcap" in caplog.text


def test_channels_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MOST_CHANNELS", 2)
    with pytest.raises(Refused, match="2 channels"):
        record(tmp_path / "a.mcap", SAMPLE)
    assert packed(read(tmp_path / "a.mcap")) == packed(SAMPLE[:2])


def test_what_cannot_be_read_back_is_not_written(tmp_path):
    deep = msgpack.unpackb(b"\x91" * 300 + b"\x01")
    with Writer(path := tmp_path / "a.mcap") as writer:
        for topic, value in (("a", 2**64), ("a", "\ud800"), ("a", bytes(5 << 20)), ("a" * 300, 0)):
            with pytest.raises(Refused):
                writer.write(topic, {"x": value})
        writer.write("a", {"x": deep})
    assert list(read(path)) == [(1, "a", {"x": deep})]


SPLICES = [b"\n", b'"', b"[" * 5000, b"9" * 5000, b"\\ud800", b"\xff" * 8, b"\0", b"1e999", b","]


def mutations(whole, count):
    rng = random.Random(3)
    for _ in range(count):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            splice = rng.choice([*SPLICES, rng.randbytes(3), whole[rng.randrange(len(whole)) :]])
            data[at : at + rng.choice([0, 1, len(splice), 50])] = splice
        yield bytes(data)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.mcap", "ZSTD.mcap", "LZ4.mcap"])
def test_no_log_crashes_its_reader(tmp_path, name):
    text = "".join(json.dumps({"topic": t} | f, default=repr) + "\n" for t, f in SAMPLE).encode()
    (tmp_path / "a.jsonl").write_bytes(text)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text, mtime=0))
    record(tmp_path / "a.mcap", SAMPLE)
    for compression in CompressionType:
        compressed(tmp_path / "a.mcap", compression)
    path, refused = tmp_path / name, []
    for data in mutations(path.read_bytes(), 400):
        rewrite(path, data)
        try:
            assert all(type(topic) is str and type(f) is dict for _, topic, f in read_log(path))
        except UsageError as error:
            refused.append(str(error))
    assert refused
    assert all(name in text for text in refused)


def start_recorder(bench, *options, **popen):
    """A recorder, and a link to it that also gives the name in its journal mark."""
    out = bench.socket(zmq.XPUB)
    out.sndhwm = 0
    out.bind(bench.endpoints[0])
    arguments = [bench.endpoints[0], "-o", "a.mcap", "--publish", bench.endpoints[1], *options]
    process = bench.start("record", *arguments, stderr=subprocess.PIPE, **popen)
    marks = list(iter(out.recv, b"\x01~node/recorder"))
    return Link(out, bench.listen(bench.endpoints[1]), process), marks


def next_journal_mark(link):
    return next(m for m in iter(link.out.recv, None) if m.startswith(b"\x01~journal/"))


def test_n5_the_recorder_counts_renews_its_mark_and_closes_whole(bench, caplog):
    link, marks = start_recorder(bench, "--follow=player")
    sent = [("journal/filter", {"t": 0, "seq": seq, "state": b"\xff"}) for seq in (0, 3)]
    link.out.send_multipart([b"meas/a", b"\xc1"])
    for topic, fields in sent:
        link.send(topic, **fields)
    assert (second := next_journal_mark(link)) not in marks
    later = [("status/filter", {"t": 0, "started": started}) for started in (1, 2)]
    later += [("meas/a", {"t": k / 8, "seq": k}) for k in range(3000)]
    later += [("status/player", {"t": 1, "state": "finished"})]
    for topic, fields in later:
        link.send(topic, **fields)
    notices = []
    while len(notices) < 2:
        notices += [m for m in [link.out.recv()] if m.startswith((b"\x01~done", b"\x01~journal"))]
    assert b"\x01~done/recorder" in notices
    assert second not in notices
    status = link.next("status/recorder", lambda fields: fields["state"] == "finished")
    assert status["counters"] == {"recorded": 3005, "lost": 2}
    assert status["refused"] == {"not_msgpack": 1}
    link.process.terminate()
    assert link.process.wait(PATIENCE) == 0
    assert packed(read(bench.folder / "a.mcap")) == packed(sent + later)
    assert not caplog.text


def test_a_full_disk_stops_the_recorder_and_keeps_what_was_written(bench):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    link, _ = start_recorder(bench, "--topic=meas", preexec_fn=limit)
    for k in range(5000):
        link.send("meas/a", t=k)
        link.send("measles", t=k)
    assert link.process.wait(PATIENCE) == 2
    assert "cannot write a.mcap: File too large" in link.process.stderr.read()
    stamps = [fields["t"] for _, _, fields in read(bench.folder / "a.mcap")]
    assert len(stamps) > 400
    assert stamps == list(range(len(stamps)))


def test_a_recorder_does_not_start_the_player_before_the_filter(bench):
    played = [*SAMPLE[:1], ("meas/radar", {"t": 0.2, "seq": 7, "range": 1.0}), SAMPLE[5]]
    record(bench.folder / "in.mcap", played + SAMPLE[3:5])
    source, sink = bench.endpoints[:2]
    recorder = bench.start("record", source, sink, "-o", "a.mcap")
    player = bench.start(
        "play", "in.mcap", "--publish", source, "--speed=0", stderr=subprocess.PIPE
    )
    assert "waits for a filter" in player.stderr.readline()
    link = Link(None, bench.listen(source))
    link.back.subscribe("~node/filter")
    assert [link.next(topic)["seq"] for topic, _ in played] == [0, 7, 0]
    link.back.close()
    assert player.wait(PATIENCE) == 0
    recorder.terminate()
    assert recorder.wait(PATIENCE) == 0
    assert [line[1] for line in read_log(bench.folder / "a.mcap")] == [t for t, _ in played]
