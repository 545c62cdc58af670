"""Starts a rig's nodes, lets the source go once all are connected, and stops them all."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable

from rtpf_launch.plan import Planned
from rtpf_nodes import wire
from rtpf_nodes.errors import NodeFailed, UsageError, printable
from rtpf_nodes.node import SOURCES, Turns, acknowledge
from rtpf_nodes.results import Results
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Subscriber

_NAME = "supervisor"
_GRACE = 2.0  # s between asking a node to stop and killing it


class Supervisor:
    """`say` is given each line that a node prints."""

    def __init__(
        self, nodes: dict[str, Planned], results: Results, say: Callable[[str], None]
    ) -> None:
        self.nodes, self.results, self._say = nodes, results, say
        self.statuses: dict[str, wire.Fields] = {}
        self.tally = Tally(_NAME)
        self.started: float | None = None

    async def run(self, subscriber: Subscriber, duration: float | None) -> None:
        """Until the stream has been worked through, or for `duration` (s) from the start."""
        processes: dict[str, asyncio.subprocess.Process] = {}
        tasks: list[asyncio.Task[None]] = []
        try:
            for name, node in self.nodes.items():
                processes[name] = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-u", "-m", "rtpf_launch", *node.arguments),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.STDOUT,
                    start_new_session=True,  # Ctrl-C reaches us alone
                    limit=1 << 24,
                )
            watchers = {n: asyncio.create_task(self._watch(n, p)) for n, p in processes.items()}
            listener = asyncio.create_task(self._listen(subscriber, duration))
            tasks = [*watchers.values(), listener]
            # A source ends by itself, and only its exit status says whether all was well.
            awaited = [listener, *(watchers[name] for name in SOURCES if name in watchers)]
            pending = set(tasks)
            while not all(task.done() for task in awaited):
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                if self._past(duration):
                    break
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.shield(asyncio.gather(*map(_stop, processes.values())))

    async def _watch(self, name: str, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        problem = ""
        async for line in process.stdout:
            text = printable(line.decode(errors="replace").rstrip())
            if text.startswith("rtpf: error: "):
                problem = text.removeprefix("rtpf: error: ")
            else:
                self._say(text)
        status = await process.wait()
        if problem:
            raise UsageError(f"{name}: {problem}")
        if status or name not in SOURCES or self.started is None:
            raise NodeFailed(f"the {name} stopped with status {status}")

    async def _listen(self, subscriber: Subscriber, duration: float | None) -> None:
        topics = ["estimate", "truth", "calibration/", "status/", f"~node/{_NAME}"]
        subscriber.connect([node.endpoint for node in self.nodes.values()], topics)
        turns = Turns()
        while not (self._all_finished() or self._past(duration)):
            topic, fields = wire.decode(await subscriber.receive())
            kind, _, name = topic.partition("/")
            if kind != "status":
                self.tally.follow(topic, fields.get("seq"))
                self.results.take(topic, fields)
            else:
                self.statuses[name] = fields
                acknowledge(subscriber, _NAME, name, fields)
                if self.started is None and self._all_connected():
                    subscriber.mark("node", "start")
                    self.started = time.monotonic()
                if name in SOURCES and fields["state"] == "finished":
                    subscriber.mark("node", "start", False)
            await turns.take()

    def _all_connected(self) -> bool:
        return all(
            name in self.statuses
            and node.subscribers | {_NAME} <= set(self.statuses[name]["subscribers"])
            for name, node in self.nodes.items()
        )

    def _all_finished(self) -> bool:
        return all(self.statuses.get(name, {}).get("state") == "finished" for name in self.nodes)

    def _past(self, duration: float | None) -> bool:
        return bool(duration and self.started and time.monotonic() > self.started + duration)

    def summary(self) -> wire.Fields:
        keys = ("counters", "refused", "last_error", "unfused")
        nodes = {
            name: {key: status[key] for key in keys if key in status}
            for name, status in self.statuses.items()
        }
        counters = [self.tally.counts, *(node["counters"] for node in nodes.values())]
        lost = sum(each.get("lost", 0) for each in counters)
        return self.results.summary() | {"nodes": nodes, "lost_messages": lost}


async def _stop(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.communicate(), _GRACE)
        except TimeoutError:
            process.kill()
            await process.wait()
