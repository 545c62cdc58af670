"""A rig in the terminal. Everything is plain `Text`, so no name is ever read as markup."""

import asyncio
from collections.abc import Iterable, Mapping

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rtpf_launch.supervisor import Supervisor
from rtpf_nodes.errors import printable
from rtpf_nodes.results import Results
from rtpf_nodes.wire import Fields

_HEALTH = (("good", "green"), ("degraded", "yellow"), ("lost", "red"))
_LINE_EVERY = 2.0  # s, where there is no terminal to redraw


async def show(console: Console, supervisor: Supervisor, units: Mapping[str, str]) -> None:
    """Until cancelled."""
    results = supervisor.results
    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while True:
                live.update(Group(_nodes(supervisor), *report(results, units)), refresh=True)
                await asyncio.sleep(0.25)
    for node in supervisor.nodes.values():
        console.print(Text(f"{node.name} publishes on {node.endpoint}"))
    shown = None
    while True:
        if results.latest is not shown:
            shown = results.latest
            console.print(_line(results), soft_wrap=True)
        await asyncio.sleep(_LINE_EVERY if shown else 0.02)


def report(results: Results, units: Mapping[str, str]) -> list[Table | Text]:
    """The latest estimate and calibrations."""
    estimate = results.latest
    if not results.names:
        return _calibrations(results)
    if estimate is None:
        return [Text("\nNo estimate yet. A first start compiles the kernels.", style="dim")]
    rows = [
        (
            name,
            f"{estimate['state'][name]:.6g}",
            f"{estimate['std'][name]:.3g}",
            f"{results.error[name]:.3g}" if name in results.error else "",
            units[name],
        )
        for name in results.names
    ]
    header = ("state", "estimate", "std", "error" if results.error else "", "unit")
    return [Text(), _headline(estimate), text_table(header, rows), *_calibrations(results)]


def _calibrations(results: Results) -> list[Table | Text]:
    fitted = [
        (f"{sensor}.{name}", f"{value:.6g}", f"{each['std'][name]:.2g}", each["status"])
        for sensor, each in results.calibrations.items()
        for name, value in each["value"].items()
    ]
    advice = [
        f"{k}: {each['advice']}" for k, each in results.calibrations.items() if each["advice"]
    ]
    table = text_table(("calibration", "value", "std", "status"), fitted)
    return [Text(), table, *(Text(printable(line)) for line in advice)] if fitted else []


def counts(status: Fields) -> str:
    refused = {f"refused ({reason})": count for reason, count in status.get("refused", {}).items()}
    return ", ".join(f"{n} {k}" for k, n in (status.get("counters", {}) | refused).items() if n)


def _headline(estimate: Fields) -> Text:
    line = "t = {t:.1f} s   N = {n:<6}  stop: {stop:8}  health: ".format_map(estimate)
    return Text.assemble(line, _HEALTH[estimate["health"]])


def _line(results: Results) -> Text:
    assert results.latest is not None
    line, std = _headline(results.latest), results.latest["std"]
    for name in results.names[:2]:
        line.append(f"   {name} = {results.latest['state'][name]:.4g} ± {std[name]:.3g}")
    for each in results.calibrations.values():
        for name, value in each["value"].items():
            line.append(printable(f"   {name} = {value:.4f} ± {each['std'][name]:.2g}"))
    return line


def _nodes(supervisor: Supervisor) -> Table:
    rows = [
        (name, node.endpoint, status.get("state", "starting"), counts(status))
        for name, node in supervisor.nodes.items()
        for status in [supervisor.statuses.get(name, {})]
    ]
    return text_table(("node", "publishes on", "state", "messages"), rows)


def text_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
