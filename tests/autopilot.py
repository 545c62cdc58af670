"""MAVLink and DataFlash streams for the tests, written from the formats' specifications."""

import struct

from pymavlink.dialects.v20 import all as dialect

_PACKED = {"c": ("h", 100), "C": ("H", 100), "e": ("i", 100), "E": ("I", 100), "L": ("i", 1e7)}
_TEXTS = {"n": "4s", "N": "16s", "Z": "64s"}


class Sender:
    def __init__(self, system=1, component=1, version=2, key=None):
        self.link, self._version = dialect.MAVLink(None, system, component), version
        if key:
            self.link.signing.secret_key, self.link.signing.sign_outgoing = key, True

    def frame(self, name, **fields):
        kind = getattr(dialect, f"MAVLink_{name.lower()}_message")
        message = kind(**dict.fromkeys(kind.fieldnames, 0) | fields)
        frame = message.pack(self.link, force_mavlink1=self._version == 1)
        self.link.seq = (self.link.seq + 1) % 256
        return bytes(frame)


def tlog(frames):
    return b"".join(struct.pack(">Q", 0x51A162AFEFD00 + i) + f for i, f in enumerate(frames))


def frames_of(path):
    """Of a .tlog of version 1, the damaged ones too."""
    data, at = path.read_bytes(), 8
    while at < len(data):
        yield data[at : (end := at + data[at + 1] + 8)]
        at = end + 8


def displaced(frames, names, start, stop, north, east):
    """With the positions in `names` moved (degE7) from boot time `start` to `stop` (s)."""
    link = dialect.MAVLink(None)
    numbers = {getattr(dialect, f"MAVLINK_MSG_ID_{name}") for name in names}
    for frame in frames:
        if frame[5] in numbers:
            message = link.decode(bytearray(frame))
            t = getattr(message, "time_boot_ms", 0) / 1e3 or message.time_usec / 1e6
            if start <= t < stop:
                message.lat, message.lon = message.lat + north, message.lon + east
                link.seq, link.srcSystem, link.srcComponent = frame[2:5]
                yield bytes(message.pack(link, force_mavlink1=True))
                continue
        yield frame


class DataFlash:
    def __init__(self):
        self.data, self.kinds = bytearray(), {"FMT": (128, "BBnNZ")}
        self.write("FMT", 128, 89, "FMT", "BBnNZ", "Type,Length,Name,Format,Columns")

    def define(self, name, types, columns):
        self.kinds[name] = len(self.kinds), types
        self.write("FMT", self.kinds[name][0], 3 + _layout(types).size, name, types, columns)

    def write(self, name, *values):
        number, types = self.kinds[name]
        stored = [
            round(v * _PACKED[t][1]) if t in _PACKED else v.encode() if t in _TEXTS else v
            for t, v in zip(types, values, strict=True)
        ]
        self.data += bytes([0xA3, 0x95, number]) + _layout(types).pack(*stored)


def _layout(types):
    return struct.Struct(
        "<" + "".join(_PACKED[t][0] if t in _PACKED else _TEXTS.get(t, t) for t in types)
    )
