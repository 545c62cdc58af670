"""The commands that take a whole rig to its end and report: `launch` and `run`."""

import asyncio
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.text import Text

from rtpf import Model
from rtpf_launch import assembly, view
from rtpf_launch.plan import plan
from rtpf_launch.processes import Sockets, serve
from rtpf_launch.rig import Rig
from rtpf_launch.supervisor import Supervisor
from rtpf_nodes.errors import UsageError
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.logs import Line, read_log
from rtpf_nodes.offline import run_offline
from rtpf_nodes.results import Results, open_table
from rtpf_nodes.wire import Fields


def launch(
    rig: Rig, changes: Sequence[str], duration: float | None, output: Path | None, as_json: bool
) -> None:
    """`duration` (s) limits a rig that is fed from outside."""
    model, nodes = assembly.model_if_any(rig), plan(rig, changes)
    log = rig.path.parent / rig.player.log if rig.player else None
    _check_files(rig, log, output)
    console = Console(stderr=as_json)
    with open_table(output) as table:
        results = assembly.build_results(model, table)
        supervisor = Supervisor(nodes, results, lambda line: console.print(Text(line)))

        async def work(sockets: Sockets) -> None:
            viewer = asyncio.create_task(view.show(console, supervisor, _units(model)))
            try:
                await supervisor.run(sockets.subscriber(), duration)
            finally:
                viewer.cancel()

        serve(work)
    summary = supervisor.summary()
    if (
        log
        and supervisor.statuses.get("filter" if model else "calibrator", {}).get("state")
        == "finished"
    ):
        _check_used(log, summary["nodes"], model)
    _report(summary, results, model, as_json)


def run(rig: Rig, log: Path, deadline: float | None, output: Path | None, as_json: bool) -> None:
    _check_files(rig, log, output)
    model = assembly.model_if_any(rig)
    filtering = assembly.build_filtering(rig, model, deadline) if model else None
    calibrating = assembly.build_calibrating(rig, model)
    file = assembly.open_state(rig, calibrating)
    if filtering and deadline:
        filtering.pf.warm_up()
    with open_table(output) as table, redirect_stdout(sys.stderr):
        results = assembly.build_results(model, table)
        lines = read_log(log, calibrating.sensors)
        lines = _noting_unfused(lines, filtering) if filtering else lines
        run_offline(lines, log.name, filtering, calibrating, results)
    nodes = {"filter": filtering.tally.fields()} if filtering else {}
    if calibrating.sensors:
        nodes["calibrator"] = calibrating.tally.fields()
    _check_used(log, nodes, model)
    if file:
        file.write(file.snapshot(stopped=True))
    _report(results.summary() | {"nodes": nodes}, results, model, as_json)


def _noting_unfused(lines: Iterator[Line], filtering: Filtering) -> Iterator[Line]:
    """Looks ever more rarely, and at the end."""
    for count, line in enumerate(lines, 1):
        yield line
        if count.bit_count() == 1:
            filtering.note_unfused()
    filtering.note_unfused()


def _check_files(rig: Rig, log: Path | None, output: Path | None) -> None:
    """Before the output is opened, so that a mistake costs no earlier result."""
    if log:
        next(read_log(log))
    if output and rig.model is None:
        raise rig.error("model", f"it is missing, so there are no estimates to write to {output}")
    kept = [rig.calibrator.state, *rig.calibration.values()]
    if output and output.resolve() in [(rig.path.parent / f).resolve() for f in kept if f]:
        raise UsageError(f"the output {output} would overwrite a saved calibration")
    if output and output.suffix.lower() in (".mcap", ".jsonl", ".py", ".toml"):
        raise UsageError(f"the output is CSV, which does not belong in {output}")
    if log and output and output.exists() and output.samefile(log):
        raise UsageError(f"the output {output} would overwrite the log")


def _check_used(log: Path, nodes: Fields, model: Model | None) -> None:
    node, verb = ("filter", "fused") if model else ("calibrator", "used")
    if not (status := nodes[node])["counters"].get(verb):
        hint = "the calibrator expects meas/<sensor> and its reference"
        if model:
            expected = {f"meas/{name}": list(each.channels) for name, each in model.sensors.items()}
            hint = f"the model expects {expected}"
        cause = status.get("last_error") or hint
        outcome = view.counts(status) or f"no messages for the {node}"
        raise UsageError(f"no reading of {log.name} was {verb} ({outcome}); {cause}")


def _units(model: Model | None) -> dict[str, str]:
    return {name: state.unit for name, state in model.state.items()} if model else {}


def _report(summary: Fields, results: Results, model: Model | None, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
        return
    console = Console()
    for part in view.report(results, _units(model)) if results.latest or not model else ():
        console.print(part)
    console.print()
    for name, status in summary["nodes"].items():
        console.print(Text(f"{name}: {view.counts(status) or 'no messages'}"))
    if lost := summary.get("lost_messages"):
        console.print(Text(f"{lost} messages were lost between the nodes", style="red"))
