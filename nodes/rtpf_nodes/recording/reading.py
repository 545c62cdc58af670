"""Reading a recording."""

import contextlib
import itertools
import logging
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack
import orjson
from mcap.opcode import Opcode
from mcap.records import Channel, Metadata, Schema
from mcap.writer import MCAP0_MAGIC as MAGIC

from rtpf_nodes.errors import UsageError, printable
from rtpf_nodes.logs import Line, Timed
from rtpf_nodes.recording import layout
from rtpf_nodes.recording.records import Cut, Records, parsed
from rtpf_nodes.wire import LONGEST_TOPIC

_MESSAGE = struct.Struct("<HIQQ")  # channel, checksum, time of arrival, source time
_DECODERS: dict[str, Callable[[bytes], Any]] = {"json": orjson.loads, "msgpack": msgpack.unpackb}


def read(path: Path) -> Iterator[Line]:
    """Every message's number, topic and fields, in the order written, through all the parts.

    A file that was cut short gives what it has, with a warning. Damage is a `UsageError`, raised
    after the messages before it.
    """
    return (line[:3] for line in read_timed(path))


def read_timed(path: Path, wanted: Callable[[str], bool] = lambda _: True) -> Iterator[Timed]:
    """As `read`, with the time of arrival (s), for the topics that are `wanted`."""
    numbers = itertools.count(1)
    for part in parts_of(path):
        with _opened(part) as (_, records):
            yield from _messages(records, numbers, wanted)


def parts_of(path: Path) -> Iterator[Path]:
    """The file, and those in which restarted recorders went on."""
    name = name_of(path)
    for part in itertools.takewhile(Path.exists, layout.parts(path)):
        if part == path or _continues(part, name):
            yield part
        else:
            _warn(f"{part} is not a part of {path.name}, and is left out")


def name_of(path: Path) -> str:
    """What the parts of one recording share. A file that was cut before it has an empty one."""
    with _opened(path, quiet=True) as (name, _):
        return name


def _continues(part: Path, name: str) -> bool:
    try:
        return name_of(part) == name
    except UsageError:
        return False


def _warn(text: str) -> None:
    logging.getLogger("recording").warning("%s", printable(text))


@contextlib.contextmanager
def _opened(path: Path, quiet: bool = False) -> Iterator[tuple[str, Iterator[tuple[int, bytes]]]]:
    """The recording's name, and the records that follow it."""
    try:
        with path.open("rb", buffering=1 << 16) as file:
            if not MAGIC.startswith(file.read(len(MAGIC))):
                raise UsageError(f"{path} is not an MCAP file")
            records = Records(file)
            stream = _until_cut(records, None if quiet else path)
            try:
                yield _identify(path, stream), stream
            except (ValueError, struct.error, msgpack.UnpackException) as error:
                raise UsageError(f"{path} is damaged at byte {records.offset}: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None


def _until_cut(records: Records, path: Path | None) -> Iterator[tuple[int, bytes]]:
    try:
        yield from records
    except Cut:
        if records.was_closed():
            raise ValueError("a record runs past the end") from None
        if path:
            _warn(f"{path} was not closed; it is read up to byte {records.offset}")
    else:
        yield Opcode.DATA_END, b""


def _identify(path: Path, records: Iterator[tuple[int, bytes]]) -> str:
    for opcode, content in records:
        if opcode == Opcode.HEADER:
            continue
        if opcode != Opcode.METADATA or (about := parsed(Metadata, content)).name != layout.NAME:
            raise UsageError(f"{path} is an MCAP file, but not one that rtpf recorded")
        if (version := about.metadata.get("format", "")) != str(layout.FORMAT):
            raise UsageError(
                f"{path} is in format {version[:20]!r}, and this rtpf reads format "
                f"{layout.FORMAT}; it needs a newer rtpf"
            )
        return str(about.metadata.get("recording", ""))
    return ""


def _messages(
    records: Iterator[tuple[int, bytes]], numbers: Iterator[int], wanted: Callable[[str], bool]
) -> Iterator[Timed]:
    channels: dict[int, tuple[str, int, Callable[[bytes], Any] | None]] = {}
    message, start = int(Opcode.MESSAGE), _MESSAGE.size
    for opcode, content in records:
        if opcode == message:
            channel, checksum, logged, stamp = _MESSAGE.unpack_from(content)
            number, data = next(numbers), content[start:]
            if channel not in channels:
                raise ValueError(f"message {number} has no channel")
            topic, topic_checksum, decode = channels[channel]
            if layout.checksum(topic_checksum, logged, data) != checksum:
                raise ValueError(f"message {number} fails its checksum")
            if decode:
                if type(fields := decode(data)) is not dict:
                    raise ValueError(f"message {number} is not a map")
                yield number, topic, fields, None if logged == stamp else logged / 1e9
        elif opcode == Opcode.CHANNEL:
            new = parsed(Channel, content)
            if new.message_encoding not in _DECODERS or len(new.topic) > LONGEST_TOPIC:
                raise ValueError("a channel has an unknown encoding or too long a topic")
            decode = _DECODERS[new.message_encoding] if wanted(new.topic) else None
            channels[new.id] = new.topic, zlib.crc32(new.topic.encode()), decode
        elif opcode == Opcode.SCHEMA and parsed(Schema, content).encoding != "jsonschema":
            raise ValueError("a schema has an unknown encoding")
