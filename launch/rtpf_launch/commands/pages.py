"""Watching a run in a browser, and reporting on one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rtpf_launch.options import Json, Key, Subscribe, Supervised, Trust, access_from
from rtpf_nodes.errors import UsageError


def view(
    targets: Annotated[list[str] | None, Argument(metavar="EP...|RIG")] = None,
    subscribe: Subscribe = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default 5006, or any that is free.")
    ] = None,
    window: Annotated[float, Option(min=0.001, help="Seconds of source time to show.")] = 120.0,
    duration: Annotated[float | None, Option(min=0, help="Stop after so many seconds.")] = None,
    key: Key = None,
    trust: Trust = None,
    supervised: Supervised = False,
) -> None:
    """Serve a live page of what nodes publish, on loopback, until Ctrl-C."""
    from rtpf_launch import watching

    if not (targets := [*(targets or []), *(subscribe or [])]):
        raise UsageError("give the nodes' endpoints, such as tcp://127.0.0.1:5601, or their rig")
    sources, access = watching.sources_of(targets, access_from(key, trust=trust))
    watching.view(sources, access, port, window, duration, supervised)


def report(
    recording: Annotated[Path, Argument(help="From `launch`, `run` or `record` with -o.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default the recording's name with .html.")
    ] = None,
    limits: Annotated[
        list[str] | None,
        Option("--limit", metavar="NAME=MOST", help="Such as nees=2. If broken, the status is 1."),
    ] = None,
    vehicle: Annotated[str | None, Option(help="The one to draw; by default the worst.")] = None,
    as_json: Json = False,
) -> None:
    """Write a recording's plots, consistency checks and verdict as one HTML file."""
    from rtpf_launch.pages.limits import Limit

    parsed = [Limit.parse(each) for each in limits or []]
    if recording.suffix.lower() in (".toml", ".csv", ".html") or recording.is_dir():
        raise UsageError(f"{recording} is not a recording; `launch` and `run` make one: -o X.mcap")
    output = output or recording.parent / f"{recording.stem}.html"

    from rtpf_launch.pages.plots import check_path
    from rtpf_launch.pages.report import report

    check_path(output, recording)
    if not report(recording, output, parsed, vehicle, as_json):
        raise Exit(1)
