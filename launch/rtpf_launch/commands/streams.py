"""Sending a stream."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rtpf_launch.options import (
    Allow,
    Changes,
    Core,
    Duration,
    Inject,
    Insecure,
    Key,
    Listen,
    Log,
    Publish,
    RigName,
    Seed,
    Speed,
    Supervised,
    Trust,
    WaitFor,
    access_from,
    inject_change,
    listen_change,
    table_changes,
)
from rtpf_nodes.errors import UsageError

Start = Annotated[float | None, Option(metavar="T", help="Skip to this source time.")]
Skip = Annotated[int, Option(hidden=True)]
Lockstep = Annotated[
    list[str] | None, Option(metavar="EP", help="Wait for each answer of the filter there.")
]


def simulate(
    rig: RigName,
    publish: Publish = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write a log instead.")] = None,
    duration: Duration = None,
    speed: Speed = None,
    seed: Seed = None,
    changes: Changes = None,
    inject: Inject = None,
    start: Start = None,
    lockstep: Lockstep = None,
    wait_for: WaitFor = None,
    skip: Skip = 0,
    truths: Annotated[Path | None, Option(hidden=True)] = None,
    core: Core = None,
    supervised: Supervised = False,
) -> None:
    """Run a rig's simulator node alone, or write its messages to a log."""
    from rtpf_launch.rig import load_rig
    from rtpf_nodes.sources.formats import GENERATED

    generator = load_rig(rig, changes or []).source
    name = "source" if generator and generator.format in GENERATED else "simulator"
    given = table_changes(name, duration=duration, speed=speed, seed=seed, core=core)
    loaded = load_rig(rig, [*(changes or []), *given, *inject_change(name, inject)])

    from rtpf_launch import simulating, sourcing
    from rtpf_nodes.source_node import Playing

    playing = Playing(name, 1.0, start, wait_for or [], lockstep or [], skip)
    if name == "source":
        sourcing.source(loaded, playing, publish, output, supervised)
    else:
        simulating.simulate(loaded, playing, publish, output, supervised, truths)


def source(
    rig: RigName,
    publish: Publish = None,
    listen: Listen = None,
    duration: Duration = None,
    speed: Speed = None,
    seed: Seed = None,
    changes: Changes = None,
    inject: Inject = None,
    lockstep: Lockstep = None,
    wait_for: WaitFor = None,
    skip: Skip = 0,
    memory: Annotated[Path | None, Option(hidden=True)] = None,
    core: Core = None,
    supervised: Supervised = False,
) -> None:
    """Run a rig's source node alone: an outside program's data, through the rig's map."""
    from rtpf_launch.rig import load_rig

    given = table_changes("source", duration=duration, speed=speed, seed=seed, core=core)
    given += inject_change("source", inject)
    loaded = load_rig(rig, [*listen_change(rig, listen), *(changes or []), *given])

    from rtpf_launch import sourcing
    from rtpf_nodes.source_node import Playing

    playing = Playing("source", 1.0, None, wait_for or [], lockstep or [], skip)
    sourcing.source(loaded, playing, publish, None, supervised, memory)


def play(
    log: Log,
    publish: Annotated[str, Option(metavar="EP", help="Such as tcp://127.0.0.1:5600.")],
    rig: Annotated[str | None, Option(help="Its map reads an outside format.")] = None,
    changes: Changes = None,
    speed: Speed = 1.0,
    inject: Inject = None,
    seed: Seed = None,
    start: Start = None,
    lockstep: Lockstep = None,
    wait_for: WaitFor = None,
    core: Core = None,
    key: Key = None,
    allow: Allow = None,
    trust: Trust = None,
    insecure: Insecure = False,
    refitted: Annotated[list[str] | None, Option(hidden=True)] = None,
    skip: Skip = 0,
    supervised: Supervised = False,
) -> None:
    """Send a log's messages once someone subscribes, losing none at any speed."""
    from rtpf_launch import sources
    from rtpf_launch.processes import pin
    from rtpf_nodes.logs import read_arrivals
    from rtpf_nodes.source_node import Playing
    from rtpf_nodes.sources.formats import reader_of
    from rtpf_nodes.tally import Tally
    from rtpf_sims.schedule import scheduled

    playing = Playing("player", speed or 0.0, start, wait_for or [], lockstep or [], skip)
    tally, lines = Tally("player"), read_arrivals(log, refitted or [])
    if reader_of(log):
        from rtpf_launch import assembly, mapped
        from rtpf_launch.rig import load_rig

        if rig is None:
            raise UsageError(f"{log.name} is read through a rig's map; give --rig RIG")
        loaded = load_rig(rig, changes or [])
        lines = mapped.read_any(loaded, assembly.model_if_any(loaded), log, tally)
    injector = sources.build_injector(inject or [], seed)
    pin(core)
    access = access_from(key, allow=allow, trust=trust, insecure=insecure)
    sources.send(playing, scheduled(lines), injector, publish, access, supervised, tally)
