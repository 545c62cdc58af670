"""The `view` command, and the page that goes with a launch."""

import asyncio
import contextlib
import importlib.util
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

from rtpf_launch.child import Child
from rtpf_launch.janitor import Janitor
from rtpf_launch.processes import Sockets, serve
from rtpf_nodes import endpoints
from rtpf_nodes.access import Access
from rtpf_nodes.errors import UsageError

if TYPE_CHECKING:
    from rtpf_launch.pages.watcher import Watcher

_USUAL_PORT = 5006
_PATIENCE = 3.0  # s


def sources_of(targets: Sequence[str], access: Access) -> tuple[list[str], Access]:
    """Each target is an endpoint, or a rig that states its nodes' endpoints."""
    sources = [each for each in targets if (":" in each or each.isdigit()) and ".toml" not in each]
    for name in set(targets) - set(sources):
        from rtpf_launch.rig import load_rig

        rig = load_rig(name)
        tables = rig.sender and getattr(rig, rig.sender), rig.filter, rig.calibrator, rig.recorder
        if not (sources or rig.filter.publish or rig.calibrator.publish):
            advice = "give the endpoints that `rtpf launch` shows, or launch with --view"
            raise rig.error("filter.publish", f"it is missing; {advice}")
        sources += rig.outside + [table.publish for table in tables if table and table.publish]
        access = access if access.key else rig.load_access()
    return [*map(endpoints.checked, dict.fromkeys(sources))], access


def _listening(port: int | None) -> socket.socket:
    """Without a `port`, the usual one or else any."""
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"cannot serve the page on port {port}: {cause}") from None


def _address(listening: socket.socket) -> str:
    return "http://{}:{}/".format(*listening.getsockname())


def view(
    sources: Sequence[str],
    access: Access,
    port: int | None,
    window: float,
    duration: float | None,
    supervised: bool,
) -> None:
    def explain(watcher: "Watcher") -> None:
        if not (watcher.run.nodes or watcher.run.stories):
            print(f"No node has been heard at {', '.join(sources)}; still waiting", flush=True)

    async def work(sockets: Sockets) -> None:
        from rtpf_launch.pages.watcher import Watcher

        watcher = Watcher(sockets.subscriber(), sources, window)
        from rtpf_launch.pages.live import served

        os.nice(5)  # on a busy computer the nodes come first
        with served(watcher, listening), contextlib.suppress(TimeoutError):
            if not supervised:
                print(f"The live page is at {_address(listening)}", flush=True)
                asyncio.get_running_loop().call_later(_PATIENCE, explain, watcher)
            async with asyncio.timeout(duration):
                await watcher.listen()

    with _listening(port) as listening:
        serve(work, supervised, access=access)


@contextlib.asynccontextmanager
async def beside(
    sources: Sequence[str], access: Access, janitor: Janitor, say: Callable[[str], None]
) -> AsyncIterator[None]:
    """A page in a process of its own, on which no node waits."""
    if not importlib.util.find_spec("bokeh"):
        say('there is no live page; for that, in a clone of rtpf, run pip install ".[view]"')
        yield
        return
    with _listening(None) as probe:
        port, address = probe.getsockname()[1], _address(probe)
    keys = [each for each in access.arguments() if each.startswith(("--key", "--trust"))]
    child = Child(say)
    await child.start(["view", *sources, *keys, f"--port={port}", "--supervised"], janitor)
    say(f"The live page is at {address}")
    try:
        yield
    finally:
        if child.status:
            say(f"the live page {child.fate()}: {child.problem}")
        await asyncio.shield(child.stop())
