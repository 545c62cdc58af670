"""ArduPilot's DataFlash .bin logs, whose FMT messages lay out the others.

The table of field types is pymavlink's. Its reader is not used: it maps and indexes the whole
file, and prints what it finds wrong.
"""

import struct
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from rtpf.errors import Refused
from rtpf_nodes.errors import UsageError, extra
from rtpf_nodes.sources.mavlink_clock import BootClock
from rtpf_nodes.sources.records import Record
from rtpf_nodes.tally import Tally

_HEAD, _FMT = b"\xa3\x95", 0x80
_CHUNK, _LONGEST = 1 << 16, 257  # bytes; the second is of a message and the next one's head
_DEFINITIONS = ("FMT", "FMTU", "UNIT", "MULT")
_ERASED = b"\x00\xff"


class _Layout:
    """Of one kind of message. Raises ValueError if its parts do not fit one another."""

    def __init__(self, name: str, size: int, types: str, columns: str) -> None:
        known = extra("pymavlink.DFReader", "mavlink").FORMAT_TO_STRUCT
        self.name, self.size, self.columns = name, size, columns.split(",") if columns else []
        if not known.keys() >= set(types) or len(types) != len(self.columns):
            raise ValueError
        self._struct = struct.Struct("<" + "".join(known[each][0] for each in types))
        if self._struct.size != size - 3:
            raise ValueError
        typed = dict(zip(self.columns, types, strict=True))
        self._divisors = {k: round(1 / known[v][1]) for k, v in typed.items() if known[v][1]}
        self._texts = [k for k, v in typed.items() if v in "nNZ"]
        self._arrays = [k for k, v in typed.items() if v == "a"]
        self.units = {k: "deg" for k, v in typed.items() if v == "L"}
        self.instance = next((k for k in ("I", "Instance") if typed.get(k) == "B"), None)
        self.time: tuple[str, float] | None = None
        if "TimeUS" in typed:
            self.time = "TimeUS", 1e6
        elif name.startswith("GPS"):  # whose TimeMS is of the week
            self.time = ("T", 1e3) if "T" in typed else None
        elif "TimeMS" in typed:
            self.time = "TimeMS", 1e3
        if self.time and typed[self.time[0]] not in "IiQq":
            self.time = None

    def fields(self, data: bytes, at: int) -> dict[str, Any]:
        fields = dict(zip(self.columns, self._struct.unpack_from(data, at + 3), strict=False))
        for name, divisor in self._divisors.items():
            fields[name] /= divisor
        for name in self._texts:
            fields[name] = fields[name].partition(b"\0")[0].decode(errors="replace")
        for name in self._arrays:
            fields[name] = struct.unpack("<32h", fields[name])
        return fields

    def describe(self, units: list[str], factors: list[float]) -> None:
        """A factor is of the stored number, so one that its type has scaled needs none."""
        self.units = dict(self.units)
        for name, unit, factor in zip(self.columns, units, factors, strict=False):
            if unit == "instance":
                self.instance = name
            elif unit and unit != "UNKNOWN":
                plain = name in self._divisors or factor in (0, 1)
                self.units[name] = unit if plain else f"{factor:.6g} {unit}"


class _Log:
    def __init__(self, name: str, tally: Tally) -> None:
        self._name, self._tally = name, tally
        self._layouts = {_FMT: _Layout("FMT", 89, "BBnNZ", "Type,Length,Name,Format,Columns")}
        self._units: dict[int, str] = {ord("#"): "instance"}
        self._factors: dict[int, float] = {}
        self._described: dict[int, tuple[str, str]] = {}

    def messages(self, file: BinaryIO) -> Iterator[tuple[_Layout, bytes, int]]:
        """Each with the bytes that hold it, and where in them it starts."""
        data, at, damaged, ended = b"", 0, False, False
        while True:
            if len(data) - at < _LONGEST and not ended:
                data, at = data[at:] + (more := file.read(_CHUNK)), 0
                ended = not more
                continue
            if at == len(data):
                return
            headed = data.startswith(_HEAD, at) and at + 2 < len(data)
            layout = self._layouts.get(data[at + 2]) if headed else None
            end = at + layout.size if layout else at
            # There is no checksum. A message that was cut has the next one's head inside it.
            whole = data.startswith(_HEAD, end) or data.find(_HEAD, at + 2, end + 1) < 0
            if layout and whole and end <= len(data):
                yield layout, data, at
                at, damaged = end, False
                continue
            if (after := data.find(_HEAD, at + 1)) < 0:
                after = len(data) - (not ended)
            if not damaged and data[at:after].strip(_ERASED):
                damaged, place = True, f"{self._name}, byte {file.tell() - len(data) + at}"
                fault = ("cut", "is cut short") if end > len(data) else ("corrupt", "is damaged")
                self._tally.refuse(Refused(f"{fault[0]}_frame", f"a message {fault[1]}"), place)
            at = after

    def define(self, kind: str, fields: Mapping[str, Any]) -> None:
        try:
            if kind == "FMT" and fields["Type"] != _FMT:
                parts = (fields[key] for key in ("Name", "Length", "Format", "Columns"))
                self._layouts[fields["Type"]] = _Layout(*parts)
            elif kind == "FMTU":
                self._described[fields["FmtType"]] = fields["UnitIds"], fields["MultIds"]
            elif kind == "UNIT":
                self._units[fields["Id"]] = str(fields["Label"])
            elif kind == "MULT":
                self._factors[fields["Id"]] = float(fields["Mult"])
            # They may come in any order.
            own = fields.get("FmtType", fields.get("Type"))
            for each in self._described.keys() & self._layouts.keys() if own is None else [own]:
                units, factors = self._described.get(each, ("", ""))
                if layout := self._layouts.get(each):
                    layout.describe(
                        [self._units.get(ord(c), "") for c in units],
                        [self._factors.get(ord(c), 1.0) for c in factors],
                    )
        except (ValueError, LookupError, TypeError):
            detail = f"the {kind} of {fields.get('Name', 'a message')!r} does not make sense"
            self._tally.refuse(Refused("corrupt_format", detail), self._name)


def read(path: Path, tally: Tally, wanted: Collection[str] | None = None) -> Iterator[Record]:
    """A sensor's first instance has the message's name, and the others are like `GPS[1]`."""
    log, clock = _Log(path.name, tally), BootClock(tally, path.name)
    kinds = wanted and {name.partition("[")[0] for name in wanted}
    with path.open("rb") as file:
        if _HEAD + bytes([_FMT]) not in file.read(_CHUNK)[: 4 * _LONGEST]:
            raise UsageError(f"{path.name} is not a DataFlash log: it does not start with a FMT")
        file.seek(0)
        for layout, data, at in log.messages(file):
            name = layout.name
            if name in _DEFINITIONS:
                log.define(name, layout.fields(data, at))
            elif not kinds or name in kinds:
                fields = layout.fields(data, at)
                if layout.instance and (instance := fields[layout.instance]):
                    name = f"{name}[{instance}]"
                stamp = fields[layout.time[0]] / layout.time[1] if layout.time else None
                yield from clock.place(Record(name, fields, None, layout.units), stamp or None)
    yield from clock.finish()
