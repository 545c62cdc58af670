"""The `rtpf` command. Each command imports what it needs, so that `--help` stays quick."""

import atexit
import gc
import json
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rtpf_launch import study_commands
from rtpf_launch.options import (
    Changes,
    Deadline,
    Json,
    Particles,
    RigName,
    Seed,
    all_changes,
    path_change,
    sets,
)
from rtpf_nodes.errors import NodeFailed, UsageError, printable

app = typer.Typer(
    help="A real-time particle filter: deadline-bound estimates and live sensor calibration.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Log = Annotated[Path, Argument(metavar="LOG", help="A measurement log in JSON Lines.")]
Output = Annotated[Path | None, Option("--output", "-o", help="Write the estimates as CSV.")]
Duration = Annotated[float | None, Option(help="Seconds to simulate, or to listen.")]
Speed = Annotated[float | None, Option(min=0, help="Times real time; 0 is as fast as possible.")]
Subscribe = Annotated[list[str] | None, Option(metavar="EP", help="May be repeated.")]
Publish = Annotated[str | None, Option(metavar="EP", help="Such as tcp://127.0.0.1:5601.")]
WaitFor = Annotated[
    list[str] | None, Option(metavar="NODE", help="Start once this node has subscribed.")
]
State = Annotated[
    Path | None,
    Option(metavar="FILE", help="The calibrator resumes from this file, and saves to it."),
]
Follow = Annotated[list[str] | None, Option(hidden=True)]
Supervised = Annotated[bool, Option("--supervised", hidden=True)]


@app.command()
def demo(
    duration: Duration = 60.0,
    speed: Speed = None,
    seed: Seed = None,
    particles: Particles = None,
    deadline: Deadline = None,
    changes: Changes = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Watch a lost aircraft find itself from the terrain below."""
    from rtpf_launch.rig import READY_MADE

    print(
        "An aircraft's inertial position is 430 m off and its radar altimeter reads 3% high.\n"
        "The filter finds the first from the terrain, and the calibrator finds the second.\n",
        file=sys.stderr,
    )
    rig = str(READY_MADE / "terrain.toml")
    launch(rig, None, duration, speed, seed, particles, deadline, changes, output, as_json)


@app.command()
def launch(
    rig: RigName,
    log: Annotated[Path | None, Option(help="Play this log in place of the simulator.")] = None,
    duration: Duration = None,
    speed: Speed = None,
    seed: Seed = None,
    particles: Particles = None,
    deadline: Deadline = None,
    changes: Changes = None,
    output: Output = None,
    as_json: Json = False,
    state: State = None,
) -> None:
    """Start a rig's nodes and watch them, until its stream ends or Ctrl-C."""
    from rtpf_launch.rig import load_rig

    changes = all_changes(changes, seed, particles, deadline)
    changes += path_change("player.log", log) + path_change("calibrator.state", state)
    loaded = load_rig(rig, changes)
    source = loaded.source
    if source and speed is not None:
        changes.append(f"{source}.speed={speed}")
    if source == "simulator" and duration is not None:
        changes.append(f"simulator.duration={duration}")
        duration = None

    from rtpf_launch import runs

    runs.launch(load_rig(rig, changes), changes, duration, output, as_json)


@app.command()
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
) -> None:
    """Run a log through the estimators, with no sockets and no deadline unless one is given."""
    from rtpf_launch.rig import load_rig

    changes = all_changes(changes, seed, particles, deadline)
    changes += path_change("calibrator.state", state)
    loaded = load_rig(rig, changes)
    given = sets("filter.deadline", changes)
    if not sets("calibrator.state", changes):  # the rig's file belongs to its node
        loaded.calibrator.state = None

    from rtpf_launch import runs

    runs.run(loaded, log, loaded.filter.deadline if given else None, output, as_json)


@app.command("calibrator", help="Run a rig's calibrator node alone.")
@app.command("filter", help="Run a rig's filter node alone.")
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
    follow: Follow = None,
    supervised: Supervised = False,
) -> None:
    from rtpf_launch.consumers import run_consumer
    from rtpf_launch.rig import load_rig

    kind = str(context.info_name)
    if state and kind == "filter":
        raise UsageError("--state is for the calibrator")
    changes = all_changes(changes, seed, particles, deadline)
    loaded = load_rig(rig, changes + path_change("calibrator.state", state))
    summary = run_consumer(kind, loaded, subscribe or [], publish, follow or [], supervised)
    if as_json:
        print(json.dumps(summary))


@app.command()
def calibrate(
    file: Annotated[Path, Argument(metavar="FILE", help="A table of readings, such as CSV.")],
    sensor: Annotated[
        str,
        Option(
            metavar="KIND",
            help="affine, polynomial, magnetometer, accelerometer, gyroscope, barometer, pitot, "
            "or a function as file.py:name.",
        ),
    ],
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option of the kind.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMN", help="A column of the file, by name or number from 1."),
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="point or comma, if the file does not show it.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the result as JSON.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit a sensor's calibration to a file of its readings."""
    from rtpf_launch.calibrate import calibrate

    calibrate(file, sensor, changes or [], column or [], decimal, output, as_json)


@app.command()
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


@app.command()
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


@app.command()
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


@app.command()
def init(folder: Annotated[Path, Argument(help="Created if need be.")] = Path()) -> None:
    """Write a starter model and rig."""
    files = [Path(__file__).parent / "starter" / name for name in ("model.py", "rig.toml")]
    if taken := [str(folder / file.name) for file in files if (folder / file.name).exists()]:
        raise UsageError(f"{' and '.join(taken)} would be overwritten; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
    print(f"Wrote model.py and rig.toml. Try: rtpf launch {folder / 'rig.toml'}")


app.command()(study_commands.campaign)
app.command()(study_commands.design)


@app.command()
def examples(
    example: Annotated[
        str | None, Argument(metavar="[EXAMPLE]", help="1, 2, 2-rate or 2-scale; by default, all.")
    ] = None,
    runs: Annotated[int, Option(min=20, max=100_000, help="True runs of each system.")] = 2000,
    seed: Annotated[int, Option(min=0, help="Seeds the random numbers.")] = 0,
    workers: study_commands.Workers = None,
    scheduler: study_commands.Scheduler = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write curves as CSV.")] = None,
    as_json: Json = False,
) -> None:
    """Reproduce the two examples of Straka 2008, beside the known figures."""
    from rtpf_launch.examples import examples

    examples(example, runs, seed, workers, scheduler, output, as_json)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # also for a BLAS that is loaded later
    # Imports make many objects and little garbage. Searching them, then and at exit, is slow.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="rtpf %(name)s: %(message)s")
    try:
        app(prog_name="rtpf")
    except (UsageError, NodeFailed, OSError) as error:
        lines = " ".join(str(error).splitlines())
        print(f"rtpf: error: {printable(lines)}", file=sys.stderr)
        sys.exit(1 if isinstance(error, NodeFailed) else 2)
