"""MAVLink and DataFlash as records, and the rig that monitors a vehicle."""

import asyncio
import json
import math
import os
import random
import socket
import subprocess
from collections import deque

import msgpack
import pytest

from autopilot import DataFlash, Sender, displaced, frames_of, tlog
from harness import PATIENCE
from rtpf_launch import assembly, mapped
from rtpf_launch.rig import load_rig
from rtpf_nodes.disagreements import Disagreements
from rtpf_nodes.errors import UsageError
from rtpf_nodes.offline import Collector, Offline
from rtpf_nodes.sources.formats import read_records
from rtpf_nodes.sources.links import open_link
from rtpf_nodes.sources.mavlink import Decoder
from rtpf_nodes.tally import Tally

METRE = 1e7 / 111_000  # degE7 of latitude


def decoded(datagrams, **options):
    decoder = Decoder(tally := Tally("test"), **options)
    return [record for each in datagrams for record in decoder.feed(each)], tally


def from_file(path, content):
    path.write_bytes(content)
    return list(read_records(path, tally := Tally("test"))), tally


def attitudes(sender, times):
    return [sender.frame("ATTITUDE", time_boot_ms=round(1000 * t), yaw=t) for t in times]


@pytest.mark.parametrize("kind", [{"version": 1}, {}, {"key": bytes(range(32))}])
def test_frames_may_be_cut_anywhere_and_damage_costs_only_itself(kind, tmp_path):
    frames = attitudes(Sender(**kind), range(1, 31))
    frames[5] = frames[5][:1] + b"\xf0" + frames[5][2:]  # a length that spans the next frames
    frames[20] = frames[20][:12] + b"\x55" + frames[20][13:]
    del frames[24]
    stream, times = b"".join(frames), [t for t in range(1, 31) if t not in (6, 21, 25)]
    cuts = [[stream[i : i + size] for i in range(0, len(stream), size)] for size in (1, 7, 5000)]
    for records, tally in [*map(decoded, cuts), from_file(tmp_path / "a.tlog", tlog(frames))]:
        assert [(each.t, each.fields["yaw"]) for each in records] == [(t, t) for t in times]
        assert (tally.refused, tally.counts["lost_frames"]) == ({"corrupt_frame": 2}, 3)
        assert records[0].units["yaw"] == "rad"


def test_a_short_datagram_is_counted_and_delays_nothing():
    first, second, third = attitudes(Sender(), [1, 2, 3])
    records, tally = decoded([first, b"", b"hello", second[:1] + b"\xff" + second[2:9], third])
    assert [each.t for each in records] == [1, 3]
    assert (tally.refused, tally.counts["stray_bytes"]) == ({"cut_frame": 1}, 5)


def test_senders_never_mix(tmp_path):
    station, gimbal, first, second = Sender(255, 190), Sender(1, 154), Sender(1), Sender(2)
    frames = [station.frame("HEARTBEAT", type=6, autopilot=8), *attitudes(station, [7])]
    for t in (1, 2):
        frames += attitudes(first, [t]) + attitudes(gimbal, [50 + t]) + attitudes(second, [90 + t])
    records, tally = decoded(frames)
    assert [(each.name, each.t) for each in records[3:]] == [
        ("ATTITUDE", 2),
        ("ATTITUDE@1:154", 2),
        ("ATTITUDE@2", 92),
    ]
    assert +tally.counts == {"other_senders": 4, "other_vehicles": 2}
    assert [each.t for each in decoded(frames, system=2)[0] if each.name == "ATTITUDE"] == [91, 92]
    (path := tmp_path / "a.tlog").write_bytes(tlog(frames))
    assert [e.t for e in read_records(path, tally, system=2) if e.name == "ATTITUDE"] == [91, 92]
    with pytest.raises(UsageError, match="system id"):
        decoded([], system="2")


def test_every_kind_of_stamp_is_put_on_the_boot_clock():
    script = [
        ("HEARTBEAT", {"autopilot": 3}, 5000),
        ("SYSTEM_TIME", {"time_boot_ms": 5_000_000, "time_unix_usec": 1_700_000_000 * 10**6}, 5000),
        ("GPS_RAW_INT", {"time_usec": 1_700_000_000_500_000}, 5000.5),
        ("RAW_IMU", {"time_usec": 5001 * 10**6 - 2**32}, 5001),
        ("GPS2_RAW", {"time_usec": 30 * 10**6}, 5001),  # of a fix long ago
        ("VFR_HUD", {}, 5001),
        ("ATTITUDE", {"time_boot_ms": 5_002_000}, 5002),
        ("GPS_RAW_INT", {"time_usec": 5_001_800_000}, 5002),
        *(("ATTITUDE", {"time_boot_ms": 1000 * t}, t) for t in (5020, 5021, 5022, 1, 2, 3)),
    ]
    sender = Sender()
    records, tally = decoded(sender.frame(name, **fields) for name, fields, _ in script)
    assert [each.t for each in records] == pytest.approx([t for _, _, t in script], abs=1e-5)
    assert +tally.counts == {"gaps": 1, "clock_resets": 1}


