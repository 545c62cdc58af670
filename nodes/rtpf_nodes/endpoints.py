"""Checks on ZeroMQ endpoints, which libzmq either omits or reports poorly."""

import ipaddress
import socket
from pathlib import Path
from urllib.parse import urlsplit

from rtpf_nodes.errors import UsageError


def checked(endpoint: str) -> str:
    """The endpoint as libzmq wants it."""
    if endpoint.startswith("ipc://") and len(endpoint) > len("ipc://"):
        return endpoint
    try:
        parts = urlsplit(endpoint)
        if parts.scheme == "tcp" and parts.hostname and parts.port and not parts.path:
            return endpoint.replace("//localhost:", "//127.0.0.1:")
    except ValueError:
        pass
    raise UsageError(f"{endpoint!r} is not an endpoint like tcp://127.0.0.1:5600 or ipc://PATH")


def check_bind(endpoint: str, insecure: bool) -> None:
    if endpoint.startswith("ipc://"):
        _check_free(Path(endpoint.removeprefix("ipc://")))
    elif not (insecure or _is_loopback(urlsplit(endpoint).hostname or "")):
        raise UsageError(
            f"{endpoint} would be open to the network with no authentication; "
            "publish on 127.0.0.1, or put `insecure = true` in the rig"
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_free(path: Path) -> None:
    """An ipc bind unlinks whatever is at the path, a live node's socket included."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise UsageError(f"cannot publish on ipc://{path}: another node is there")
    elif path.exists():
        raise UsageError(f"cannot publish on ipc://{path}: it is an ordinary file or folder")


def free_endpoints(count: int) -> list[str]:
    """Distinct loopback ports that nothing uses just now."""
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return [f"tcp://127.0.0.1:{port}" for port in ports]
