"""Starting a whole rig."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtpf_launch.options import (
    Changes,
    Deadline,
    Duration,
    Inject,
    Json,
    Listen,
    Output,
    Particles,
    RigName,
    Seed,
    Speed,
    State,
    all_changes,
    inject_change,
    listen_change,
    path_change,
)
from rtpf_nodes.errors import UsageError

View = Annotated[bool, Option(help="Serve the live page, and print its address.")]


def demo(
    duration: Duration = 60.0,
    speed: Speed = None,
    seed: Seed = None,
    particles: Particles = None,
    deadline: Deadline = None,
    changes: Changes = None,
    output: Output = None,
    as_json: Json = False,
    view: View = True,
) -> None:
    """Watch a lost aircraft find itself from the terrain below."""
    from rtpf_launch.rig import READY_MADE

    print(
        "An aircraft's inertial position is 430 m off and its radar altimeter reads 3% high.\n"
        "The filter finds the first from the terrain, and the calibrator finds the second.\n",
        file=sys.stderr,
    )
    rig = str(READY_MADE / "terrain.toml")
    launch(rig, None, duration, speed, seed, particles, deadline, changes, output, as_json, view)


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
    view: View = False,
    state: State = None,
    inject: Inject = None,
    listen: Listen = None,
) -> None:
    """Start a rig's nodes and watch them, until its stream ends or Ctrl-C."""
    from rtpf_launch.rig import load_rig

    changes = all_changes(changes, seed, particles, deadline)
    changes += path_change("player.log", log) + path_change("calibrator.state", state)
    changes = listen_change(rig, listen) + changes
    loaded = load_rig(rig, changes)
    source = loaded.sender
    if inject and not source:
        raise UsageError("--inject needs a [simulator], a [source] or a [player]")
    changes += inject_change(str(source), inject)
    if source and speed is not None:
        changes.append(f"{source}.speed={speed}")
    if source in ("simulator", "source") and duration is not None:
        changes.append(f"{source}.duration={duration}")
        duration = None

    from rtpf_launch import launching

    launching.launch(load_rig(rig, changes), changes, duration, output, as_json, view)


def init(
    folder: Annotated[Path, Argument(help="Created if need be.")] = Path(),
    template: Annotated[
        str | None, Option(metavar="NAME", help="flightgear: a rig and its protocol file.")
    ] = None,
) -> None:
    """Write a starter model and rig."""
    starter = Path(__file__).parents[1] / "starter"
    known = sorted(each.parent.name for each in starter.glob("*/rig.toml"))
    if template is not None and template not in known:
        raise UsageError(f"--template should be one of {', '.join(known)}, not {template!r}")
    files = sorted((starter / (template or "")).glob("*.*"))
    if taken := [str(folder / file.name) for file in files if (folder / file.name).exists()]:
        raise UsageError(f"{' and '.join(taken)} would be overwritten; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
    print(f"Wrote {', '.join(file.name for file in files)}. Try: rtpf launch {folder / 'rig.toml'}")
