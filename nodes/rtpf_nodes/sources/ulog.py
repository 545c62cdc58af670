"""PX4's ULog files. Each topic is a kind of record; `sensor_mag[1]` is a second instance."""

import contextlib
import io
import re
from collections.abc import Collection, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from rtpf.errors import Refused
from rtpf_nodes.errors import extra
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.ulog_pieces import pieces
from rtpf_nodes.tally import Tally

_COMBINED = "sensor_combined"
_PARTS = {"vehicle_magnetometer": "magnetometer", "vehicle_air_data": "baro"}  # of it, until 2018
_NEVER = 0x7FFFFFFF  # a relative timestamp
_UNITS = {  # A file states none. These follow from PX4's names, as topic.field:type.
    r"\.timestamp(_sample)?:|_usec:": "us",
    r"\.(lat|lon):int32": "degE7",
    r"\.(ref_)?(lat|lon):double|_deg:": "deg",
    r"gps.*\.alt(_ellipsoid)?:int32": "mm",
    r"_ga\[|^sensor_mag\.[xyz]:": "gauss",
    r"\.gyro_rad\[|_rad_s[:\[]|^sensor_gyro\.[xyz]:": "rad/s",
    r"_m_s2[:\[]|^sensor_accel\.[xyz]:": "m/s2",
    r"_m_s:": "m/s",
    r"_rad:": "rad",
    r"_(m|meter):": "m",
    r"_pa:": "Pa",
    r"_cel[cs]ius:": "degC",
}


def read(path: Path, tally: Tally, wanted: Collection[str] | None = None) -> Iterator[Record]:
    """In order of time, as far as a topic lags the others by less than a piece of the file."""
    ulog = extra("pyulog", "ulog").ULog
    names = {name.partition("[")[0] for name in wanted or ()}
    names |= {_COMBINED} if names & _PARTS.keys() else set()
    held, taken = list[Record](), dict[str, int]()
    for piece in pieces(path, tally, lambda name: wanted is None or name in names):
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # where it tells of damage
                log = ulog(io.BytesIO(piece))
            damaged, topics = log.file_corruption, log.data_list
        except Exception:  # what damaged definitions make it raise is not documented
            damaged, topics = True, []
        if damaged:
            tally.refuse(Refused("corrupt", "some samples do not fit their formats"), path.name)
        count = len(held)
        for topic in topics:
            for record in _records(topic, tally):
                held.append(record)
                if record.name == _COMBINED:
                    held += _parts(record, taken)
        held.sort(key=attrgetter("t"))
        yield from held[:count]
        del held[:count]
    yield from held


def _records(topic: Any, tally: Tally) -> Iterator[Record]:
    name = f"{topic.name}[{topic.multi_id}]" if topic.multi_id else topic.name
    types = {f.field_name: f.type_str for f in topic.field_data if "_padding" not in f.field_name}
    units = {
        field: unit
        for pattern, unit in _UNITS.items()
        for field, kind in types.items()
        if re.search(pattern, f"{topic.name}.{field}:{kind}")
    }
    for row in zip(*(topic.data[field].tolist() for field in types), strict=True):
        fields = dict(zip(types, row, strict=True))
        if fields.get("timestamp"):
            yield Record(name, fields, fields["timestamp"] * 1e-6, units)
        else:
            tally.counts["unstamped"] += 1


def _parts(combined: Record, taken: dict[str, int]) -> Iterator[Record]:
    """An old log repeats its slow sensors with each gyroscope sample. They get today's topics."""
    for name, start in _PARTS.items():
        delay = combined.fields.get(key := f"{start}_timestamp_relative", _NEVER)
        if delay != _NEVER and (stamp := combined.fields["timestamp"] + delay) != taken.get(name):
            taken[name] = stamp
            own = {k: v for k, v in combined.fields.items() if k.startswith(start) and k != key}
            yield Record(name, {"timestamp": stamp} | own, stamp * 1e-6, combined.units)
