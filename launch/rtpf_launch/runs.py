"""The `run` command."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from rtpf_launch import assembly, sources
from rtpf_launch.outcome import check_files, check_used, report
from rtpf_launch.rig import Rig
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.logs import Line, read_log
from rtpf_nodes.offline import run_offline
from rtpf_nodes.results import open_table


def run(
    rig: Rig,
    log: Path,
    deadline: float | None,
    output: Path | None,
    as_json: bool,
    faults: list[str],
) -> None:
    injector = sources.build_injector(faults, rig.seed)
    check_files(rig, log, output)
    model = assembly.model_if_any(rig)
    filtering = assembly.build_filtering(rig, model, deadline) if model else None
    calibrating = assembly.build_calibrating(rig, model)
    file = assembly.open_state(rig, calibrating)
    if filtering and deadline:
        filtering.pf.warm_up()
    with open_table(output) as table, redirect_stdout(sys.stderr):
        results = assembly.build_results(model, table)
        lines = read_log(log, calibrating.sensors)
        lines = sources.injected(lines, injector) if faults else lines
        lines = _noting_unfused(lines, filtering) if filtering else lines
        run_offline(lines, log.name, filtering, calibrating, results)
    nodes = {"filter": filtering.tally.fields()} if filtering else {}
    if calibrating.sensors:
        nodes["calibrator"] = calibrating.tally.fields()
    if faults:
        nodes["player"] = {"counters": dict(injector.counts), "refused": {}}
    check_used(log, nodes, model)
    if file:
        file.write(file.snapshot(stopped=True))
    report(results.summary() | {"nodes": nodes}, results, model, as_json)


def _noting_unfused(lines: Iterator[Line], filtering: Filtering) -> Iterator[Line]:
    """Looks ever more rarely, and at the end."""
    for count, line in enumerate(lines, 1):
        yield line
        if count.bit_count() == 1:
            filtering.note_unfused()
    filtering.note_unfused()
