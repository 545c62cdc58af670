"""Checks on ZeroMQ endpoints, which libzmq either omits or reports poorly."""

import contextlib
import errno
import functools
import ipaddress
import os
import socket
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from rtpf_nodes.errors import UsageError

_LONGEST_PATH = 107  # bytes, of a Unix socket


def checked(endpoint: str) -> str:
    """The endpoint as libzmq wants it."""
    if endpoint.isprintable():
        if endpoint.startswith("ipc://") and (path := endpoint.removeprefix("ipc://")):
            if len(path.encode()) > _LONGEST_PATH:
                raise UsageError(f"the path of {endpoint} is longer than {_LONGEST_PATH} bytes")
            return endpoint
        with contextlib.suppress(ValueError):
            parts = urlsplit(endpoint)
            if endpoint == f"tcp://{parts.netloc}" and parts.hostname and parts.port:
                return endpoint.replace("//localhost:", "//127.0.0.1:")
    raise UsageError(f"{endpoint!r} is not an endpoint like tcp://127.0.0.1:5600 or ipc://PATH")


def is_local(endpoint: str) -> bool:
    return endpoint.startswith("ipc://") or is_loopback(urlsplit(endpoint).hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def reached_at(endpoint: str) -> str:
    """Where this host finds a publisher that is bound to `endpoint`."""
    for everywhere, here in (("*", "127.0.0.1"), ("0.0.0.0", "127.0.0.1"), ("[::]", "[::1]")):
        endpoint = endpoint.replace(f"tcp://{everywhere}:", f"tcp://{here}:")
    return endpoint


def meant_by(reported: str, given: Collection[str]) -> str | None:
    """Which of the `given` endpoints libzmq means: it reports a host name as its address."""
    if reported in given:
        return reported
    port = reported.rpartition(":")[2]
    alike = [each for each in given if each.endswith(f":{port}")]
    if len(alike) > 1:
        alike = [each for each in alike if urlsplit(reported).hostname in _addresses(each)]
    return alike[0] if alike else None


@functools.cache
def _addresses(endpoint: str) -> set[object]:
    try:
        return {found[4][0] for found in socket.getaddrinfo(urlsplit(endpoint).hostname, None)}
    except (OSError, UnicodeError):
        return set()


def check_free(endpoint: str) -> None:
    """An ipc bind unlinks whatever is at the path, a live node's socket included."""
    if not endpoint.startswith("ipc://"):
        return
    path = Path(endpoint.removeprefix("ipc://"))
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) not in (errno.ECONNREFUSED, errno.ENOENT):
                raise UsageError(f"cannot publish on {endpoint}: another node is there")
    elif os.path.lexists(path):
        raise UsageError(f"cannot publish on {endpoint}: it is an ordinary file or folder")


def free_endpoints(count: int) -> list[str]:
    """Distinct loopback ports that nothing uses just now."""
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return [f"tcp://127.0.0.1:{port}" for port in ports]
