"""Recording a stream, and looking at one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtpf_launch.options import (
    Allow,
    Core,
    Duration,
    Follow,
    Insecure,
    Json,
    Key,
    Subscribe,
    Supervised,
    Trust,
    access_from,
)
from rtpf_nodes.errors import UsageError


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
