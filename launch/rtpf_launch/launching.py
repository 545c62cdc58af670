"""The `launch` command."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from rtpf_launch import assembly, view
from rtpf_launch.outcome import check_files, check_used, report, units
from rtpf_launch.plan import plan
from rtpf_launch.processes import Sockets, serve
from rtpf_launch.rig import Rig
from rtpf_launch.supervisor import Supervisor
from rtpf_nodes.results import open_table


def launch(
    rig: Rig, changes: Sequence[str], duration: float | None, output: Path | None, as_json: bool
) -> None:
    """`duration` (s) limits a rig that is fed from outside."""
    model, nodes = assembly.model_if_any(rig), plan(rig, changes)
    log = rig.path.parent / rig.player.log if rig.player else None
    check_files(rig, log, output)
    console = Console(stderr=as_json)
    with open_table(output) as table:
        results = assembly.build_results(model, table)
        supervisor = Supervisor(nodes, results, lambda line: console.print(Text(line)))

        async def work(sockets: Sockets) -> None:
            viewer = asyncio.create_task(view.show(console, supervisor, units(model)))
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
        check_used(log, summary["nodes"], model)
    report(summary, results, model, as_json)
