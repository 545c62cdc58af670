"""The `launch` command."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from rich.console import Console
from rich.text import Text

from rtpf_launch import assembly, view
from rtpf_launch.janitor import janitor
from rtpf_launch.outcome import check_files, check_used, report, units
from rtpf_launch.plan import filter_names, plan
from rtpf_launch.processes import Sockets, serve
from rtpf_launch.rig import Rig
from rtpf_launch.supervisor import Supervisor
from rtpf_launch.watching import beside
from rtpf_nodes.logs import is_recording
from rtpf_nodes.sheet import open_table
from rtpf_nodes.wire import Fields


def launch(
    rig: Rig,
    changes: Sequence[str],
    duration: float | None,
    output: Path | None,
    as_json: bool,
    page: bool,
) -> None:
    """`duration` (s) limits a rig that is fed from outside."""
    model, console = assembly.model_if_any(rig), Console(stderr=as_json)
    log = rig.path.parent / rig.player.log if rig.player else None
    sheet, recording = _outputs(rig, output)
    check_files(rig, log, sheet)
    check_files(rig, log, recording)
    access = rig.load_access()
    finite = bool(duration or log or getattr(rig.source or rig.simulator, "duration", None))

    def say(line: str) -> None:
        console.print(Text(line), soft_wrap=True)

    with janitor() as keeper:
        nodes = plan(rig, changes, Path(keeper.folder), recording)
        with open_table(sheet) as table:
            results = assembly.build_results(model, table)
            supervisor = Supervisor(nodes, results, say, rig.supervisor.patience, finite)

            async def work(sockets: Sockets) -> None:
                viewer = asyncio.create_task(view.show(console, supervisor, units(model)))
                alarms = asyncio.create_task(view.announce(console, results))
                watched = [node.endpoint for node in nodes.values()] + rig.outside
                try:
                    async with beside(watched, access, keeper, say) if page else nullcontext():
                        await supervisor.run(sockets, keeper, duration, rig.outside)
                finally:
                    viewer.cancel()
                    alarms.cancel()

            for node in nodes.values():
                say(f"{node.name} publishes on {node.endpoint}")
            serve(work, access=access)
    summary = supervisor.summary()
    if recording:
        from rtpf_nodes.recording import parts_of

        summary["recordings"] = list(map(str, parts_of(recording))) if recording.exists() else []
    users = filter_names(rig) or ["calibrator"]
    if log and all(supervisor.lives[name].finished for name in users):
        together = _together([summary["nodes"][name] for name in users])
        # What a killed node had used since its last heartbeat was never counted.
        if not (summary["restarts"] and results.latest):
            check_used(log, {nodes[users[0]].kind: together}, model)
    report(summary, results, model, as_json)


def _outputs(rig: Rig, output: Path | None) -> tuple[Path | None, Path | None]:
    """The CSV file and the recording."""
    if output and is_recording(output):
        return None, output.absolute()
    recording = rig.path.parent / rig.recorder.output if rig.recorder.output else None
    if recording and not is_recording(recording):
        raise rig.error("recorder.output", f"{recording.name} should end in .mcap")
    return output, recording


def _together(nodes: list[Fields]) -> Fields:
    counts = {
        key: sum((Counter(node[key]) for node in nodes), Counter[str]())
        for key in ("counters", "refused")
    }
    return {key: value for node in nodes for key, value in node.items()} | counts
