"""Sending a stream, recording one, and looking at one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtpf_launch.options import (
    Allow,
    Changes,
    Core,
    Duration,
    Follow,
    Inject,
    Insecure,
    Json,
    Key,
    Listen,
    Log,
    Publish,
    RigName,
    Seed,
    Speed,
    Subscribe,
    Supervised,
    Trust,
    WaitFor,
    access_from,
    inject_change,
    listen_change,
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

    options = {"duration": duration, "speed": speed, "seed": seed, "core": core}
    generator = load_rig(rig, changes or []).source
    name = "source" if generator and generator.format in GENERATED else "simulator"
    given = [f"{name}.{key}={value}" for key, value in options.items() if value is not None]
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

    options = {"duration": duration, "speed": speed, "seed": seed, "core": core}
    given = [f"source.{key}={value}" for key, value in options.items() if value is not None]
    given += inject_change("source", inject) + listen_change(listen)
    loaded = load_rig(rig, [*(changes or []), *given])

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


def record(
    output: Annotated[Path, Option("--output", "-o", help="A new file, ending in .mcap.")],
    endpoints: Annotated[list[str] | None, Argument(metavar="EP...")] = None,
    subscribe: Subscribe = None,
    topic: Annotated[list[str] | None, Option(help="Such as meas, or uav7.")] = None,
    duration: Annotated[float | None, Option(help="Stop after so many seconds.")] = None,
    publish: Annotated[str | None, Option(metavar="EP", help="For its status.")] = None,
    core: Core = None,
    key: Key = None,
    allow: Allow = None,
    trust: Trust = None,
    insecure: Insecure = False,
    resume: Annotated[bool, Option("--resume", hidden=True)] = False,
    follow: Follow = None,
    supervised: Supervised = False,
) -> None:
    """Write the messages that nodes publish to a recording, until Ctrl-C."""
    from rtpf_launch.processes import pin
    from rtpf_launch.recorders import Order, run_recorder

    sources = _endpoints(endpoints, subscribe)
    order = Order(sources, output, topic or [], duration, publish, resume, follow or [])
    pin(core)
    access = access_from(key, allow=allow, trust=trust, insecure=insecure)
    run_recorder(order, access, supervised)


def echo(
    endpoints: Annotated[list[str] | None, Argument(metavar="EP...")] = None,
    subscribe: Subscribe = None,
    topic: Annotated[list[str] | None, Option(help="Such as estimate, or meas.")] = None,
    count: Annotated[int | None, Option(min=1, help="Stop after so many messages.")] = None,
    key: Key = None,
    trust: Trust = None,
) -> None:
    """Print the messages that nodes publish, as the lines of a log."""
    from rtpf_launch.processes import serve
    from rtpf_nodes.echo import echo

    sources = _endpoints(endpoints, subscribe)
    access = access_from(key, trust=trust)
    serve(lambda sockets: echo(sockets.subscriber(), sources, topic or [], count), access=access)


def inspect(
    target: Annotated[
        str, Argument(metavar="LOG|RIG|ADDRESS", help="An address is like udp://127.0.0.1:14550.")
    ],
    form: Annotated[str, Option("--format", help="Of what comes to an address.")] = "mavlink",
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Of the rig, or the format.")
    ] = None,
    only: Annotated[list[str] | None, Option("--record", help="Show and map this one.")] = None,
    duration: Duration = 5.0,
    insecure: Annotated[bool, Option("--insecure", help="Listen beyond loopback.")] = False,
    as_json: Json = False,
) -> None:
    """List the records and fields of a log or a source, and print a map to start from."""
    from rtpf_launch.inspecting import inspect

    if not (duration and 0 < duration < 1e9):
        raise UsageError("--duration must be a positive number of seconds")
    inspect(target, form, changes or [], only or [], duration, insecure, as_json)


def _endpoints(arguments: list[str] | None, options: list[str] | None) -> list[str]:
    if not (arguments or options):
        raise UsageError("give an endpoint, such as tcp://127.0.0.1:5601")
    return [*(arguments or []), *(options or [])]
