"""CURVE keys, in ZeroMQ's certificate files. No error here quotes a file's content."""

import logging
import os
import struct
import tempfile
from pathlib import Path

import zmq
from zmq.auth import create_certificates, load_certificate
from zmq.utils import z85

from rtpf_nodes.errors import UsageError, printable

_LARGEST_FILE = 1 << 16  # bytes


def create(name: Path) -> tuple[Path, Path]:
    """Write NAME.key and NAME.key_secret, which only its owner may read."""
    public, secret = Path(f"{name}.key"), Path(f"{name}.key_secret")
    if taken := [str(path) for path in (public, secret) if os.path.lexists(path)]:
        raise UsageError(f"{' and '.join(taken)} would be overwritten; choose another name")
    public.parent.mkdir(parents=True, exist_ok=True)
    # pyzmq would overwrite, and let anyone read.
    with tempfile.TemporaryDirectory(dir=public.parent) as private:
        made = create_certificates(private, "new")
        for source, path, mode in zip(made, (public, secret), (0o644, 0o600), strict=True):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(Path(source).read_bytes())
    return public, secret


def read_public(path: Path) -> bytes:
    return _read(path)[0]


def read_pair(path: Path) -> tuple[bytes, bytes]:
    """The public key and the secret one."""
    public, secret = _read(path)
    if secret is None:
        raise UsageError(f"{path} holds no secret key; give the .key_secret file")
    if not _is_key(secret) or zmq.curve_public(secret) != public:
        raise UsageError(f"{path} is damaged: its two keys are not a pair")
    if path.stat().st_mode & 0o077:
        logging.getLogger("access").warning("others can read %s: chmod 600 it", printable(path))
    return public, secret


def _read(path: Path) -> tuple[bytes, bytes | None]:
    try:
        if not path.is_file():
            raise UsageError(f"there is no key file {path}; `rtpf keygen` makes one")
        if path.stat().st_size <= _LARGEST_FILE and _is_key((pair := load_certificate(path))[0]):
            return pair
    except OSError as error:
        raise UsageError(f"cannot read the key {path}: {error.strerror}") from None
    except (ValueError, IndexError):
        pass
    raise UsageError(f"{path} is not a key file like those of `rtpf keygen`")


def _is_key(text: bytes) -> bool:
    try:
        return len(z85.decode(text)) == 32
    except (ValueError, KeyError, struct.error):
        return False
