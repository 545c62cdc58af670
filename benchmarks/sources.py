"""Each reader's speed over real time, and its memory on a short and a long stream.

    python benchmarks/sources.py [NAME...]

A stream is made by repeating a public recording from RTPF_DATA. Speed is the stream's duration
over the processor time that reading and mapping it take. Memory is the peak that Python traces.
"""

import gzip
import importlib
import struct
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyulog

from environments import recorded
from rtpf_launch.finding import find
from rtpf_launch.rig import load_rig
from rtpf_nodes.sources.entries import Entry
from rtpf_nodes.sources.formats import build, read_records
from rtpf_nodes.sources.jsbsim_flight import fly
from rtpf_nodes.sources.jsbsim_plan import Flight
from rtpf_nodes.sources.mapping import Mapper
from rtpf_nodes.sources.records import Record
from rtpf_nodes.tally import Tally

SHORT, LONG = 1, 4  # repeats


class Stream(NamedTuple):
    """`records(mapper)` reads `seconds` of it, for the entries of `map`."""

    seconds: float
    records: Callable[[Mapper], Iterable[Record]]
    map: list[dict[str, Any]]


def from_file(path: Path) -> Callable[[Mapper], Iterable[Record]]:
    return lambda mapper: read_records(path, mapper.tally, mapper.wanted)


def csv(folder: Path, repeats: int) -> Stream:
    """Nine channels at 100 Hz."""
    whole = gzip.decompress(recorded("imu/sensor_data.csv.gz").read_bytes())
    header, _, rows = whole.partition(b"\n")
    (path := folder / "imu.csv").write_bytes(header + b"\n" + rows * repeats)
    entries = [
        {"topic": f"meas/{name}", "fields": {axis: f"{name} {axis}" for axis in "xyz"}}
        for name in ("gyroscope", "accelerometer", "magnetometer")
    ]
    return Stream(135.3 * repeats, from_file(path), entries)


def ulog(folder: Path, repeats: int) -> Stream:
    """Of 70 topics, the inertial sensors at 200 Hz, the magnetometer and GNSS are mapped."""
    log, seconds, repeats = pyulog.ULog(str(recorded("px4/sample_log_small.ulg"))), 6.5, 5 * repeats
    for topic in log.data_list:
        count = len(topic.data["timestamp"])
        topic.data = {name: np.tile(values, repeats) for name, values in topic.data.items()}
        topic.data["timestamp"] += np.arange(repeats, dtype=np.uint64).repeat(count) * 6_500_000
    log.write_ulog(str(path := folder / "px4.ulg"))
    triads = {"gyro_rad": "sensor_combined", "accelerometer_m_s2": "sensor_combined"}
    entries: list[dict[str, Any]] = [
        {"topic": f"meas/{name}", "record": record}
        | {"fields": {axis: f"{name}[{i}]" for i, axis in enumerate("xyz")}}
        for name, record in (triads | {"magnetometer_ga": "vehicle_magnetometer"}).items()
    ]
    fix = {"latitude": "lat", "longitude": "lon", "height": "alt"}
    entries.append({"topic": "meas/gnss", "record": "vehicle_gps_position", "fields": fix})
    return Stream(seconds * repeats, from_file(path), entries)


def datagrams(name: str, repeats: int, pack: Callable[..., bytes], **options: Any) -> Stream:
    """A time and twelve channels at 100 Hz. Making the datagrams is not timed."""
    rows = np.random.default_rng(1).normal(0, 100, (100, 12))
    second = [pack(step / 100, *row) for step, row in enumerate(rows)]

    def records(mapper: Mapper) -> Iterable[Record]:
        decoder = build(name, options, tally=mapper.tally, serial=False)
        return (record for _ in range(30 * repeats) for d in second for record in decoder.feed(d))

    entries = [
        {"topic": f"meas/s{n}", "t": "t", "fields": {f"v{i}": f"v[{3 * n + i}]" for i in range(3)}}
        for n in range(4)
    ]
    return Stream(30 * repeats, records, entries)


def text(folder: Path, repeats: int) -> Stream:
    fields = ["t", *(f"v[{i}]" for i in range(12))]
    return datagrams("text", repeats, lambda *row: ",".join(map(str, row)).encode(), fields=fields)


def packed(folder: Path, repeats: int) -> Stream:
    fields, pack = ["double t", "float v[12]"], struct.Struct("<d12f").pack
    return datagrams("struct", repeats, pack, fields=fields, byte_order="little")


def jsbsim(folder: Path, repeats: int) -> Stream:
    """The c172p in turns, with three sensors of three axes at 50 Hz."""
    flight = Flight.model_validate({"plan": [{"duration": 30, "bank": b} for b in (25, -25)]})
    entries = [
        {"topic": f"meas/{name}", "fields": {axis: f"{name}_{axis}" for axis in "xyz"}}
        for name in ("gyro", "accel", "mag")
    ]
    return Stream(60 * repeats, lambda mapper: islice(fly(flight), 3000 * repeats), entries)


def _monitored() -> list[dict[str, Any]]:
    tables = [each.model_dump() for each in load_rig("mavlink").map]
    return [t | {"function": t["function"] and find(t["function"], Path(), "")} for t in tables]


def tlog(folder: Path, repeats: int) -> Stream:
    """Radio telemetry of 75 frames a second, through the `mavlink` rig's map."""
    whole = recorded("ardupilot/flight.tlog").read_bytes()[:-11]  # its last frame is cut
    (path := folder / "flight.tlog").write_bytes(whole * (1 + repeats // LONG))
    return Stream(1377 * (1 + repeats // LONG), from_file(path), _monitored())


def dataflash(folder: Path, repeats: int) -> Stream:
    """Generated: two inertial sensors and the attitude at 400 Hz, through the same map."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    log, seconds = importlib.import_module("autopilot").DataFlash(), 10 * repeats
    log.define("ATT", "QccC", "TimeUS,Roll,Pitch,Yaw")
    log.define("IMU", "QBffffff", "TimeUS,I,GyrX,GyrY,GyrZ,AccX,AccY,AccZ")
    for stamp in range(2500, seconds * 10**6, 2500):
        log.write("ATT", stamp, 1, 2, 3)
        for instance in range(2):
            log.write("IMU", stamp, instance, 0, 0, 0, 0, 0, -9.8)
    (path := folder / "flight.bin").write_bytes(log.data)
    return Stream(seconds, from_file(path), _monitored())


STREAMS: dict[str, Callable[[Path, int], Stream]] = {
    "csv": csv,
    "ulog": ulog,
    "jsbsim": jsbsim,
    "text": text,
    "struct": packed,
    "tlog": tlog,
    "dataflash": dataflash,
}


def consume(stream: Stream) -> int:
    mapper = Mapper([Entry(table) for table in stream.map], Tally("benchmark"))
    return sum(1 for _ in mapper.read(stream.records(mapper), "the stream"))


def main() -> None:
    print("reader      stream (s)  messages  times real time  peak (MB)")
    for name in sys.argv[1:] or STREAMS:
        for repeats in (SHORT, LONG):
            with tempfile.TemporaryDirectory() as folder:
                stream = STREAMS[name](Path(folder), repeats)
                began = time.process_time()
                count = consume(stream)
                speed = stream.seconds / (time.process_time() - began)
                tracemalloc.start()
                consume(stream)
                peak = tracemalloc.get_traced_memory()[1] / 1e6
                tracemalloc.stop()
            print(f"{name:10}  {stream.seconds:10.0f}  {count:8}  {speed:15.0f}  {peak:9.1f}")


if __name__ == "__main__":
    main()
