"""Versioned files that are replaced whole or not at all."""

import errno
import hashlib
import json
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from rtpf_nodes.errors import UsageError
from rtpf_nodes.wire import Fields

_LONGEST_HEAD = 1024  # bytes


@dataclass(frozen=True)
class Format:
    """A kind of JSON file. One that is `sealed` has a checksum, and is not to be edited."""

    name: str
    version: int
    sealed: bool

    def write(self, path: Path, content: Fields) -> None:
        """Raises `UsageError`, and then leaves an earlier file as it was."""
        parts = self._encoded({"format": self.name, "format_version": self.version}, content)
        try:
            _replace(path.resolve(), parts)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def read(self, path: Path) -> Fields:
        """Raises `UsageError`."""
        try:
            return self._decoded(path, path.read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None

    def _encoded(self, head: Fields, content: Fields) -> list[bytes]:
        text = json.dumps(head | content, indent=None if self.sealed else 2)
        if self.sealed:
            text = f'{text[:-1]}, "checksum": "{_checksum(text.encode())}"}}'
        return [text.encode(), b"\n"]

    def _decoded(self, path: Path, raw: bytes) -> Fields:
        try:
            document = json.loads(raw.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is damaged: it is not JSON ({error})") from None
        self._check_head(path, document)
        if self.sealed:
            _check_sum(path, document.pop("checksum", None), json.dumps(document).encode())
        return dict(document)

    def _check_head(self, path: Path, head: Any) -> None:
        if not isinstance(head, dict) or head.get("format") != self.name:
            raise UsageError(f"{path} is not an {self.name} file")
        if (version := head.get("format_version")) != self.version:
            raise UsageError(
                f"{path} has format version {version!r}, and this rtpf reads {self.version}"
            )


class Packed(Format):
    """Two msgpack maps: a head, with the checksum of the rest of the file, and the content."""

    def _encoded(self, head: Fields, content: Fields) -> list[bytes]:
        body = msgpack.packb(content)
        return [msgpack.packb(head | {"checksum": _checksum(body)}), body]

    def _decoded(self, path: Path, raw: bytes) -> Fields:
        reader = msgpack.Unpacker(max_buffer_size=_LONGEST_HEAD)
        reader.feed(raw[:_LONGEST_HEAD])
        try:
            self._check_head(path, head := reader.unpack())
            _check_sum(path, head.get("checksum"), body := memoryview(raw)[reader.tell() :])
            return dict(msgpack.unpackb(body))
        except (ValueError, TypeError, msgpack.UnpackException):
            raise UsageError(f"{path} is damaged, or is not an {self.name} file") from None


CALIBRATION = Format("rtpf calibration", 1, sealed=False)
STATE = Format("rtpf calibrator state", 1, sealed=True)
CHECKPOINT = Packed("rtpf checkpoint", 1, sealed=True)


def claim(path: Path, owner: object) -> None:
    """Keep others from claiming `path` for as long as `owner` lives. Raises `UsageError`.

    The lock is on a file beside it, since `path` itself is replaced by each write. The system
    lifts it when the process ends, so a kill leaves nothing to clear away.
    """
    import fcntl  # not on every system, and only a state file needs it

    real = path.resolve()
    try:
        descriptor = os.open(real.parent / f".{real.name}.lock", os.O_RDWR | os.O_CREAT, 0o666)
        weakref.finalize(owner, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UsageError(f"{path} is in use by another node; give each its own") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _checksum(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _check_sum(path: Path, checksum: Any, data: bytes | memoryview) -> None:
    if checksum != _checksum(data):
        raise UsageError(f"{path} is damaged: its checksum does not match")


def _replace(path: Path, parts: list[bytes]) -> None:
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not an ordinary file")
    draft = path.with_name(f".{path.name}.draft")  # one name, so that kills leave no heap of them
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)  # the new name, too, must outlast a power cut
    finally:
        os.close(descriptor)
