"""The messages that wait for a node: whose turn it is, and what is shed when they grow old."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rtpf_nodes import topics
from rtpf_nodes.wire import Fields

_MOST_BYTES = 64 << 20
_OVERHEAD = 500  # bytes that a message takes besides its body
_CALM = 0.5  # s without shedding, after which an overload is over


class Waiting(NamedTuple):
    topic: str
    fields: Fields
    arrived: float
    size: int = 0


class Queue:
    """One vehicle's messages: those that are `spared` come before the `fresh`."""

    def __init__(self) -> None:
        self.spared, self.fresh = deque[Waiting](), deque[Waiting]()
        self.newest: dict[str, Waiting] = {}

    def __len__(self) -> int:
        return len(self.spared) + len(self.fresh)


class Inbox:
    """Gives the turn to the vehicle that has had the least time (start-time fair queueing,
    Goyal, Vin and Cheng 1996).

    A burst may wait for most of `max_age` (s). Once anything has had to be shed, messages wait
    only a tenth of it, since a queue that never drains adds age and saves nothing. `thin` is
    given the overdue messages and a test for those that no newer one follows, and returns those
    to keep.
    """

    def __init__(
        self,
        max_age: float,
        thin: Callable[[list[Waiting], Callable[[Waiting], bool]], list[Waiting]],
    ) -> None:
        self._max_age, self._thin = max_age, thin
        self._queues: dict[str, Queue] = {}
        self._turns: list[tuple[float, int, str]] = []
        self._order, self._used, self._served = itertools.count(), 0.0, ""
        self.count = self._bytes = 0
        self.overloaded_until = -math.inf

    @property
    def full(self) -> bool:
        return self._bytes + _OVERHEAD * self.count > _MOST_BYTES

    def put(self, message: Waiting) -> None:
        vehicle = topics.parse(message.topic).vehicle
        if (queue := self._queues.get(vehicle)) is None:
            queue = self._queues[vehicle] = Queue()
            heapq.heappush(self._turns, (self._used, next(self._order), vehicle))
        queue.fresh.append(message)
        queue.newest[message.topic] = message
        self.count += 1
        self._bytes += message.size

    def take(self, now: float) -> Waiting:
        """The next message. Follow it with `charge`."""
        self._used, _, self._served = heapq.heappop(self._turns)
        queue = self._queues[self._served]
        limit = now - self._max_age * (0.1 if now < self.overloaded_until else 0.8)
        if not queue.spared and queue.fresh[0].arrived < limit:
            self._shed(queue, limit, now)
        message = (queue.spared or queue.fresh).popleft()
        self.count -= 1
        self._bytes -= message.size
        return message

    def charge(self, seconds: float) -> None:
        """The last message took so long."""
        if self._queues[self._served]:
            heapq.heappush(self._turns, (self._used + seconds, next(self._order), self._served))
        else:
            del self._queues[self._served]

    def _shed(self, queue: Queue, limit: float, now: float) -> None:
        overdue = []
        while queue.fresh and queue.fresh[0].arrived < limit:
            overdue.append(queue.fresh.popleft())
        kept = self._thin(overdue, lambda each: queue.newest[each.topic] is each)
        queue.spared.extend(kept)
        self._bytes -= sum(each.size for each in overdue) - sum(each.size for each in kept)
        if shed := len(overdue) - len(kept):
            self.count -= shed
            self.overloaded_until = now + _CALM
