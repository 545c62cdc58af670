"""Records as packed binary: a struct that the rig lays out, or X-Plane's rows."""

import re
import struct
from collections.abc import Iterator, Sequence

from rtpf.errors import Refused
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.values import names_and_units
from rtpf_nodes.tally import Tally

TYPES = {"double": "d", "float": "f", "single": "f", "bool": "?"}
TYPES |= {"float64": "d", "float32": "f", "float16": "e"}
TYPES |= {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
TYPES |= {"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q"}
"""The `struct` module's code for each."""

PAD = re.compile(r"\s*pad\s+(\d{1,5})\s*")

_FIELD = re.compile(r"\s*(\w+)\s+([^\s\[\]]+)(?:\[([1-9]\d{0,4})\])?(\s+\[.*\])?\s*")
_ORDERS = {"little": "<", "big": ">"}
_LARGEST = 65_507  # bytes of a datagram
_ROW = struct.Struct("<i8f")


def layout(codes: Sequence[str], byte_order: object, aligned: object) -> struct.Struct:
    """If `aligned`, it is padded as a 64-bit C compiler would pad it. Raises ValueError."""
    if not isinstance(byte_order, str) or byte_order not in _ORDERS:
        raise ValueError(f'byte_order should be "little" or "big", not {byte_order!r}')
    if not isinstance(aligned, bool):
        raise ValueError(f"aligned should be true or false, not {aligned!r}")
    parts, size, widest = [_ORDERS[byte_order]], 0, 1
    for code in codes:
        width = struct.calcsize(f"<{code[-1]}") if aligned else 1
        parts.append(part := f"{-size % width}x{code}")
        size, widest = size + struct.calcsize(f"<{part}"), max(widest, width)
    if size > _LARGEST:
        raise ValueError(f"the fields take {size} bytes, and a datagram holds {_LARGEST}")
    return struct.Struct(f"{''.join(parts)}{-size % widest}x")


class Packed:
    """`fields` are like "double t", "float accel[3] [ft/s2]", "char name[8]" or "pad 4".

    A datagram has one record or, if `batched`, any number.
    """

    def __init__(
        self,
        tally: Tally,
        fields: list[str],
        byte_order: str,
        aligned: bool = False,
        batched: bool = False,
        serial: bool = False,
    ) -> None:
        if serial:
            raise ValueError("nothing marks where a struct starts on a serial line; send text")
        if not isinstance(batched, bool):
            raise ValueError(f"batched should be true or false, not {batched!r}")
        if not isinstance(fields, list):
            raise ValueError('fields should be a list like ["double t", "float alt [ft]"]')
        parts = list(map(_declared, fields))
        self._struct = layout([code for code, _ in parts], byte_order, aligned)
        self._names, self._units = names_and_units([n for _, names in parts for n in names])
        self._texts = [names[0] for code, names in parts if code.endswith("s")]
        self._tally, self._batched = tally, batched

    def feed(self, data: bytes) -> Iterator[Record]:
        size = self._struct.size
        if len(data) != size and not (self._batched and data and len(data) % size == 0):
            reason = "short" if len(data) < size or self._batched else "long"
            problem = f"it has {len(data)} bytes, and the fields take {size}"
            self._tally.refuse(Refused(reason, problem), "a datagram")
            return
        for values in self._struct.iter_unpack(data):
            fields = dict(zip(self._names, values, strict=True))
            for name in self._texts:
                fields[name] = fields[name].partition(b"\0")[0].decode(errors="replace").strip()
            yield Record("struct", fields, None, self._units)


def _declared(field: object) -> tuple[str, list[str]]:
    """Its code, and the name and unit of each of its values."""
    if pad := PAD.fullmatch(str(field)):
        return f"{pad[1]}x", []
    match = _FIELD.fullmatch(str(field))
    if not match or match[1] not in (*TYPES, "char"):
        raise ValueError(
            f'the field {field!r} should be like "float accel[3] [m/s2]" or "pad 4", '
            f"with one of the types {', '.join(TYPES)} and char"
        )
    kind, name, count, unit = match.groups("")
    if kind == "char":
        return f"{count}s", [name]
    names = [f"{name}[{index}]" for index in range(int(count))] if count else [name]
    return count + TYPES[kind], [each + unit for each in names]


class XPlane:
    """Row 17 of a DATA datagram is the record "row17", with the fields "0" to "7"."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def feed(self, data: bytes) -> Iterator[Record]:
        if not data.startswith(b"DATA"):
            self._tally.refuse(Refused("garbled", "it does not start with DATA"), "a datagram")
        elif len(data) <= 5 or (len(data) - 5) % _ROW.size:
            self._tally.refuse(Refused("short", "it ends inside a row"), "a datagram")
        else:
            for index, *values in _ROW.iter_unpack(data[5:]):
                fields = {str(k): None if v == -999 else v for k, v in enumerate(values)}
                yield Record(f"row{index}", fields)
