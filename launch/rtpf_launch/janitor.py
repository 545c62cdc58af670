"""A small process that clears up after the supervisor, however that ends.

It makes the launch's private folder and leads the nodes' process group. When its standard input
closes, it stops the group, removes the folder and kills what is left, itself included. A node
also stops by itself then, but not one that hangs. This file runs without site packages.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

GRACE = 2.0  # s between asking a node to stop and killing it


class Janitor(NamedTuple):
    """Each node joins the `group` and inherits the `token`, which shows that it is still there."""

    folder: str
    group: int
    token: int


@contextmanager
def janitor() -> Iterator[Janitor]:
    watched, token = os.pipe()
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(watched), tempfile.gettempdir()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[watched],
        process_group=0,  # Ctrl-C reaches the supervisor alone
    ) as process:
        os.close(watched)
        assert process.stdout is not None
        folder = os.fsdecode(process.stdout.read())
        try:
            if not folder:
                raise OSError(f"cannot make a folder in {tempfile.gettempdir()}")
            yield Janitor(folder, process.pid, token)
        finally:
            os.close(token)
            shutil.rmtree(folder, ignore_errors=True)  # the janitor may have been killed


def _main(watched: int, parent: str) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    folder = tempfile.mkdtemp(prefix="rtpf-", dir=parent)
    try:
        os.write(1, os.fsencode(folder))
        os.close(1)
        sys.stdin.buffer.read()
        os.killpg(0, signal.SIGCONT)
        # The nodes have seen their own input close. A second signal would cut their ending short.
        select.select([watched], [], [], GRACE)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2])
