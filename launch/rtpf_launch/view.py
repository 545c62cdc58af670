"""A rig in the terminal. Everything is plain `Text`, so no name is ever read as markup."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rtpf_launch.printing import text_table
from rtpf_launch.supervisor import Supervisor
from rtpf_nodes.errors import printable
from rtpf_nodes.results import Results, Track
from rtpf_nodes.tally import counts
from rtpf_nodes.wire import Fields

_HEALTH = (("good", "green"), ("degraded", "yellow"), ("lost", "red"))
_MOST_ROWS = 10
_LINE_EVERY = 2.0  # s, where there is no terminal to redraw


async def show(console: Console, supervisor: Supervisor, units: Mapping[str, str]) -> None:
    """Until cancelled."""
    results = supervisor.results
    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while True:
                live.update(Group(_nodes(supervisor), *report(results, units)), refresh=True)
                await asyncio.sleep(0.25)
    shown, stale = None, set[str]()
    while True:
        before, stale = stale, {n for n, v in supervisor.lives.items() if "stale" in v.summary()}
        for name in sorted(stale - before if shown else set[str]()):
            console.print(Text(f"the {name} is stale: no messages are coming"))
        if results.latest is not shown:
            shown = results.latest
            console.print(_line(results), soft_wrap=True)
        await asyncio.sleep(_LINE_EVERY if shown else 0.02)


async def announce(console: Console, results: Results) -> None:
    """A line as each disagreement begins and ends, until cancelled."""
    while True:
        while news := results.disagreements.news:
            console.print(Text(news.popleft(), style="yellow"), soft_wrap=True)
        await asyncio.sleep(0.1)


def report(results: Results, units: Mapping[str, str]) -> list[Table | Text]:
    """The latest estimates and calibrations."""
    if results.names and results.latest is None:
        return [Text("\nNo estimate yet. A first start compiles the kernels.", style="dim")]
    parts = [*_states(results.own, units), *_calibrations(results.own), *_fleet(results)]
    if rejected := results.totals.rejected.most_common(_MOST_ROWS):
        listed = ", ".join(f"{count} of {sensor}" for sensor, count in rejected)
        parts += [Text(), Text(printable(f"rejected readings: {listed}"))]
    if shown := list(results.disagreements.kept)[-_MOST_ROWS:]:
        earlier = results.disagreements.count - len(shown)
        parts += [Text(f"{earlier} earlier disagreements, then:", style="dim")] * (earlier > 0)
        parts += [Text(str(each), style="yellow") for each in shown]
    return parts


def _states(track: Track, units: Mapping[str, str]) -> list[Table | Text]:
    if (estimate := track.latest) is None:
        return []
    error = track.score.error
    rows = [
        (
            name,
            f"{value:.6g}",
            f"{estimate['std'][name]:.3g}",
            f"{error[name]:.3g}" if name in error else "",
            units[name],
        )
        for name, value in estimate["state"].items()
    ]
    if isinstance(estimate.get("latitude"), float) and isinstance(estimate.get("longitude"), float):
        place = ("latitude", "longitude")
        rows += [(key, f"{math.degrees(estimate[key]):.6f}", "", "", "deg") for key in place]
    header = ("state", "estimate", "std", "error" if error else "", "unit")
    return [Text(), _headline(estimate), text_table(header, rows)]


def _calibrations(track: Track) -> list[Table | Text]:
    fitted = [
        (f"{sensor}.{name}", f"{value:.6g}", f"{each['std'].get(name, 0):.2g}", each["status"])
        for sensor, each in track.calibrations.items()
        for name, value in each["value"].items()
    ]
    advice = [f"{k}: {each['advice']}" for k, each in track.calibrations.items() if each["advice"]]
    table = text_table(("calibration", "value", "std", "status"), fitted)
    return [Text(), table, *(Text(printable(line)) for line in advice)] if fitted else []


def _fleet(results: Results) -> list[Table | Text]:
    """The least healthy vehicles first."""
    fleet = results.fleet()
    latest = {name: track.latest for name, track in fleet.items() if track.latest}
    if not latest:
        return [Text(f"\n{len(fleet)} vehicles are calibrated; --json lists them")] if fleet else []
    rows = [
        (
            name,
            f"{each['t']:.1f}",
            *(f"{each['state'][n]:.6g} ± {each['std'][n]:.3g}" for n in results.names[:2]),
            _HEALTH[each["health"]][0],
            str(each["resets"]),
        )
        for name, each in sorted(latest.items(), key=lambda item: -item[1]["health"])[:_MOST_ROWS]
    ]
    header = ("vehicle", "t", *results.names[:2], "health", "resets")
    more = [Text(f"and {len(latest) - len(rows)} more", style="dim")] * (len(latest) > len(rows))
    return [Text(), _census(results), text_table(header, rows), *more]


def _census(results: Results) -> Text:
    health = Counter(each.latest["health"] for each in results.vehicles.values() if each.latest)
    line = Text(f"{health.total()} vehicles, {results.totals.stops.total()} estimates:")
    for level, count in sorted(health.items()):
        line.append(f"  {count} {_HEALTH[level][0]}", _HEALTH[level][1])
    return line


def _headline(estimate: Fields) -> Text:
    line = "t = {t:.1f} s   N = {n:<6}  stop: {stop:8}  health: ".format_map(estimate)
    resets = f"   resets: {estimate['resets']}" if estimate["resets"] else ""
    return Text.assemble(line, _HEALTH[estimate["health"]], resets)


def _line(results: Results) -> Text:
    assert results.latest is not None
    if results.latest is not results.own.latest:
        return _census(results)
    line, std = _headline(results.latest), results.latest["std"]
    for name in results.names[:2]:
        line.append(f"   {name} = {results.latest['state'][name]:.4g} ± {std[name]:.3g}")
    for each in results.own.calibrations.values():
        for name, value in each["value"].items():
            line.append(printable(f"   {name} = {value:.4f} ± {each['std'].get(name, 0):.2g}"))
    return line


def _nodes(supervisor: Supervisor) -> Table:
    rows = [
        (name, lives.status.get("state", "restarting" if lives.deaths else "starting"), account)
        for name, lives in supervisor.lives.items()
        for account in [counts(lives.summary())]
    ]
    return text_table(("node", "state", "messages"), rows)


def restart(gap: Fields) -> Text:
    """A restart, with the part of the stream that it may have cost."""
    back = "" if gap["seconds"] is None else f", and was back after {gap['seconds']:.1f} s"
    span = f"from t = {gap['from']:.3f}" + ("" if gap["to"] is None else f" to {gap['to']:.3f}")
    return Text(f"the {gap['node']} {gap['cause']}{back}; its gap is {span}", style="yellow")