def test_a_serial_line_is_read_and_never_written():
    async def main():
        link, got = open_link(f"serial://{os.ttyname(slave)}?baud=57600", tally), asyncio.Queue()
        task = asyncio.create_task(link.pour(got.put_nowait))
        for start in range(0, len(stream), 11):
            os.write(master, stream[start : start + 11])
            records.extend(decoder.feed(await asyncio.wait_for(got.get(), PATIENCE)))
        while len(records) < 20:
            records.extend(decoder.feed(await asyncio.wait_for(got.get(), PATIENCE)))
        os.set_blocking(master, False)
        with pytest.raises(BlockingIOError):
            os.read(master, 1)
        task.cancel()
        await asyncio.wait([task])
        link.close()

    (master, slave), decoder, records = os.openpty(), Decoder(tally := Tally("test")), []
    stream = b"".join(attitudes(Sender(), range(1, 21)))[3:] + attitudes(Sender(), [21])[0]
    asyncio.run(main())
    os.close(master)
    os.close(slave)
    assert [each.t for each in records] == list(range(2, 22))


@pytest.mark.parametrize("name", ["a.tlog", "a.bin"])
@pytest.mark.parametrize("content", [b"", b"t,x\n1,2\n", random.Random(1).randbytes(200_000)])
def test_a_foreign_file_is_named(name, content, tmp_path, caplog):
    with pytest.raises(UsageError, match=f"{name} is not a"):
        from_file(tmp_path / name, content)
    assert not caplog.records


def circling(old, jump=0.0):
    """A DataFlash log of a level turn at 20 m/s. From 20 s on, the fixes are `jump` m north."""
    log, (stamp, kind, tick) = DataFlash(), ("TimeMS", "I", 1e3) if old else ("TimeUS", "Q", 1e6)
    instance, columns = ("", stamp) if old else ("B", f"{stamp},I")
    if old:
        labels = "Status,TimeMS,Week,NSats,HDop,Lat,Lng,RelAlt,Alt,Spd,GCrs,VZ,T"
        log.define("GPS", "BIHBcLLeeEefI", labels)
    else:
        labels = "TimeUS,I,Status,GMS,GWk,NSats,HDop,Lat,Lng,Alt,Spd,GCrs,VZ,Yaw,U"
        log.define("GPS", "QBBIHBcLLeffffB", labels)
    log.define("ATT", f"{kind}ccC", f"{stamp},Roll,Pitch,Yaw")
    log.define("IMU", f"{kind}{instance}ffffff", f"{columns},GyrX,GyrY,GyrZ,AccX,AccY,AccZ")
    log.define("MAG", f"{kind}{instance}hhh", f"{columns},MagX,MagY,MagZ")
    log.define("BARO", f"{kind}{instance}ff", f"{columns},Alt,Press")
    if not old:
        log.define("FMTU", "QBNN", "TimeUS,FmtType,UnitIds,MultIds")
        log.define("UNIT", "QbZ", "TimeUS,Id,Label")
        log.define("MULT", "Qbd", "TimeUS,Id,Mult")
        log.write("FMTU", 9000, log.kinds["MAG"][0], "s#GGG", "F-CCC")
        log.write("UNIT", 9000, ord("G"), "Gauss")
        log.write("MULT", 9000, ord("C"), 1e-3)
    for t in (10 + n / 5 for n in range(75)):
        time, yaw = round(t * tick), t / 10
        north = 200 * math.sin(yaw - 0.02) + jump * (t >= 20)
        place = north / 110_574, 8 - 200 * math.cos(yaw - 0.02) / 111_320
        head, course = (time,) if old else (time, 0), math.degrees(yaw - 0.02)
        log.write("ATT", time, 0, 0, math.degrees(yaw))
        if old:
            log.write("GPS", 3, 400_000_000 + time, 1800, 9, 1, *place, 0, 500, 20, course, 0, time)
        else:
            log.write("GPS", *head, 3, 400_000_000, 2300, 9, 1, *place, 500, 20, course, 0, 0, 1)
            log.write("GPS", time, 1, 3, 400_000_000, 2300, 9, 1, 45, 45, 0, 0, 0, 0, 0, 0)
        log.write("IMU", *head, 0, 0, 0.1, 0, 2, -9.81)
        log.write("MAG", *head, round(300 * math.cos(yaw)), round(-300 * math.sin(yaw)), 100)
        log.write("BARO", *head, 0, 95_461)
    return bytes(log.data)


