"""The `run` command."""

import itertools
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from rtpf import Model
from rtpf_launch import assembly, mapped, replaying, sources
from rtpf_launch.outcome import check_files, check_used, report
from rtpf_launch.rig import Rig
from rtpf_nodes.errors import printable
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.replay import Unrepeatable
from rtpf_nodes.logs import Line, is_recording
from rtpf_nodes.offline import Collector, Offline, Record
from rtpf_nodes.results import Results
from rtpf_nodes.sheet import open_table
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields
from rtpf_sims.faults import Injector


def run(
    rig: Rig,
    log: Path,
    deadline: float | None,
    output: Path | None,
    as_json: bool,
    faults: list[str],
    anew: bool,
) -> None:
    """A recording is replayed, unless that cannot be done or it is to be estimated `anew`."""
    injector = sources.build_injector(faults, rig.seed) if faults else None
    check_files(rig, log, output)
    model, summary = assembly.model_if_any(rig), None
    if model and is_recording(log) and not (anew or faults):
        with _output(model, output, keep=lambda: bool(summary)) as (results, record):
            try:
                nodes = replaying.replay(rig, model, log, deadline, Collector(results, record))
                summary = {"nodes": nodes, "replayed": True} if nodes else None
            except Unrepeatable as cause:
                note = printable(f"{log.name} is estimated anew, not replayed: {cause}")
                logging.getLogger("run").warning("%s", note)
    if not summary:
        tally = Tally("source")
        lines = (line[:3] for line in mapped.read_any(rig, model, log, tally))
        first = next(lines)  # so that a map that does not fit costs no earlier result
        with _output(model, output, keep=lambda: True) as (results, record):
            whole = itertools.chain([first], lines)
            nodes = _estimate(rig, model, log, whole, injector, deadline, results, record)
        source = {"source": tally.fields()} if tally.counts else {}
        summary = {"nodes": source | nodes, "replayed": False}
    report(results.summary() | summary, results, model, as_json)


@contextmanager
def _output(
    model: Model | None, output: Path | None, keep: Callable[[], bool]
) -> Iterator[tuple[Results, Record | None]]:
    recording = output if output and is_recording(output) else None
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        table, record = stack.enter_context(open_table(None if recording else output)), None
        if recording:
            from rtpf_nodes.recording import Writer

            record = stack.enter_context(Writer(recording)).write
        yield assembly.build_results(model, table), record
    if recording and not keep():
        recording.unlink()


def _estimate(
    rig: Rig,
    model: Model | None,
    log: Path,
    lines: Iterator[Line],
    injector: Injector | None,
    deadline: float | None,
    results: Results,
    record: Record | None,
) -> Fields:
    calibrators = assembly.build_calibrating(rig, model)
    file = assembly.open_state(rig, calibrators)
    collector = Collector(results, record, calibrators.wants)
    lines = sources.injected(lines, injector) if injector else lines
    filtering = assembly.build_filtering(rig, model, deadline, collector) if model else None
    if filtering:
        lines = _noting_unfused(lines, filtering)
        if deadline:
            filtering.warm_up()
        if record:
            filtering.begin_journal("filter", replaying.setup_of(rig, deadline))
    Offline(filtering, calibrators, collector).run(lines, log.name)
    nodes = {"filter": filtering.tally.fields()} if filtering else {}
    if calibrators.sensors:
        nodes["calibrator"] = calibrators.tally.fields()
    if injector:
        nodes["player"] = {"counters": dict(injector.counts), "refused": {}}
    for name, status in nodes.items() if record else ():
        collector.keep(f"status/{name}", {"t": 0.0, "state": "finished"} | status)
    check_used(log, nodes, model)
    if file:
        file.write(file.snapshot(stopped=True))
    return nodes


def _noting_unfused(lines: Iterator[Line], filtering: Filtering) -> Iterator[Line]:
    """Looks ever more rarely, and at the end."""
    for count, line in enumerate(lines, 1):
        yield line
        if count.bit_count() == 1:
            filtering.tally.note_unfused(filtering.pf.unfused)
    filtering.tally.note_unfused(filtering.pf.unfused)
