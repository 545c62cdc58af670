"""One process of a node."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Sequence

from rtpf_launch.janitor import GRACE, Janitor
from rtpf_nodes.errors import printable

TICK = 0.05  # s between looks at a process
_ERROR = "rtpf: error: "


class Child(asyncio.SubprocessProtocol):
    """`say` is given each line that it prints, but for its last words, which are its `problem`."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, say: Callable[[str], None]) -> None:
        self.problem, self._say, self._pending = "", say, b""
        self._exited, self._closed = asyncio.Event(), asyncio.Event()

    async def start(self, arguments: Sequence[str], janitor: Janitor) -> None:
        """The node stops when the pipe to its standard input closes."""
        self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: self,
            *(sys.executable, "-P", "-u", "-m", "rtpf_launch", *arguments),
            stderr=asyncio.subprocess.STDOUT,
            process_group=janitor.group,
            pass_fds=[janitor.token],
        )

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        if len(self._pending) > 1 << 16:
            lines, self._pending = [*lines, self._pending], b""
        for line in lines:
            text = printable(line.decode(errors="replace").rstrip())
            if text.startswith(_ERROR):
                self.problem = text.removeprefix(_ERROR)
            else:
                self._say(text)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            if self._pending:
                self.pipe_data_received(fd, b"\n")
            self._closed.set()

    def process_exited(self) -> None:
        self._exited.set()

    async def ends_within(self, seconds: float) -> bool:
        if await _within(self._exited, seconds):
            await _within(self._closed, 0.5)  # a process that the model started may keep it open
            self._transport.close()
        return self._exited.is_set()

    @property
    def status(self) -> int | None:
        return self._transport.get_returncode()

    def fate(self) -> str:
        if self.status and self.status < 0:
            return f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"stopped with status {self.status}"

    def send(self, number: int) -> None:
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._transport.get_pid(), number)

    async def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.send(number)
            if await self.ends_within(GRACE):
                return


async def _within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
