"""What the commands that send a stream share."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rtpf_launch.processes import Sockets, pin, serve
from rtpf_nodes.access import Access
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import Line, write_log
from rtpf_nodes.source_node import Playing, SourceNode
from rtpf_nodes.tally import Tally
from rtpf_sims.faults import Injector
from rtpf_sims.schedule import Cue, scheduled

if TYPE_CHECKING:
    from rtpf_launch.rig import Rig
    from rtpf_launch.rig_tables import SimulatorTable, SourceTable


def build_injector(faults: Sequence[str], seed: int | None) -> Injector:
    try:
        return Injector(faults, seed or 0)
    except ValueError as error:
        raise UsageError(f"cannot inject {error}") from None


def injected(lines: Iterable[Line], injector: Injector) -> Iterator[Line]:
    """A log's lines in the order in which they would arrive."""
    return (cue[:3] for cue in injector.apply(scheduled((*line, None) for line in lines)))


def deliver(
    rig: "Rig",
    table: "SimulatorTable | SourceTable",
    playing: Playing,
    cues: Iterator[Cue],
    injector: Injector,
    publish: str | None,
    output: Path | None,
    supervised: bool,
    tally: Tally | None = None,
) -> None:
    """Send a simulated stream as its `table` says, or write it to the log `output`."""
    if output:
        if not table.duration:
            raise UsageError("a log needs an end: give --duration")
        if output.suffix.lower() in (".py", ".toml", ".csv"):
            raise UsageError(f"the output is a log, which does not belong in {output}")
        cues, start = injector.apply(cues) if table.inject else cues, playing.start or 0.0
        write_log(output, ((cue.topic, cue.fields) for cue in cues if cue.now >= start))
    elif endpoint := publish or table.publish:
        if table.lockstep and not playing.lockstep:
            if not rig.filter.publish:
                raise rig.error(f"{playing.name}.lockstep", "give --lockstep EP, or filter.publish")
            playing = replace(playing, lockstep=[rig.filter.publish])
        playing = replace(playing, speed=table.speed)
        pin(table.core)
        send(playing, cues, injector, endpoint, rig.load_access(), supervised, tally)
    else:
        raise UsageError(f"give --publish or --output, or {playing.name}.publish in the rig")


def send(
    playing: Playing,
    cues: Iterator[Cue],
    injector: Injector,
    publish: str,
    access: Access,
    supervised: bool,
    tally: Tally | None = None,
) -> None:
    if not math.isfinite(playing.speed + (playing.start or 0.0)):
        raise UsageError("--speed and --start must be finite")

    async def work(sockets: Sockets) -> None:
        # A simulator in real time must not be held up by a subscriber that has stalled.
        lossless = playing.lossless or playing.name == "player"
        publisher = sockets.publisher(publish, lossless=lossless)
        await SourceNode(playing, publisher, sockets.subscriber(), cues, injector, tally).run()
        sockets.linger = None

    serve(work, supervised, access=access)
