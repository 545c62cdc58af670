"""Versioned JSON files that are replaced whole or not at all."""

import errno
import hashlib
import json
import os
import weakref
from pathlib import Path
from typing import NamedTuple

from rtpf_nodes.errors import UsageError
from rtpf_nodes.wire import Fields


class Format(NamedTuple):
    """A kind of file. One that is `sealed` has a checksum, and is not to be edited."""

    name: str
    version: int
    sealed: bool

    def write(self, path: Path, content: Fields) -> None:
        """Raises `UsageError`, and then leaves an earlier file as it was."""
        document = {"format": self.name, "format_version": self.version} | content
        text = json.dumps(document, indent=None if self.sealed else 2)
        if self.sealed:
            text = f'{text[:-1]}, "checksum": "{_checksum(text)}"}}'
        try:
            _replace(path.resolve(), text + "\n")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def read(self, path: Path) -> Fields:
        """Raises `UsageError`."""
        try:
            document = json.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is damaged: it is not JSON ({error})") from None
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise UsageError(f"{path} is not an {self.name} file")
        if (version := document.get("format_version")) != self.version:
            raise UsageError(
                f"{path} has format version {version!r}, and this rtpf reads {self.version}"
            )
        if self.sealed and document.pop("checksum", None) != _checksum(json.dumps(document)):
            raise UsageError(f"{path} is damaged: its checksum does not match")
        return document


CALIBRATION = Format("rtpf calibration", 1, sealed=False)
STATE = Format("rtpf calibrator state", 1, sealed=True)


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
        raise UsageError(f"{path} is in use by another calibrator; give each its own") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _replace(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not an ordinary file")
    draft = path.with_name(f".{path.name}.draft")  # one name, so that kills leave no heap of them
    draft.unlink(missing_ok=True)
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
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
