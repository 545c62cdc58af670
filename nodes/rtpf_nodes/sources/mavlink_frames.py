"""Finding MAVLink frames in bytes that may be cut anywhere, or damaged.

pymavlink checks and decodes each frame. Its own search is not used, as that believes the length
in a damaged header, and so loses the good frames behind it.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rtpf.errors import Refused
from rtpf_nodes.errors import extra
from rtpf_nodes.tally import Tally

_V1, _V2, _SIGNED = 0xFE, 0xFD, 1
_START = re.compile(b"[\xfd\xfe]")
_SHORTEST, _SIGNATURE = 8, 13  # bytes


class Frame(NamedTuple):
    """`message` is pymavlink's, or None if no dialect has it."""

    sender: tuple[int, int]
    seq: int
    message: Any


class Framer:
    """Each frame may follow `stamp` bytes that are skipped. Damage is counted in `tally`."""

    def __init__(self, tally: Tally | None, stamp: int = 0) -> None:
        self._dialect = extra("pymavlink.dialects.v20.all", "mavlink")
        self._decode = self._dialect.MAVLink(None).decode
        self._tally, self._stamp, self._found = tally, stamp, False
        self._rest = bytearray()
        self._excused = stamp  # up to here in `_rest`, bytes are a stamp's or already counted

    def feed(self, data: bytes) -> Iterator[Frame]:
        # Nothing must wait for the end of a frame that a short datagram began.
        if self._rest and not self._stamp and self._starts_afresh(bytearray(data)):
            yield from self.finish()
        self._rest += data
        yield from self._scan(final=False)

    def finish(self) -> Iterator[Frame]:
        """No more will come of what has begun."""
        yield from self._scan(final=True)
        self._excused = 0

    def _starts_afresh(self, data: bytearray) -> bool:
        whole = len(data) >= _SHORTEST and data[0] in (_V1, _V2) and _size(data, 0) <= len(data)
        return bool(whole and (frame := self._checked(data[: _size(data, 0)])) and frame.message)

    def _scan(self, final: bool) -> Iterator[Frame]:
        data, at = self._rest, 0
        while True:
            start = match.start() if (match := _START.search(data, at)) else len(data)
            if self._tally and (stray := start - max(at, self._excused)) > 0:
                self._tally.counts["stray_bytes"] += stray
            end = start + (_size(data, start) if start + _SHORTEST <= len(data) else _SHORTEST)
            if not match or (end > len(data) and not final):
                break
            frame = self._checked(data[start:end]) if end <= len(data) else None
            if frame and (frame.message or self._is_plausible(start, end)):
                self._found = True
                at, self._excused = end, end + self._stamp
                yield frame
                continue
            if start >= self._excused:
                self._damaged(cut=end > len(data))
                self._excused = end + self._stamp
            at = start + 1
        self._rest, self._excused = data[start:], self._excused - start

    def _is_plausible(self, start: int, end: int) -> bool:
        """An unknown message has no checksum that we can test, so it must sit among frames."""
        after = bytes(self._rest[end + self._stamp : end + self._stamp + 1])
        return self._found and start >= self._excused and after in (b"", b"\xfd", b"\xfe")

    def _checked(self, raw: bytearray) -> Frame | None:
        if raw[0] == _V2 and raw[2] & ~_SIGNED:
            return None
        try:
            message = self._decode(raw)
        except self._dialect.MAVError:
            return None
        seq, system, component = raw[2:5] if raw[0] == _V1 else raw[4:7]
        known = not isinstance(message, self._dialect.MAVLink_unknown)
        if known and raw[0] == _V1 and raw[1] > message.unpacker.size:
            return None
        return Frame((system, component), seq, message if known else None)

    def _damaged(self, cut: bool) -> None:
        fault = ("cut_frame", "is cut short") if cut else ("corrupt_frame", "fails its checksum")
        if self._tally:
            self._tally.refuse(Refused(fault[0], f"a frame {fault[1]}"), "MAVLink")


def _size(data: bytearray, start: int) -> int:
    if data[start] == _V1:
        return data[start + 1] + 8
    return data[start + 1] + 12 + _SIGNATURE * (data[start + 2] == _SIGNED)
