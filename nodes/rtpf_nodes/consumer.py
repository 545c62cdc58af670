"""A node that works on messages: one loop takes them in, obeys commands and does the chores."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rtpf.errors import ModelError, Refused
from rtpf_nodes import topics, wire
from rtpf_nodes.commands import Acknowledgements
from rtpf_nodes.inbox import Inbox, Waiting
from rtpf_nodes.node import Node, acknowledge
from rtpf_nodes.silence import Silence
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import PATIENCE, Publisher, Subscriber
from rtpf_nodes.wire import Fields

_CHORES = 0.05  # s between rounds of them
_DRAINING = 0.02  # s for which a flood may keep the node from working
_LAPSE = 3.0  # s without the status of a lossless source, after which it has gone


class Feed(NamedTuple):
    """Where a node's messages come from. It has finished when the nodes it `follows` have."""

    subscriber: Subscriber
    endpoints: Sequence[str]
    follows: Sequence[str]


class Consumer(Node):
    """Messages wait in its `inbox` for at most `max_age` (s).

    They wait in the socket instead, and none is shed, if that is infinite or a source's status
    says that it is `lossless`. The methods that are given a message may raise `Refused` or
    `ModelError`, which cost that message alone.
    """

    def __init__(
        self, name: str, publisher: Publisher, tally: Tally, feed: Feed, max_age: float = math.inf
    ) -> None:
        super().__init__(name, publisher, tally)
        self.subscriber, self._sources = feed.subscriber, feed.endpoints
        self.subscriber.tally = tally
        self._unfinished, self._ending = set(feed.follows), False
        self.lossless = {name: math.inf} if max_age == math.inf else {}
        """Those for whose sake nothing is shed, and when that lapses."""
        self.inbox, self._acknowledgements = Inbox(max_age, self.thin), Acknowledgements()
        self.silence = Silence(time.perf_counter())
        self.due = math.inf
        """When `tick` must next be called."""
        self.pressed = False
        """Whether to look for others behind the next message, which costs a system call."""

    @abstractmethod
    def topics(self) -> Iterable[str]:
        """The prefixes to subscribe to."""

    @abstractmethod
    def admits(self, topic: str, fields: Fields) -> bool:
        """Whether a message is for this node. It is asked on arrival."""

    @abstractmethod
    async def take(self, topic: str, fields: Fields, arrived: float) -> None: ...

    @abstractmethod
    def obey(self, topic: str, fields: Fields) -> None:
        """Carry out a command."""

    def thin(self, overdue: list[Waiting], is_newest: Callable[[Waiting], bool]) -> list[Waiting]:
        """Which of one vehicle's overdue messages to keep: commands, and each topic's newest."""
        kept = [each for each in overdue if is_newest(each) or self._commands_us(each.topic)]
        self.tally.counts["shed"] += len(overdue) - len(kept)
        return kept

    def refuse(self, error: Refused | ModelError, topic: str, fields: Fields) -> None:
        self.tally.refuse(error, topic)

    def idle(self) -> bool:
        """Do a little of the work that can wait. Returns whether there was any."""
        return False

    def chores(self, now: float) -> None:
        """Called between messages, some twenty times a second."""

    def tick(self, now: float) -> None:
        """Called between messages, once `due` has come."""

    def greet(self) -> None:
        """Called between messages, when the subscriptions may have changed."""

    def finish(self) -> None:
        """The stream has ended, and all of it has been taken."""

    def hear(self, node: str, status: Fields) -> None:
        acknowledge(self.subscriber, self.name, node, status)
        if node in self._unfinished and status.get("state") == "finished":
            self._unfinished.remove(node)
            self._ending = not self._unfinished
        going = status.get("lossless") is True and status.get("state") != "finished"
        if going and (node in self.lossless or len(self.lossless) < 100):
            self.lossless[node] = max(self.lossless.get(node, 0.0), time.perf_counter() + _LAPSE)
        elif node != self.name:
            self.lossless.pop(node, None)

    def status(self) -> Fields:
        own = {"stale": self.silence.is_long(time.perf_counter()), "waiting": self.inbox.count}
        return super().status() | own | {"commands": list(self._acknowledgements.latest)}

    async def work(self) -> None:
        subscriber, inbox, chores = self.subscriber, self.inbox, 0.0
        own = ["status/", f"command/{self.name}", f"~node/{self.name}"]
        subscriber.connect(self._sources, [*self.topics(), *own])
        self.state = "ready"
        self.report()
        while True:
            frames = None if inbox.count else await self._next()
            if self.ungreeted:
                self.ungreeted = False
                self.greet()
            if inbox.count:
                self._drain()
                message = inbox.take(began := time.perf_counter())
                await self._handle(*message[:3])
                inbox.charge(time.perf_counter() - began)
            elif frames and (first := self._admit(frames)):
                pressed, self.pressed = self.pressed, False
                if pressed and not self.lossless and subscriber.readable():
                    inbox.put(first)
                else:
                    await self._handle(*first[:3])
            self.publisher.refresh()
            if (now := time.perf_counter()) >= self.due:
                self.tick(now)
            if now >= chores:
                chores = now + _CHORES
                self.chores(now)
            while self.publisher.requests:
                self._take_request(self.publisher.requests.popleft())
            await self.turns.take()

    async def _next(self) -> list[bytes] | None:
        subscriber = self.subscriber
        if subscriber.readable():
            self.pressed = True
            return subscriber.take()
        if self.idle():
            return None
        if self._ending:
            self.finish()
            self._ending, self.state = False, "finished"
            self.report()
        left = self.due - (now := time.perf_counter())
        if self.lossless:  # only here, since a backlog delays a source's status too
            self.lossless = {node: until for node, until in self.lossless.items() if until > now}
        if left > 2 * PATIENCE and (frames := subscriber.expect()):
            return frames
        return await subscriber.within(min(self.due - time.perf_counter(), _CHORES))

    def _drain(self) -> None:
        subscriber, inbox, until = self.subscriber, self.inbox, time.perf_counter() + _DRAINING
        while not (self.lossless or inbox.full) and subscriber.readable():
            if message := self._admit(subscriber.take()):
                inbox.put(message)
            if time.perf_counter() > until:
                break

    def _admit(self, frames: list[bytes]) -> Waiting | None:
        arrived, topic, fields = time.perf_counter(), "a message", Fields()
        try:
            topic, fields = wire.decode(frames)
            if topic.startswith("status/"):
                self.hear(topic.removeprefix("status/"), fields)
            elif self.admits(topic, fields) or self._commands_us(topic):
                return Waiting(topic, fields, arrived, len(frames[1]))
        except Refused as error:
            self.refuse(error, topic, fields)
        return None

    def _commands_us(self, topic: str) -> bool:
        return topics.parse(topic)[1:3] == ("command", self.name)

    def _take_request(self, frames: list[bytes]) -> None:
        """A command that a client has sent to our publisher."""
        try:
            topic, fields = wire.decode(frames)
            if not self._commands_us(topic):
                raise Refused("unknown_topic", f"{topic!r} is not command/{self.name}")
        except Refused as error:
            self.tally.refuse(error, "a request")
        else:
            waiting = Waiting(topic, fields | {"t": self.t}, time.perf_counter())
            self.inbox.put(waiting)
            self.publisher.send(topic, dict(waiting.fields))  # or no recorder would see it

    async def _handle(self, topic: str, fields: Fields, arrived: float) -> None:
        try:
            if topics.parse(topic).kind == "command":
                self._command(topic, fields)
            else:
                await self.take(topic, fields, arrived)
        except (Refused, ModelError) as error:
            self.refuse(error, topic, fields)

    def _command(self, topic: str, fields: Fields) -> None:
        try:
            self._acknowledgements.carry_out(self.obey, self.tally, topic, fields)
        finally:
            self.report()
