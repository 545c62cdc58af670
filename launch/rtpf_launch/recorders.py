"""The `record` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rtpf_launch.processes import Sockets, serve
from rtpf_nodes.access import Access
from rtpf_nodes.consumer import Feed
from rtpf_nodes.errors import UsageError, printable
from rtpf_nodes.logs import is_recording
from rtpf_nodes.recording import Writer
from rtpf_nodes.recording.recorder import Recorder, RecorderNode


class Order(NamedTuple):
    """What to record, where, and for how long (s)."""

    endpoints: Sequence[str]
    output: Path
    topics: Sequence[str]
    duration: float | None
    publish: str | None
    resume: bool
    follows: Sequence[str]


def run_recorder(order: Order, access: Access, supervised: bool) -> None:
    if not is_recording(order.output):
        raise UsageError(f"a recording's name ends in .mcap, and {order.output} does not")
    if order.duration is not None and not order.duration > 0:
        raise UsageError("--duration must be above 0")

    async def work(sockets: Sockets) -> None:
        # The sockets come first, so that a wrong endpoint leaves no file in the way.
        publisher = sockets.publisher(order.publish) if order.publish else None
        feed = Feed(sockets.subscriber(), order.endpoints, order.follows)
        recorder = Recorder(feed, order.topics)
        with Writer(order.output, order.resume) as writer:
            try:
                if publisher:
                    await RecorderNode(recorder, writer, publisher, order.duration).run()
                else:
                    await recorder.record(writer, order.duration)
            finally:
                if not supervised:
                    counts = {"recorded": 0, **recorder.tally.counts, **recorder.tally.refused}
                    said = ", ".join(f"{count} {name}" for name, count in counts.items())
                    print(printable(f"{writer.path}: {said}"), file=sys.stderr)

    serve(work, supervised, access=access)
