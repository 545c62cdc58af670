"""A ULog file, cut into short ones: pyulog reads nothing less than a whole file.

The framing is that of https://docs.px4.io/main/en/dev_log/ulog_file_format.
"""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from rtpf.errors import Refused
from rtpf_nodes.errors import UsageError
from rtpf_nodes.tally import Tally

_MAGIC = b"ULog\x01\x12\x35"
_PIECE = 1 << 18  # bytes of samples
_AHEAD = 1 << 17  # bytes that are in hand: more than a message and the next one's header
_MOST_DEFINITIONS = 1 << 22  # bytes
_HEAD = struct.Struct("<HBH").unpack_from  # size, type and, in a sample, its topic's number
_SAMPLE, _TOPIC, _FORMAT, _FLAGS, _DROPOUT = b"DAFBO"
_TYPES = frozenset(b"ABCDFILMOPQRS")
# What the start of a sample, a format or a topic looks like.
_RESUME = re.compile(rb"(?=..D|..F\w{3,80}:|.\x00A[\x00-\x0f]..\w{3})", re.DOTALL)


def pieces(path: Path, tally: Tally, wanted: Callable[[str], bool]) -> Iterator[bytes]:
    """Each has the definitions so far, and the next samples of the topics that are `wanted`."""
    with path.open("rb") as file:
        head = bytearray(file.read(16))
        if len(head) < 16 or not head.startswith(_MAGIC):
            raise UsageError(f"{path} is not a ULog file: it lacks the header")
        topics, samples = dict[bytes, bytes](), bytearray()
        for message in _messages(file, tally, path.name):
            kind = message[2]
            if kind == _SAMPLE and message[3:5] in topics:
                samples += message
                if len(samples) > _PIECE:
                    yield b"".join([head, *topics.values(), samples])
                    samples.clear()
            elif kind == _TOPIC and wanted(message[6:].decode(errors="replace")):
                topics.setdefault(message[4:6], message)
            elif kind == _FORMAT and len(head) < _MOST_DEFINITIONS:
                head += message
            elif kind == _FLAGS and len(head) == 16 and len(message) > 18:
                if int.from_bytes(message[11:19], "little") > 1:  # the first is appended data
                    raise UsageError(f"{path} is of a newer ULog version than can be read")
            elif kind == _DROPOUT:
                tally.counts["dropouts"] += 1
        if samples:
            yield b"".join([head, *topics.values(), samples])


def _messages(file: BinaryIO, tally: Tally, name: str) -> Iterator[bytes]:
    """There is no checksum, so a message counts as whole if another seems to follow it."""
    sizes: dict[int, int] = {}
    data, at, lost, ended = b"", 0, False, False
    while True:
        if not ended and len(data) - at < _AHEAD:
            more = file.read(4 * _AHEAD)
            data, at, ended = data[at:] + more, 0, not more
        if len(data) - at < 5:
            break
        size, kind, topic = _HEAD(data, at)
        end = at + 3 + size
        fits = kind in _TYPES and (end + 2 >= len(data) or data[end + 2] in _TYPES)
        if kind == _SAMPLE:
            fits &= size == sizes.get(topic, -1 if lost else size)
        if fits and end <= len(data):
            if kind == _SAMPLE:
                sizes[topic] = size
            yield data[at:end]
            at, lost = end, False
            continue
        if fits and not lost and kind == _SAMPLE:
            break
        if not lost:
            place = f"{name} byte {file.tell() - len(data) + at}"
            tally.refuse(Refused("corrupt", "a damaged stretch is left out"), place)
        found, lost = _RESUME.search(data, at + 1), True
        at = found.start() if found else max(at + 1, len(data) - 8)
    if at < len(data) and not lost:
        tally.refuse(Refused("truncated", "it ends in the middle of a message"), name)