@pytest.mark.parametrize("old", [True, False])
def test_dataflash_is_read_as_pymavlink_reads_it_and_damage_is_counted(old, tmp_path, capsys):
    from pymavlink.DFReader import DFReader_binary

    records, tally = from_file(path := tmp_path / "a.bin", whole := circling(old))
    assert not tally.refused
    assert capsys.readouterr().out == ""
    theirs = [each.to_dict() for each in iter(DFReader_binary(str(path)).recv_msg, None)]
    ours = [each.fields | {"mavpackettype": each.name.partition("[")[0]} for each in records]
    assert ours == [pytest.approx(each) for each in theirs[-len(ours) :]]
    assert [each.t for each in records[:5]] == [10] * 5
    assert old or records[-2].units["MagX"] == "0.001 Gauss"
    assert sum(each.name == "GPS" for each in records) == 75

    middle = whole.index(b"\xa3\x95\x01", 5000)
    rest, tally = from_file(path, whole[: middle + 9] + whole[middle + 15 : -3])
    assert (len(rest), tally.refused) == (len(records) - 2, {"corrupt_frame": 1, "cut_frame": 1})
    assert not from_file(path, whole + b"\xff" * 1000)[1].refused


@pytest.fixture(scope="module")
def monitor():
    """Gives the summary of a log, as `rtpf run mavlink` does."""
    model = assembly.build_model(rig := load_rig("mavlink"))

    def run(path, start=0.0, stop=math.inf):
        lines = mapped.read_any(rig, model, path, Tally("source"))
        collector = Collector(results := assembly.build_results(model, None))
        filtering = assembly.build_filtering(rig, model, None, collector)
        kept = (line[:3] for line in lines if start <= line[2]["t"] < stop)
        Offline(filtering, assembly.build_calibrating(rig, model), collector).run(kept, "log")
        return results.summary()

    return run


@pytest.mark.parametrize("old", [True, False])
def test_a_dataflash_log_needs_no_map(old, monitor, tmp_path):
    (path := tmp_path / "a.bin").write_bytes(circling(old))
    summary = monitor(path)
    assert (summary["estimates"], summary["rejected"], summary["health"]) == (375, {}, 0)
    truth = {"north_speed": 20 * math.cos(2.48), "down": -500, "field_north": 30, "field_down": 10}
    assert {name: summary["state"][name] for name in truth} == pytest.approx(truth, abs=0.5)
    path.write_bytes(circling(old, jump=50))
    (found,) = monitor(path)["disagreements"]
    assert (found["sensor"], found["start"], found["outcome"]) == ("gnss", 20, "followed")
    assert found["off"] == {"north": pytest.approx(50, abs=2)}


def test_px4_telemetry_without_gnss_shows_a_turned_compass(monitor, tmp_path):
    sender, frames = Sender(), []
    for step in range(50, 750):
        field = {"xmag": 0.3 if step < 500 else -0.3, "zmag": 0.4, "abs_pressure": 1000}
        frames += [
            sender.frame("ATTITUDE", time_boot_ms=20 * step),
            sender.frame("HIGHRES_IMU", time_usec=20_000 * step, zacc=-9.8, **field),
            sender.frame("SCALED_IMU", time_boot_ms=20 * step, zacc=-1000, ymag=900),
            sender.frame("GPS_RAW_INT", time_usec=20_000 * step, vel=65535, cog=65535),
        ]
    (path := tmp_path / "a.tlog").write_bytes(tlog(frames))
    (found,) = (summary := monitor(path))["disagreements"]
    assert (found["sensor"], found["start"]) == ("compass", pytest.approx(10, abs=0.2))
    assert found["off"] == {"x": pytest.approx(-60, abs=3)}
    assert summary["std"]["north"] > 1e5


