"""CSV and ULog files as records, and the commands that read them through a map."""

import csv
import gzip
import json
import math
import struct
import tracemalloc

import numpy as np
import pytest
import pyulog
import zmq
from hypothesis import given
from hypothesis import strategies as st

from harness import Link
from rtpf.instruments import Magnetometer, Pitot
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources import ulog_pieces
from rtpf_nodes.sources.formats import read_records
from rtpf_nodes.sources.readings import read_columns
from rtpf_nodes.tables import blocks
from rtpf_nodes.tally import Tally


def read(path, content=None, wanted=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    tally = Tally("test")
    return list(read_records(path, tally, wanted)), tally


def ulog(topics, samples):
    """Topics have a timestamp, and fields that are floats unless they are relative timestamps."""

    def framed(kind, body):
        return struct.pack("<Hc", len(body), kind) + body

    parts, forms = [b"ULog\x01\x12\x35\x01" + bytes(8)], {}
    for name, fields in topics.items():
        parts.append(framed(b"F", f"{name}:uint64_t timestamp;{fields};".encode()))
        sizes = [(each, int(each[6]) if "[" in each else 1) for each in fields.split(";")]
        forms[name] = "<HQ" + "".join(f"{size}{each[0]}" for each, size in sizes)
    parts += [framed(b"A", struct.pack("<BH", 0, n) + t.encode()) for n, t in enumerate(topics)]
    for name, *values in samples:
        parts.append(framed(b"D", struct.pack(forms[name], list(topics).index(name), *values)))
    return b"".join(parts)


def counting(count):
    return ulog({"a": "float x"}, (("a", 1000 * n, n) for n in range(1, count + 1)))


def test_a_spreadsheets_log_with_gaps_and_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_LINES", 8)
    lines = ["Flight 7", "Time;Height;Speed;Mode", "ms;ft;kt;"]
    lines += [f"{100 * n};{n},5;{'' if n % 5 else n};auto" for n in range(20)]
    lines[12], lines[15] = "900;1;2;3;4;5", "1200;oops;;auto"
    records, tally = read(tmp_path / "a.csv", "\ufeff" + "\r\n".join([*lines, "Total;3;4;"]))
    assert [r.t for r in records] == pytest.approx([n / 10 for n in range(20) if n != 9])
    assert records[-1].fields == {"Time": 1900, "Height": 19.5, "Speed": None, "Mode": "auto"}
    assert records[11].fields["Height"] == "oops"
    assert records[0].units == {"Time": "ms", "Height": "ft", "Speed": "kt"}
    assert (tally.refused, tally.counts) == ({"bad_row": 1}, {"footer_lines": 1})
    assert "line 13" in tally.last_error


@pytest.mark.parametrize(
    ("title", "cells", "times"),
    [
        ("TIME (MS)", ["", "1500", "2000"], [math.nan, 1.5, 2]),
        ("time_us", ["1000000", "oops", "3000000"], [1, math.nan, 3]),
        ("timestamp", ["1500000000000", "1500000000500"], [1.5e9, 1.5e9 + 0.5]),
        ("Date Time", ["1970-01-01 00:01:00", "1970-01-01 00:01:00.25"], [60, 60.25]),
        ("timestamp", ["1500", "2000"], [None, None]),
        ("time", ["01/02/2024 10:00", "01/02/2024 10:01"], [None, None]),
    ],
)
def test_a_rows_time_is_taken_only_where_it_is_plain(tmp_path, title, cells, times):
    records, _ = read(tmp_path / "a.csv", f"{title},x,y\n" + "".join(f"{c},1,2\n" for c in cells))
    assert [each.t for each in records] == pytest.approx(times, nan_ok=True)


CELLS = st.none() | st.floats(-1e9, 1e9)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=40), st.sampled_from(",;\t"))
def test_rows_come_back_as_written_however_sparse(tmp_path_factory, rows, separator):
    rows = [(i + 0.5, *row) for i, row in enumerate(rows)]
    with (path := tmp_path_factory.getbasetemp() / "sparse.csv").open("w") as file:
        csv.writer(file, delimiter=separator).writerows([("time", "one", "two", "three"), *rows])
    found = [(r.t, *(r.fields[name] for name in ("one", "two", "three"))) for r in read(path)[0]]
    assert found == rows


