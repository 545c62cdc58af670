"""Sending a stream, and looking at one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtpf_launch.options import (
    Changes,
    Duration,
    Log,
    Publish,
    RigName,
    Seed,
    Speed,
    Subscribe,
    Supervised,
    WaitFor,
)
from rtpf_nodes.errors import UsageError


def simulate(
    rig: RigName,
    publish: Publish = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write a log instead.")] = None,
    duration: Duration = None,
    speed: Speed = None,
    seed: Seed = None,
    changes: Changes = None,
    wait_for: WaitFor = None,
    supervised: Supervised = False,
) -> None:
    """Run a rig's simulator node alone, or write its messages to a log."""
    from rtpf_launch import sources
    from rtpf_launch.rig import load_rig

    options = {"duration": duration, "speed": speed, "seed": seed}
    given = [f"simulator.{key}={value}" for key, value in options.items() if value is not None]
    loaded = load_rig(rig, [*(changes or []), *given])
    sources.simulate(loaded, publish, output, wait_for or [], supervised)


def play(
    log: Log,
    publish: Annotated[str, Option(metavar="EP", help="Such as tcp://127.0.0.1:5600.")],
    speed: Speed = 1.0,
    wait_for: WaitFor = None,
    insecure: Annotated[bool, Option("--insecure", help="Allow binding beyond loopback.")] = False,
    refitted: Annotated[list[str] | None, Option(hidden=True)] = None,
    supervised: Supervised = False,
) -> None:
    """Send a log's messages once someone subscribes, losing none at any speed."""
    from rtpf_launch import sources
    from rtpf_nodes.logs import read_log

    messages = (message[1:] for message in read_log(log, refitted or []))
    sources.send("player", messages, publish, speed or 0.0, wait_for or [], insecure, supervised)


def echo(
    endpoints: Annotated[list[str] | None, Argument(metavar="EP...")] = None,
    subscribe: Subscribe = None,
    topic: Annotated[list[str] | None, Option(help="Such as estimate, or meas.")] = None,
    count: Annotated[int | None, Option(min=1, help="Stop after so many messages.")] = None,
) -> None:
    """Print the messages that nodes publish, as the lines of a log."""
    from rtpf_launch.processes import serve
    from rtpf_nodes.echo import echo

    sources = [*(endpoints or []), *(subscribe or [])]
    if not sources:
        raise UsageError("give an endpoint, such as tcp://127.0.0.1:5601")
    serve(lambda sockets: echo(sockets.subscriber(), sources, topic or [], count))