def test_a_ulog_needs_no_map(monitor, data):
    summary = monitor(data / "px4/sample_log_small.ulg")
    assert summary["rejected"] == {}
    assert summary["state"]["down"] == pytest.approx(-63, abs=5)
    assert all(summary["std"][name] < 6 for name in ("north", "field_north", "baro_bias"))


@pytest.mark.parametrize(
    ("start", "north", "east", "sensors"),
    [
        (100, 50, 0, {"gnss": "GPS_RAW_INT"}),
        (320, 0, -50, {"autopilot": "GLOBAL_POSITION_INT"}),
        (455, -35, 35, {"gnss": "GPS_RAW_INT", "autopilot": "GLOBAL_POSITION_INT"}),
    ],
)
def test_a_jump_in_the_real_log_is_reported(start, north, east, sensors, monitor, data, tmp_path):
    first = 17_000 + round(76 * (start - 19))  # about where that time comes, after the reboot
    frames = list(frames_of(data / "ardupilot/flight.tlog"))[first - 3000 : first + 3000]
    shift = round(north * METRE), round(east * METRE / math.cos(math.radians(35.36)))
    struck = displaced(frames, sensors.values(), start, start + 5, *shift)
    (path := tmp_path / "a.tlog").write_bytes(tlog(struck))
    found = monitor(path, start - 8, start + 10)["disagreements"]
    assert {each["sensor"] for each in found} == set(sensors)
    assert start <= found[0]["start"] < start + 1
    if len(sensors) == 1:  # the other one vouches for the track, however long it lasts
        assert [(round(each["end"]), each["outcome"]) for each in found] == [(start + 5, "agrees")]


def test_the_real_log_runs_through_the_nodes_as_datagrams(bench, data):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = address = probe.getsockname()
    keys = {"listen": f"udp://{host}:{port}", "publish": bench.endpoints[0], "silence": 4}
    options = [f"--set=source.{key}={value}" for key, value in keys.items()]
    launch = bench.start("launch", "mavlink", *options, "--json", stdout=subprocess.PIPE)
    back, recent, heard = bench.listen(bench.endpoints[0]), deque(maxlen=4), 0.0
    while b"filter" not in back.recv_multipart()[1]:  # among the source's subscribers
        pass
    with socket.socket(type=socket.SOCK_DGRAM) as out:
        whole = frames_of(data / "ardupilot/flight.tlog")
        for frame in displaced(whole, ["GPS_RAW_INT"], 575, 585, round(50 * METRE), 0):
            out.sendto(frame, address)
            if frame[5] == 29:  # a pressure; waiting for these keeps the socket from overflowing
                recent.append(int.from_bytes(frame[6:10], "little") / 1e3)
                while len(recent) == recent.maxlen and min(abs(t - heard) for t in recent) > 0.1:
                    topic, body = back.recv_multipart()
                    heard = msgpack.unpackb(body)["t"] if topic == b"meas/barometer" else heard
    summary = json.loads(launch.communicate(timeout=PATIENCE)[0])
    source = summary["nodes"]["source"]
    assert source["refused"]["corrupt_frame"] == 1314
    assert (source["counters"]["clock_resets"], source["counters"]["gaps"]) == (1, 1)
    assert summary["t"] > 816
    assert all(map(math.isfinite, [*summary["state"].values(), *summary["std"].values()]))
    (found,) = summary["disagreements"]
    assert (found["sensor"], found["start"]) == ("gnss", pytest.approx(576, abs=1))


def test_the_real_log_has_the_same_times_in_a_file_and_on_a_link(data):
    path = data / "ardupilot/flight.tlog"
    sent = [each[::2] for each in decoded(frames_of(path))[0]]
    assert sent == [each[::2] for each in read_records(path, Tally("test"))]


def test_disagreements_need_a_run_and_are_bounded():
    def take(t, rejected):
        record = {"innovation": {"x": 9.0, "y": 1.0}, "std": {"x": 1.0, "y": 1.0}}
        estimate = {"t": t, "health": int(rejected), "resets": 0, "source": "meas/a"}
        estimate |= {"sensors": {"a": record}, "rejected": "gated" if rejected else None}
        found.take("uav", estimate, None)

    found = Disagreements()
    for t, mark in enumerate(".x..xx.x...."):
        take(t, mark == "x")
    assert list(found.news) == [
        "uav/a disagrees since t = 4.0 s (x by +9)",
        "uav/a disagreed from t = 4.0 to 7.0 s (x by +9)",
    ]
    for t in range(5000):
        take(t, t % 5 < 2)
    assert (found.count, len(found.kept), len(found.news)) == (1001, 200, 200)
