"""The commands that send a stream: `simulate` and `play`."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from rtpf_launch.processes import Sockets, serve
from rtpf_launch.rig import Rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import write_log
from rtpf_nodes.source_node import SourceNode
from rtpf_nodes.wire import Message


def send(
    name: str,
    messages: Iterator[Message],
    publish: str,
    speed: float,
    wait_for: Sequence[str],
    insecure: bool,
    supervised: bool,
) -> None:
    async def work(sockets: Sockets) -> None:
        # A simulator in real time must not be held up by a subscriber that has stalled.
        publisher = sockets.publisher(publish, insecure, lossless=name == "player" or not speed)
        await SourceNode(name, publisher, messages, speed, wait_for).run()
        sockets.linger = None

    serve(work, supervised)


def simulate(
    rig: Rig, publish: str | None, output: Path | None, wait_for: Sequence[str], supervised: bool
) -> None:
    from rtpf import ModelError
    from rtpf_launch.assembly import build_model, build_simulation

    simulation, table = build_simulation(rig, build_model(rig)), rig.simulator
    assert table is not None

    def messages() -> Iterator[Message]:
        try:
            yield from simulation.messages(table.duration or math.inf)
        except ModelError as error:
            raise rig.error("simulator", error) from None

    if output:
        if not table.duration:
            raise UsageError("a log needs an end: give --duration")
        if output.suffix.lower() in (".py", ".toml", ".csv"):
            raise UsageError(
                f"the output is a log in JSON Lines, which does not belong in {output}"
            )
        write_log(output, messages())
    elif endpoint := publish or table.publish:
        send("simulator", messages(), endpoint, table.speed, wait_for, rig.insecure, supervised)
    else:
        raise UsageError("give --publish or --output, or simulator.publish in the rig")
