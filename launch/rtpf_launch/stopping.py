"""Ending a process on a signal or with its supervisor, even if its work is stuck."""

import asyncio
import contextlib
import ctypes
import fcntl
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STUCK = 1.5  # s that the work has to notice a signal, before SIGALRM ends the process
_TIDYING = 10.0  # s that it then has to save its state and close its files


@contextlib.contextmanager
def cancelled_by_signals(task: asyncio.Task[Any]) -> Iterator[None]:
    """Afterwards, a signal ends the process at once."""

    def cancel() -> None:
        signal.setitimer(signal.ITIMER_REAL, _TIDYING)
        task.cancel()

    def handle(*_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, _STUCK)
        task.get_loop().call_soon_threadsafe(cancel)

    heard, told = os.pipe()
    os.set_blocking(told, False)
    _alarm_when_readable(heard)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    for number in SIGNALS:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        os.close(heard)
        os.close(told)


def end_with_supervisor() -> None:
    """The supervisor holds our standard input open and silent, so its end is the supervisor's."""

    def watch() -> None:
        while select.select([sys.stdin], [], []) and os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    if not sys.stdin.isatty():
        _alarm_when_readable(sys.stdin.fileno())
    threading.Thread(target=watch, daemon=True).start()


def _alarm_when_readable(descriptor: int) -> None:
    """End the process 3 s after there is something to read, with no help from Python.

    Python runs no handler during a compiled call, and no thread if that call holds its lock. So
    the kernel is asked for SIGQUIT, and the handler is C's `alarm`, which takes that signal's
    number for its seconds.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc.alarm)
        fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGQUIT)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)
