"""Starts a rig's nodes, lets the source go once all are connected, and keeps them running."""

import asyncio
import itertools
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from rtpf_launch import outside
from rtpf_launch.child import TICK, Child
from rtpf_launch.janitor import Janitor
from rtpf_launch.listener import NAME, Listener
from rtpf_launch.lives import LOOP, Lives
from rtpf_launch.plan import Planned
from rtpf_launch.processes import Sockets
from rtpf_nodes.errors import NodeFailed, UsageError
from rtpf_nodes.node import SOURCES
from rtpf_nodes.results import Results
from rtpf_nodes.wire import Fields

_HOPELESS = 10  # deaths in a row, at which a launch that should end is given up
_STARTING = 540.0  # s of further patience for a start, which may compile
_SLOW_START = 6.0  # s, after which the wait is explained


class Supervisor:
    """`say` is given each line for the user. A node hangs if it is silent for `patience` (s).

    A launch that is `finite` fails if a node cannot be kept running; any other keeps trying.
    """

    def __init__(
        self,
        nodes: dict[str, Planned],
        results: Results,
        say: Callable[[str], None],
        patience: float,
        finite: bool,
    ) -> None:
        self.nodes, self.results, self._say = nodes, results, say
        self._patience, self._finite = patience, finite
        self.lives = {name: Lives(name) for name in nodes}
        self._source = next((name for name in nodes if name in SOURCES), None)
        self._children: dict[str, Child] = {}
        everything = self._source in ("player", "source")
        self._listener = Listener(results, self._hear, everything)
        self._began: float | None = None
        self._going, self._started, self._ended = False, asyncio.Event(), asyncio.Event()

    async def run(
        self, sockets: Sockets, janitor: Janitor, duration: float | None, foreign: Sequence[str]
    ) -> None:
        """Until the stream has been worked through, or for `duration` (s) from the start.

        `foreign` has the endpoints of sources that are not the rig's own.
        """
        self._subscriber, listener = sockets.subscriber(), self._listener
        source = [node.endpoint for node in self.nodes.values() if node.kind in SOURCES]
        others = [node.endpoint for node in self.nodes.values() if node.kind not in SOURCES]
        keepers = {name: asyncio.create_task(self._keep(name, janitor)) for name in self.nodes}
        tasks = [
            *keepers.values(),
            asyncio.create_task(listener.follow_source(self._subscriber, source)),
            asyncio.create_task(listener.follow_nodes(sockets.subscriber(), others)),
            asyncio.create_task(self._explain_slow_start()),
        ]
        if not self._source:
            tasks.append(asyncio.create_task(self._attend_outside(sockets, foreign)))
        try:
            # A source ends by itself, and only its exit status says whether all was well.
            while not (keepers[self._source].done() if self._source else self._ended.is_set()):
                await asyncio.wait(
                    [task for task in tasks if not task.done()],
                    timeout=TICK,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for task in filter(asyncio.Task.done, tasks):
                    task.result()
                if duration and self._began and time.monotonic() > self._began + duration:
                    break
            for lives in self.lives.values():
                if lives.streak >= LOOP:
                    raise NodeFailed(_crash_loop(lives))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.shield(asyncio.gather(*map(Child.stop, self._children.values())))

    async def _explain_slow_start(self) -> None:
        await asyncio.sleep(_SLOW_START)
        if starting := [name for name, lives in self.lives.items() if not lives.last]:
            self._say(f"the {starting[0]} is still starting; a first start compiles kernels")

    async def _attend_outside(self, sockets: Sockets, endpoints: Sequence[str]) -> None:
        """Hold sources that are not the rig's own until the start, and hear their truth."""
        subscriber = sockets.subscriber()
        # One node needs no hold, and a plain publisher would take our subscription for that node's.
        if len(self.nodes) > 1:
            subscriber.connect(endpoints, [f"~hold/{NAME}"])
        await self._started.wait()
        subscriber.connect(endpoints, ["truth"])
        subscriber.mark("hold", NAME, False)
        await asyncio.gather(
            self._listener.follow(subscriber),
            outside.advise(sockets.subscriber(), endpoints, self._say, self._heard_any),
        )

    def _heard_any(self) -> bool:
        return bool(self.results.latest or self.results.fleet())

    async def _keep(self, name: str, janitor: Janitor) -> None:
        """Run a node again and again, until the stream has ended."""
        node, lives = self.nodes[name], self.lives[name]
        for life in itertools.count():
            child = Child(self._say)
            await child.start(
                node.command(life, self._listener.bookmark, Path(janitor.folder)), janitor
            )
            self._children[name] = child
            cause = await self._outlive(child, lives)
            if child.problem:
                raise UsageError(f"{name}: {child.problem}")
            if self._ended.is_set():
                return
            if not (life or lives.status):
                raise NodeFailed(f"the {name} {cause} before it was ready")
            delay = lives.die(cause)
            if name == self._source or self._lossless():
                self._let_go(False)
            if self._finite and lives.streak >= _HOPELESS:
                raise NodeFailed(_crash_loop(lives))
            if lives.streak < LOOP:
                self._say(f"the {name} {cause}; restarting it in {delay:g} s")
            elif lives.streak == LOOP or lives.streak.bit_count() == 1:
                self._say(f"{_crash_loop(lives)}; still restarting it")
            await asyncio.sleep(delay)
            while name == self._source and self._subscriber.readable():  # for the bookmark
                await asyncio.sleep(0)

    async def _outlive(self, child: Child, lives: Lives) -> str:
        """Returns how the process ended."""
        while not await child.ends_within(TICK):
            # Counted in ticks, so that a supervisor that was itself suspended blames no one.
            lives.silence = 0.0 if self._held_back(lives) else lives.silence + TICK
            if lives.silence > (limit := self._patience + (0 if lives.status else _STARTING)):
                child.send(signal.SIGKILL)
                await child.stop()
                return f"sent no heartbeat for {limit:g} s"
        return child.fate()

    def _held_back(self, lives: Lives) -> bool:
        """A player cannot send even a heartbeat while a subscriber is behind."""
        others = [each.status for each in self.lives.values() if each is not lives]
        return (
            lives.name == self._source
            and bool(lives.status)
            and not self._ended.is_set()
            and any(status.get("stale") is False for status in others)
        )

    def _hear(self, name: str, status: Fields) -> None:
        lives = self.lives.get(name)
        if lives is None or not lives.hear(status, self._listener.t) or self._ended.is_set():
            return
        if all(each.finished for each in self.lives.values()):
            # Until now the source has stayed, so that a restarted node could hear of the end.
            self._ended.set()
            self._let_go(False)
            self._subscriber.mark("done", NAME)
        elif not self._going and self._all_connected():
            self._let_go(True)
            self._began = self._began or time.monotonic()
            self._started.set()

    def _lossless(self) -> bool:
        return bool(self._source and self.lives[self._source].last.get("lossless"))

    def _let_go(self, going: bool) -> None:
        if going != self._going:
            self._going = going
            self._subscriber.mark("node", "start", going)

    def _all_connected(self) -> bool:
        """After the start, a source in real time does not wait for a node that is down."""
        waits = not self._began or self._lossless()
        due = {name for name, lives in self.lives.items() if lives.status or waits}
        return all(
            (self.nodes[name].subscribers & due) | {NAME}
            <= set(self.lives[name].status.get("subscribers", ()))
            for name in due | {self._source}
            if name
        )

    def summary(self) -> Fields:
        nodes = {name: lives.summary() for name, lives in self.lives.items() if lives.last}
        counters = [self._listener.tally.counts, *(node["counters"] for node in nodes.values())]
        return self.results.summary() | {
            "nodes": nodes,
            "lost_messages": sum(each.get("lost", 0) for each in counters),
            "restarts": [each for lives in self.lives.values() for each in lives.restarts],
        }


def _crash_loop(lives: Lives) -> str:
    return (
        f"the {lives.name} is in a crash loop: it has died {lives.streak} times in a row, "
        f"and last {lives.restarts[-1]['cause']}"
    )
