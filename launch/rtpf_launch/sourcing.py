"""The `source` command."""

import itertools
import math
from contextlib import closing
from pathlib import Path

from rtpf_launch import assembly, mapped, sources
from rtpf_launch.processes import Sockets, pin, serve
from rtpf_launch.rig import Rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.source_node import Playing
from rtpf_nodes.sources import formats
from rtpf_nodes.sources.links import open_link
from rtpf_nodes.sources.live import Listening, LiveNode
from rtpf_nodes.tally import Tally
from rtpf_sims.schedule import in_order


def source(
    rig: Rig,
    playing: Playing,
    publish: str | None,
    output: Path | None,
    supervised: bool,
    memory: Path | None = None,
) -> None:
    """`memory` is a file in which a live source leaves its origin for its successor."""
    tally, model = Tally("source"), assembly.model_if_any(rig)
    built, table = mapped.build_format(rig, model, tally), rig.source
    assert table is not None
    mapper = mapped.build_mapper(rig, model, tally)
    injector = sources.build_injector(table.inject, rig.seed if table.seed is None else table.seed)
    publish = publish or table.publish
    if table.format in formats.GENERATED:
        end = table.duration or math.inf
        records = itertools.takewhile(lambda record: record.t <= end, built)
        cues = in_order(built.disturb(line[1:] for line in mapper.read(records, table.format)))
        if playing.skip:
            tally.warn(f"flies the same flight again, to go on after message {playing.skip}")
        sources.deliver(rig, table, playing, cues, injector, publish, output, supervised, tally)
        return
    if output or table.lockstep or playing.lockstep:
        raise UsageError("a live source has no lock-step or log of its own; see `rtpf record`")
    if not table.listen:
        raise rig.error("source.listen", "it is missing; give it, or --listen")
    if not publish:
        raise UsageError("give --publish, or source.publish in the rig")
    listening = Listening(table.listen, playing.wait_for, table.duration, table.silence, memory)
    restarted = bool(memory and memory.exists())
    pin(table.core)
    if any("latitude" in each.fields or each.function for each in rig.map):
        LocalFrame(0.0, 0.0)  # loads its library, so that the first fix does not wait for that

    async def work(sockets: Sockets) -> None:
        publisher = sockets.publisher(publish)
        await LiveNode(listening, publisher, link, built, mapper, injector).run()

    with closing(open_link(table.listen, tally, rig.insecure, patient=restarted)) as link:
        serve(work, supervised, access=rig.load_access())
