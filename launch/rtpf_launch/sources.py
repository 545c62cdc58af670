"""What the commands that send a stream share."""

import math
from collections.abc import Iterable, Iterator, Sequence

from rtpf_launch.processes import Sockets, serve
from rtpf_nodes.access import Access
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import Line
from rtpf_nodes.source_node import Playing, SourceNode
from rtpf_sims.faults import Injector
from rtpf_sims.schedule import Cue, scheduled


def build_injector(faults: Sequence[str], seed: int | None) -> Injector:
    try:
        return Injector(faults, seed or 0)
    except ValueError as error:
        raise UsageError(f"cannot inject {error}") from None


def injected(lines: Iterable[Line], injector: Injector) -> Iterator[Line]:
    """A log's lines in the order in which they would arrive."""
    return (cue[:3] for cue in injector.apply(scheduled((*line, None) for line in lines)))


def send(
    playing: Playing,
    cues: Iterator[Cue],
    injector: Injector,
    publish: str,
    access: Access,
    supervised: bool,
) -> None:
    if not math.isfinite(playing.speed + (playing.start or 0.0)):
        raise UsageError("--speed and --start must be finite")

    async def work(sockets: Sockets) -> None:
        # A simulator in real time must not be held up by a subscriber that has stalled.
        lossless = playing.lossless or playing.name == "player"
        publisher = sockets.publisher(publish, lossless=lossless)
        await SourceNode(playing, publisher, sockets.subscriber(), cues, injector).run()
        sockets.linger = None

    serve(work, supervised, access=access)
