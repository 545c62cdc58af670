"""Looking at a stream."""

from collections.abc import Sequence

from rtpf.errors import Refused
from rtpf_nodes import wire
from rtpf_nodes.logs import as_line
from rtpf_nodes.node import Turns
from rtpf_nodes.tally import Tally
from rtpf_nodes.transport import Subscriber


async def echo(
    subscriber: Subscriber, endpoints: Sequence[str], topics: Sequence[str], count: int | None
) -> None:
    """Print messages as the lines of a log. `topics` are whole topics or their first levels."""
    subscriber.connect(endpoints, topics or [""])
    levels = tuple(topic.rstrip("/") + "/" for topic in topics) or ("",)
    tally, turns = Tally("echo"), Turns()
    while count is None or tally.counts["shown"] < count:
        try:
            topic, fields = wire.decode(await subscriber.receive())
            if f"{topic}/".startswith(levels):
                print(as_line(topic, fields), flush=True)
                tally.counts["shown"] += 1
        except Refused as error:
            tally.refuse(error, "a message")
        await turns.take()
