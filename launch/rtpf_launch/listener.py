"""What the supervisor hears from the nodes."""

import contextlib
from collections.abc import Callable, Sequence

from rtpf.errors import Refused
from rtpf.fields import required
from rtpf_nodes import results, topics, wire
from rtpf_nodes.node import Turns
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Subscriber

_SENT = (*topics.FEEDS, "truth")


class Listener:
    """Passes results on to `kept`, and statuses to `hear`. `t` is the latest stamp of the stream.

    A fleet's topics have no common prefix, and a subscription to all makes the filter compute
    what it otherwise would not. So that one is dropped if the first estimate shows no fleet,
    unless `everything` is needed.
    """

    def __init__(
        self, kept: results.Results, hear: Callable[[str, wire.Fields], None], everything: bool
    ) -> None:
        self._results, self._hear, self._everything = kept, hear, everything
        self.tally, self._wide = Tally("supervisor"), True
        self.t: float | None = None
        self._sent: float | None = None

    def resume(self) -> float | None:
        """The stamp of the source's last message, if there has been one."""
        return self._sent

    async def listen(self, subscriber: Subscriber, endpoints: Sequence[str], name: str) -> None:
        subscriber.connect(endpoints, ["", *results.KINDS, "status/", f"~node/{name}"])
        turns = Turns()
        while True:
            frames = await subscriber.receive()
            with contextlib.suppress(Refused):  # the nodes count garbage
                self._take(frames)
            wide = self._everything or self._results.latest is None
            if wide != self._wide:
                self._wide = wide
                (subscriber.socket.subscribe if wide else subscriber.socket.unsubscribe)("")
            await turns.take()

    def _take(self, frames: list[bytes]) -> None:
        topic = frames[0][: wire.LONGEST_TOPIC].decode(errors="replace")
        vehicle, kind, name, _ = topics.parse(topic)
        if kind not in (*results.KINDS, *_SENT, "status"):
            return
        fields = wire.decode(frames)[1]
        self._everything |= bool(vehicle or (kind == "status" and fields.get("vehicles")))
        if kind == "status":
            return None if vehicle else self._hear(name, fields)
        if kind in results.KINDS:
            self.tally.follow(topic, fields.get("seq"))
            self._results.take(topic, fields)
        if kind != "calibration":
            self.t = required(fields, "t")
            self._sent = self.t if kind in _SENT else self._sent
