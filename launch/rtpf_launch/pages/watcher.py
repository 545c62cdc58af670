"""The subscriber behind the live page. It asks for nothing that makes a node work, but a cloud."""

import asyncio
import time
from collections.abc import Sequence

from rtpf.errors import Refused
from rtpf_launch.pages.curves import Extent
from rtpf_launch.pages.run import Run
from rtpf_nodes import topics, wire
from rtpf_nodes.transport import ONLOOKER, Subscriber

_POINTS = 500
_UNMATCHED = 10_000
_NAP, _TURN = 0.02, 0.05  # s; waking for each message would take time from the nodes
_STORY = ("estimate", "truth", "calibration/")


class Watcher:
    """It follows the topics with no vehicle, and the vehicles that pages have chosen.

    A curve covers the last `window` (s) of source time, or its last 500 values if they are older.
    """

    def __init__(self, subscriber: Subscriber, endpoints: Sequence[str], window: float) -> None:
        self._subscriber, self.endpoints = subscriber, endpoints
        self.run = Run(lambda vehicle: Extent(_POINTS, window), _UNMATCHED)
        self._choices: dict[object, str] = {}
        subscriber.connect(endpoints, [*_STORY, "status/", "scene", f"~{ONLOOKER}/view"])

    def choose(self, page: object, vehicle: str | None) -> None:
        """None, once the page has closed."""
        before = set(self._choices.values())
        self._choices.pop(page, None)
        if vehicle is not None:
            self._choices[page] = vehicle
        now, socket = set(self._choices.values()), self._subscriber.socket
        for changed in before ^ now:
            for local in ("cloud", *(_STORY if changed else ())):
                (socket.subscribe if changed in now else socket.unsubscribe)(
                    topics.of(changed, local)
                )
            if changed:
                self.run.stories.pop(changed, None)

    async def listen(self) -> None:
        subscriber = self._subscriber
        while True:
            self.run.now = time.monotonic()
            until = self.run.now + _TURN
            while (waiting := subscriber.readable()) and time.monotonic() < until:
                self._take(subscriber.take())
            await asyncio.sleep(0 if waiting else _NAP)

    def _take(self, frames: list[bytes]) -> None:
        try:
            topic, fields = wire.decode(frames)
        except Refused:
            self.run.odd += 1
            return
        if (vehicle := topics.parse(topic).vehicle) == "" or vehicle in self._choices.values():
            self.run.take(topic, fields)
