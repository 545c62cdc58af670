"""A node that sends a stream at its own pace: the simulator, and the log player."""

import asyncio
import itertools
import math
import time
from collections.abc import Iterable, Iterator

from rtpf.errors import Refused
from rtpf.fields import LARGEST
from rtpf_nodes.errors import UsageError
from rtpf_nodes.node import Node
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Publisher
from rtpf_nodes.wire import Message

_SETTLE = 0.1  # s without a new subscription, after which a stranger has made all of its own


class SourceNode(Node):
    """Sends `messages` at `speed` times their own clock; 0 is as fast as they are taken.

    It starts once the nodes in `wait_for` have subscribed or, with none named, once anyone has.
    """

    def __init__(
        self,
        name: str,
        publisher: Publisher,
        messages: Iterator[Message],
        speed: float,
        wait_for: Iterable[str],
    ) -> None:
        super().__init__(name, publisher, Tally(name))
        self._speed, self._wait_for = speed, set(wait_for)
        first = next(messages)  # so that a wrong file is reported before anyone is waited for
        self._first_topic, self._messages = first[0], itertools.chain([first], messages)

    async def work(self) -> None:
        self.state = "ready"
        self.report()
        await self._await_subscribers()
        try:
            await self._send_all()
        except UsageError:
            await self._finish()
            raise
        await self._finish()

    async def _await_subscribers(self) -> None:
        publisher = self.publisher
        if self._wait_for:
            await publisher.until(lambda: self._wait_for <= publisher.marks("node"))
            return
        await publisher.until(
            lambda: (
                publisher.wanted(self._first_topic)
                or any(prefix.startswith((b"meas", b"input")) for prefix in publisher.prefixes)
            )
        )
        known: set[bytes] = set()
        while known != publisher.prefixes:
            known = set(publisher.prefixes)
            await asyncio.sleep(_SETTLE)

    async def _send_all(self) -> None:
        began, played, latest = time.perf_counter(), 0.0, math.nan
        for topic, fields in self._messages:
            t = fields["t"]
            if isinstance(t, int | float) and abs(t) < LARGEST:
                # Time played never falls: a late stamp is sent at once.
                played += t - latest if t > latest else 0.0
                self.t = latest = latest if t < latest else t
            if self._speed and (wait := began + played / self._speed - time.perf_counter()) > 0:
                await asyncio.sleep(wait)
            try:
                while not self.publisher.send(topic, fields):
                    await asyncio.sleep(0.002)
            except (OverflowError, ValueError) as error:
                raise UsageError(f"cannot send {topic!r} at t = {t}: {error}") from None
            self.tally.counts["sent"] += 1
            if topic != "truth" and self._wait_for and not self.publisher.wanted(topic):
                self.tally.refuse(Refused("unknown_topic", "no node listens to it"), repr(topic))
            await self.turns.take()

    async def _finish(self) -> None:
        """Stay until our own nodes have read everything: over ipc, closing discards the rest."""
        self.state, publisher = "finished", self.publisher
        while not self.report():
            await asyncio.sleep(0.002)
        await publisher.until(lambda: publisher.marks("node") <= publisher.marks("done"))
