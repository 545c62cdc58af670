"""Where a live source's bytes come from: a UDP port or a serial line."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from rtpf_nodes.endpoints import is_loopback
from rtpf_nodes.errors import UsageError, extra
from rtpf_nodes.tally import Tally

_LARGEST = 1 << 16  # bytes of a datagram
_BUFFER = 1 << 23  # bytes that may wait in the socket, as far as the system allows
_BURST = 64  # datagrams that are read before anything else gets a turn
_RETRY = 0.2  # s between looks for a serial port that has gone
_FORMS = "udp://127.0.0.1:14550 or serial:///dev/ttyUSB0?baud=57600"


class UdpLink:
    def __init__(self, address: str, host: str, port: int) -> None:
        self._socket = socket.socket(
            socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
        )
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
            self._socket.bind((host, port))
        except (OSError, TypeError) as error:
            self.close()
            cause = getattr(error, "strerror", error)
            raise UsageError(f"cannot listen on {address}: {cause}") from None
        self._socket.setblocking(False)

    async def pour(self, take: Callable[[bytes], None]) -> None:
        """Until it is cancelled."""

        def read() -> None:
            with contextlib.suppress(BlockingIOError):
                for _ in range(_BURST):
                    take(self._socket.recv(_LARGEST))

        await _reading(self._socket.fileno(), read)

    def close(self) -> None:
        self._socket.close()


class SerialLink:
    """A port that is absent at first is an error, unless the link is `patient`."""

    def __init__(self, device: str, baud: int, tally: Tally, patient: bool) -> None:
        self._serial, self._tally = extra("serial", "mavlink"), tally
        self._device, self._baud = device, baud
        self._port: Any = None
        try:
            self._open()
        except (OSError, ValueError, OverflowError) as error:
            if not patient:
                cause = os.strerror(code) if (code := getattr(error, "errno", 0)) else error
                raise UsageError(f"cannot open the serial port {device}: {cause}") from None

    def _open(self) -> None:
        self._port = self._serial.Serial(self._device, self._baud, timeout=0, exclusive=True)

    async def pour(self, take: Callable[[bytes], None]) -> None:
        """Until it is cancelled."""
        while True:
            if self._port:
                with contextlib.suppress(self._serial.SerialException):
                    await _reading(self._port.fileno(), lambda: take(self._port.read(_LARGEST)))
                self.close()
                self._tally.counts["disconnected"] += 1
                self._tally.warn(f"{self._device} has gone; waiting for it to return")
            await asyncio.sleep(_RETRY)
            with contextlib.suppress(OSError, ValueError):
                self._open()
                self._tally.counts["reconnected"] += 1

    def close(self) -> None:
        port, self._port = self._port, None
        if port:
            port.close()


def udp_place(address: str) -> tuple[str, int] | None:
    """Host and port, if it is like udp://HOST:PORT."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(address)
        if address == f"udp://{parts.netloc}" and (host := parts.hostname) and parts.port:
            return {"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), parts.port
    return None


def open_link(
    address: str, tally: Tally, insecure: bool = False, patient: bool = False
) -> UdpLink | SerialLink:
    with contextlib.suppress(ValueError):
        parts = urlsplit(address)
        if place := udp_place(address):
            if not (insecure or is_loopback(place[0])):
                raise UsageError(
                    f"anyone who can reach {address} could send false readings; listen on "
                    "127.0.0.1, or set insecure = true in the rig"
                )
            return UdpLink(address, *place)
        query = {"baud": "57600"} | dict(parse_qsl(parts.query, strict_parsing=True))
        if parts.scheme == "serial" and parts.path and len(query) == 1 and int(query["baud"]) > 0:
            return SerialLink(parts.netloc + parts.path, int(query["baud"]), tally, patient)
    raise UsageError(f"{address!r} is not an address like {_FORMS}")


async def _reading(descriptor: int, read: Callable[[], None]) -> None:
    """Call `read` straight from the event loop, which is quicker than waking a task."""
    loop = asyncio.get_running_loop()
    failed = loop.create_future()

    def ready() -> None:
        try:
            read()
        except Exception as error:
            if not failed.done():
                failed.set_exception(error)

    loop.add_reader(descriptor, ready)
    try:
        await failed
    finally:
        loop.remove_reader(descriptor)
