"""The records of an MCAP file that may be cut short or damaged (https://mcap.dev/spec).

The library's readers take a short read for a whole one and unpack chunks of any size, so the
framing is done here.
"""

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile
from mcap.opcode import Opcode
from mcap.records import Chunk
from mcap.writer import MCAP0_MAGIC as MAGIC

from rtpf_nodes.wire import LARGEST_MESSAGE

_FRAME = struct.Struct("<BQ")
_LARGEST_RECORD = 4 * LARGEST_MESSAGE
_LARGEST_CHUNK = 64 << 20  # bytes, packed or not; only other programs' copies have chunks
_OURS = frozenset(map(int, (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE)))


class Cut(Exception):
    """The file ends before its writer closed it."""


class Records:
    """Opcodes and contents, from after the magic to the end of the data. Damage is a ValueError.

    `offset` is where the latest one starts in the file.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.offset = file, file.tell()

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        chunked, count = False, 0
        while True:
            opcode, content = _next(self._file)
            if opcode in _OURS or (count < 2 and opcode in (Opcode.HEADER, Opcode.METADATA)):
                yield opcode, content
            elif opcode == Opcode.CHUNK:
                chunked, inner = True, _unpacked(parsed(Chunk, content))
                stream = io.BytesIO(inner)
                while stream.tell() < len(inner):
                    yield _next(stream)
            elif opcode == Opcode.DATA_END and len(content) == 4:
                return
            elif not chunked:  # or a message with a damaged opcode would vanish
                raise ValueError(f"a record of the unexpected kind {opcode}")
            self.offset += _FRAME.size + len(content)
            count += 1

    def was_closed(self) -> bool:
        self._file.seek(max(self._file.seek(0, io.SEEK_END) - len(MAGIC), 1))
        return self._file.read() == MAGIC


def parsed(kind: Any, content: bytes) -> Any:
    try:
        return kind.read(ReadDataStream(io.BytesIO(content)))
    except (EndOfFile, struct.error, OverflowError):
        raise ValueError(f"a {kind.__name__} record is too short") from None


def _next(stream: IO[bytes]) -> tuple[int, bytes]:
    if len(frame := stream.read(_FRAME.size)) < _FRAME.size:
        raise Cut
    opcode, length = _FRAME.unpack(frame)
    if length > _LARGEST_RECORD and (opcode != Opcode.CHUNK or length > _LARGEST_CHUNK):
        raise ValueError(f"a record claims {length} bytes")
    if len(content := stream.read(length)) < length:
        raise Cut
    return opcode, content


def _unpacked(chunk: Chunk) -> bytes:
    import lz4.frame
    import zstandard

    size = chunk.uncompressed_size
    if size > _LARGEST_CHUNK:
        raise ValueError(f"a chunk claims {size} bytes")
    try:
        if chunk.compression == "zstd":
            data = zstandard.ZstdDecompressor().stream_reader(chunk.data).read(size + 1)
        elif chunk.compression == "lz4":
            data = lz4.frame.LZ4FrameDecompressor().decompress(chunk.data, size + 1)
        else:
            data = chunk.data
    except (zstandard.ZstdError, RuntimeError) as error:
        raise ValueError(f"a chunk cannot be unpacked: {error}") from None
    if len(data) != size:
        raise ValueError(f"a chunk does not hold the {size} bytes that it claims")
    return data
