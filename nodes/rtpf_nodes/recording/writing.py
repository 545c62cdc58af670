"""Writing a recording."""

import contextlib
import secrets
import threading
import zlib
from pathlib import Path
from typing import Self

import msgpack
import orjson
from mcap.writer import Writer as McapWriter

from rtpf.errors import Refused
from rtpf_nodes.errors import UsageError
from rtpf_nodes.recording import layout
from rtpf_nodes.recording.reading import name_of
from rtpf_nodes.recording.schemas import schema_of
from rtpf_nodes.wire import LARGEST_MESSAGE, LONGEST_TOPIC, Fields

_FLUSH = 0.2  # s
_SCHEMA_BYTES = 1 << 22  # for all schemas together; later channels get one without fields
_BARE = b'{"type":"object","properties":{}}'


class Writer:
    """Writes messages to a new MCAP file. A kill costs only those of the last 0.2 s.

    An existing file is refused or, with `resume`, continued in its next part. Failures of the
    disk are `UsageError`s.
    """

    def __init__(self, path: Path, resume: bool = False) -> None:
        self.path, name = path, secrets.token_hex(8)
        if resume and path.exists():
            self.path = next(part for part in layout.parts(path) if not part.exists())
            name = name_of(path)
        try:
            self._file = self.path.open("xb", buffering=1 << 16)
        except FileExistsError:
            raise UsageError(f"{self.path} exists, and a recording overwrites nothing") from None
        except OSError as error:
            raise self._failure(error) from None
        self._mcap = McapWriter(self._file, use_chunking=False, enable_data_crcs=True)
        self._mcap.start()
        self._mcap.add_metadata(layout.NAME, {"format": str(layout.FORMAT), "recording": name})
        self._channels: dict[tuple[str, str], tuple[int, int]] = {}
        self._schemas: dict[bytes, int] = {}
        self._schema_bytes, self._stamp = 0, 0
        self._pack = msgpack.Packer().pack
        self._unflushed: OSError | None = None
        self._closing = threading.Event()
        self._flusher = threading.Thread(target=self._keep_flushing, daemon=True)
        self._flusher.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, topic: str, fields: Fields, received: int | None = None) -> None:
        """`received` is the time of arrival (ns since 1970).

        Raises `Refused` for what no socket would carry, and for too many topics.
        """
        try:
            encoding, data = self._encode(fields)
        except (OverflowError, ValueError) as error:
            raise Refused("not_msgpack", f"{topic!r} cannot be recorded: {error}") from None
        if len(data) > 2 * LARGEST_MESSAGE or len(topic) > LONGEST_TOPIC:  # floats may have grown
            raise Refused("too_large", f"a topic of {len(topic)} with a body of {len(data)} bytes")
        if isinstance(t := fields.get("t"), int | float) and 0 <= t < 1e10:
            self._stamp = round(t * 1e9)
        logged = self._stamp if received is None else received
        channel, topic_checksum = self._channels.get((topic, encoding)) or self._open_channel(
            topic, encoding, fields
        )
        checksum = layout.checksum(topic_checksum, logged, data)
        try:
            if self._unflushed:
                raise self._unflushed
            self._mcap.add_message(channel, logged, data, self._stamp, checksum)
        except OSError as error:
            self._abandon()
            raise self._failure(error) from None

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        if self.closed:
            return
        try:
            self._mcap.finish()  # type: ignore[no-untyped-call]
            self._file.flush()
        except OSError as error:
            raise self._failure(error) from None
        finally:
            self._abandon()

    def _abandon(self) -> None:
        """Nothing may follow a failed write, or the cut would become damage."""
        self._closing.set()
        self._flusher.join()
        with contextlib.suppress(OSError):
            self._file.close()

    def _failure(self, error: OSError) -> UsageError:
        return UsageError(f"cannot write {self.path}: {error.strerror or error}")

    def _keep_flushing(self) -> None:
        while True:
            try:
                self._file.flush()
            except OSError as error:
                self._unflushed = error
            if self._closing.wait(_FLUSH):
                return

    def _encode(self, fields: Fields) -> tuple[str, bytes]:
        """JSON, which every viewer reads, unless it would change something."""
        with contextlib.suppress(TypeError):
            data = orjson.dumps(fields)  # it writes NaN and infinity as null
            exact = b"null" not in data or self._pack(orjson.loads(data)) == self._pack(fields)
            if exact and len(data) <= LARGEST_MESSAGE:
                return "json", data
        return "msgpack", self._pack(fields)

    def _open_channel(self, topic: str, encoding: str, fields: Fields) -> tuple[int, int]:
        if len(self._channels) >= layout.MOST_CHANNELS:
            raise Refused("too_many_topics", f"a recording holds {layout.MOST_CHANNELS} channels")
        schema = orjson.dumps(schema_of(fields)) if self._schema_bytes < _SCHEMA_BYTES else _BARE
        if len(schema) > LARGEST_MESSAGE:
            schema = _BARE
        if schema not in self._schemas:
            name = f"rtpf.Message{len(self._schemas) + 1}"
            self._schemas[schema] = self._mcap.register_schema(name, "jsonschema", schema)
            self._schema_bytes += len(schema)
        channel = self._mcap.register_channel(topic, encoding, self._schemas[schema])
        self._channels[topic, encoding] = opened = channel, zlib.crc32(topic.encode())
        return opened