def test_a_cut_archive_gives_what_it_has_and_a_foreign_file_an_error(tmp_path):
    whole = gzip.compress("".join(f"{n},{n * n}\n" for n in range(9000)).encode())
    records, tally = read(tmp_path / "a.csv.gz", whole[: len(whole) // 2])
    assert len(records) > 3000
    assert all(r.fields["2"] == r.fields["1"] ** 2 for r in records)
    assert tally.refused == {"truncated": 1}
    with pytest.raises(UsageError, match="not UTF-8 text"):
        read(tmp_path / "a.csv", counting(5))
    with pytest.raises(UsageError, match="not a ULog file"):
        read(tmp_path / "a.ulg", "time,x\n" * 9)


def test_a_real_ulog_in_pieces_is_what_pyulog_reads_whole(data):
    records, tally = read(path := data / "px4" / "sample_log_small.ulg")
    assert not tally.refused
    for topic in pyulog.ULog(str(path)).data_list:
        name = topic.name + f"[{topic.multi_id}]" * bool(topic.multi_id)
        own, stamped = [r.fields for r in records if r.name == name], topic.data["timestamp"] > 0
        for field in (each for each in topic.data if "_padding" not in each):
            np.testing.assert_array_equal([r[field] for r in own], topic.data[field][stamped])
    assert (np.diff([r.t for r in records]) >= 0).all()
    assert {r.name for r in read(path, wanted={"airspeed"})[0]} == {"airspeed"}


@given(st.integers(100, 3000), st.binary(max_size=40), st.integers(0, 40))
def test_damage_to_a_ulog_costs_only_what_is_near_it(tmp_path_factory, at, junk, lost):
    whole, path = counting(200), tmp_path_factory.getbasetemp() / "damaged.ulg"
    records, tally = read(path, whole[:at] + junk + whole[at + lost :])
    assert sum(r.fields["timestamp"] == 1000 * r.fields["x"] for r in records) >= 195
    assert len(records) == 200 or tally.refused or not (lost - len(junk)) % 17
    records, tally = read(path, whole[:at])
    complete, rest = divmod(at - len(counting(0)), 17)
    assert [r.fields["x"] for r in records] == list(range(1, complete + 1))
    assert tally.refused["truncated"] == bool(rest)


def test_a_damaged_definition_costs_only_its_topic(tmp_path):
    samples = [(name, n, n) for n in range(1, 50) for name in ("first", "second")]
    whole = ulog({"first": "float x", "second": "float x"}, samples)
    records, tally = read(tmp_path / "a.ulg", whole.replace(b"first:uint", b"?"))
    assert [(r.name, r.fields["x"]) for r in records] == [("second", n) for n in range(1, 50)]
    assert tally.refused["corrupt"]


@pytest.mark.parametrize("suffix", ["csv", "ulg"])
def test_memory_does_not_grow_with_a_files_length(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(blocks, "_LINES", 200)
    monkeypatch.setattr(ulog_pieces, "_PIECE", 2000)
    monkeypatch.setattr(ulog_pieces, "_AHEAD", 1000)
    peaks, path = [], tmp_path / f"a.{suffix}"
    for count in (1000, 1000, 10_000):  # the first fills caches
        text = "t,x\n" + "".join(f"{n},{n}\n" for n in range(count))
        path.write_bytes(counting(count) if suffix == "ulg" else text.encode())
        tracemalloc.start()
        assert sum(1 for _ in read_records(path, Tally("test"))) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


def test_an_old_logs_magnetometer_is_found_and_calibrated(bench):
    directions = np.random.default_rng(1).normal(size=(300, 3))
    field = 0.5 * directions / np.linalg.norm(directions, axis=1)[:, None] + [0.1, -0.2, 0.05]
    topics = {"sensor_combined": "int32_t magnetometer_timestamp_relative;float[3] magnetometer_ga"}
    samples = [
        ("sensor_combined", 10_000 * (n + 1) + late, -late, *each)
        for n, each in enumerate(field)
        for late in (0, 4000)
    ]
    (bench.folder / "old.ulg").write_bytes(ulog(topics, samples))
    result = bench.summary("calibrate", "old.ulg", "--sensor", "magnetometer")
    assert result["rows"] == 300
    found = [result["value"][name] for name in ("offset_x", "offset_y", "offset_z", "field")]
    assert found == pytest.approx([0.1, -0.2, 0.05, 0.5], abs=1e-3)


def test_a_reference_in_another_record_is_interpolated(tmp_path):
    samples = [("air", 100_000 * n, n) for n in range(1, 100)]
    samples += [("gps", 1_000_000 * n, 10 * n) for n in (1, 2, 3, 8)]
    (path := tmp_path / "a.ulg").write_bytes(ulog({"air": "float v", "gps": "float v"}, samples))
    chosen = {"reference": "gps.v [cm/s]", "reading": "-air.v"}
    columns, _ = read_columns(path, Pitot(), chosen, Tally("test"))
    known = np.isfinite(columns["reference"])
    assert -columns["reading"][known] == pytest.approx([*range(10, 31), 80])
    assert columns["reference"][known] == pytest.approx(-columns["reading"][known] / 100)
    with pytest.raises(UsageError, match="air has no 'w'; it has timestamp, v"):
        read_columns(path, Pitot(), {"reading": "air.w"}, Tally("test"))
    with pytest.raises(UsageError, match=r"give --column x=RECORD\.field"):
        read_columns(path, Magnetometer(), {}, Tally("test"))


def test_a_real_track_is_inspected_and_played_with_its_starting_map(bench, data):
    points = json.loads(gzip.decompress((data / "track" / "toulouse.json.gz").read_bytes()))
    with (bench.folder / "track.csv").open("w") as file:
        (writer := csv.DictWriter(file, list(points[0]))).writeheader()
        writer.writerows(points)
    found = bench.summary("inspect", "track.csv")
    row = found["records"]["row"]
    assert (row["count"], row["first"]) == (len(points), points[0]["timestamp"] / 1000)
    assert row["fields"]["callsign"] == {"unit": None, "sample": "CALIBRA"}

    bench.write("rig.toml", '[calibrator.sensors.row]\nkind = "affine"\n' + found["map"])
    link = Link(None, bench.listen(bench.endpoints[0]))
    link.back.setsockopt(zmq.SUBSCRIBE, b"meas")
    bench.start("play", "track.csv", "--rig=rig.toml", "--speed=0", "--publish", bench.endpoints[0])
    assert link.next("origin")["latitude"] == math.radians(points[0]["latitude"])
    second = link.next("meas/row", lambda fields: fields["seq"] == 1)
    assert (second["north"], second["east"]) == pytest.approx((279.8, -211.4), abs=0.2)
    status = link.next("status/player", lambda fields: fields["state"] == "finished")
    assert status["counters"]["records"] == status["counters"]["sent"] == len(points)


def test_a_csv_gives_the_estimates_of_the_same_messages_in_a_log(bench):
    readings = [(n / 2, 1414.0 + 2 * n, 45 - n / 4) for n in range(20)]
    messages = [{"t": t, "range": r, "bearing": b * (math.pi / 180)} for t, r, b in readings]
    bench.write_log("a.jsonl", [("meas/radar", each) for each in messages])
    bench.write(
        "a.csv", "Time,Range,Bearing (deg)\n" + "".join(f"{t},{r},{b}\n" for t, r, b in readings)
    )
    fields = 'fields = { range = "range", bearing = "bearing" }'
    bench.write("rig.toml", f'model = "radar"\nseed = 1\n[[map]]\ntopic = "meas/radar"\n{fields}')
    expected = bench.summary("run", "rig.toml", "a.jsonl")["state"]
    for command in (["run", "rig.toml"], ["launch", "rig.toml", "--speed=0", "--log"]):
        summary = bench.summary(*command, "a.csv")
        assert summary["state"] == pytest.approx(expected)
        assert next(iter(summary["nodes"].values()))["counters"]["mapped"] == 20


@pytest.mark.parametrize(("last", "kept"), [("3,10", 3), ("3,1000,5", 4), ("3,1000\n", 4)])
def test_a_last_row_that_is_cut_short_is_counted_and_left_out(tmp_path, last, kept):
    records, tally = read(tmp_path / "a.csv", f"t,alt,x\n0,1000,5\n1,1000,5\n2,1000,5\n{last}")
    assert [each.fields["alt"] for each in records] == [1000] * kept
    assert tally.refused["truncated"] == 4 - kept
