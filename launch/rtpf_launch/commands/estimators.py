"""The estimators, on a log or as nodes."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rtpf_launch.options import (
    Changes,
    Core,
    Deadline,
    Follow,
    Inject,
    Json,
    Log,
    Output,
    Particles,
    Plot,
    Publish,
    RigName,
    Seed,
    State,
    Subscribe,
    Supervised,
    all_changes,
    path_change,
    sets,
    table_changes,
)
from rtpf_nodes.errors import UsageError


def run(
    rig: RigName,
    log: Log,
    seed: Seed = None,
    particles: Particles = None,
    deadline: Deadline = None,
    changes: Changes = None,
    output: Output = None,
    as_json: Json = False,
    state: State = None,
    inject: Inject = None,
    anew: Annotated[
        bool, Option("--anew", help="Estimate from a recording; do not replay it.")
    ] = False,
) -> None:
    """Replay a recording, or run a log, with no sockets and no deadline unless one is given."""
    from rtpf_launch.rig import load_rig

    changes = all_changes(changes, seed, particles, deadline)
    changes += path_change("calibrator.state", state)
    loaded = load_rig(rig, changes)
    given = sets("filter.deadline", changes)
    if not sets("calibrator.state", changes):  # the rig's file belongs to its node
        loaded.calibrator.state = None

    from rtpf_launch import runs

    runs.run(
        loaded, log, loaded.filter.deadline if given else None, output, as_json, inject or [], anew
    )


def node(
    context: typer.Context,
    rig: RigName,
    subscribe: Subscribe = None,
    publish: Publish = None,
    seed: Seed = None,
    particles: Particles = None,
    deadline: Deadline = None,
    changes: Changes = None,
    as_json: Json = False,
    state: State = None,
    core: Core = None,
    name: Annotated[
        str | None, Option(help="A filter's name in its topics, or its share of fleet.split.")
    ] = None,
    follow: Follow = None,
    supervised: Supervised = False,
) -> None:
    from rtpf_launch.consumers import run_consumer
    from rtpf_launch.rig import load_rig

    kind = str(context.info_name)
    if name is not None and (kind != "filter" or not re.fullmatch(r"[\w.-]{1,64}", name)):
        raise UsageError("--name is for a filter, and is one word")
    changes = all_changes(changes, seed, particles, deadline)
    changes += table_changes(kind, core=core)
    loaded = load_rig(rig, changes + path_change(f"{kind}.state", state))
    summary = run_consumer(
        kind, name or kind, loaded, subscribe or [], publish, follow or [], supervised
    )
    if as_json:
        print(json.dumps(summary))


def relay(
    rig: RigName,
    subscribe: Subscribe = None,
    publish: Publish = None,
    changes: Changes = None,
    follow: Follow = None,
    supervised: Supervised = False,
) -> None:
    """Send a filter's estimates on as UDP datagrams, as the rig's [[output]] tables say."""
    from rtpf_launch.relaying import run_relay
    from rtpf_launch.rig import load_rig

    run_relay(load_rig(rig, changes or []), subscribe or [], publish, follow or [], supervised)


def calibrate(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A table, such as CSV, or an autopilot's log.")
    ],
    sensor: Annotated[
        str,
        Option(
            metavar="KIND",
            help="affine, polynomial, magnetometer, compass, accelerometer, gyroscope, barometer, "
            "pitot, or a function as file.py:name.",
        ),
    ],
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option of the kind.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMN", help="By name or number from 1, or as RECORD.field."),
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="point or comma, if the file does not show it.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the result as JSON.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Fit a sensor's calibration to a file of its readings."""
    from rtpf_launch.calibrate import calibrate

    calibrate(file, sensor, changes or [], column or [], decimal, output, as_json, plot)
