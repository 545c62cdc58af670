"""The tables and lines of the live page and the report, as HTML."""

from rtpf_launch.pages.plots import Toned, element, table
from rtpf_launch.pages.run import Node, Run
from rtpf_launch.pages.story import Story
from rtpf_nodes.tally import counts

HEALTH = {0: Toned("good", "good"), 1: Toned("degraded", "doubtful"), 2: Toned("lost", "bad")}
_OLD = 3.0  # s


def headline(story: Story, age: float) -> str:
    """`age` (s) is that of its latest estimate."""
    latest = story.latest
    row = {
        "t (s)": f"{latest['t']:.2f}",
        "health": HEALTH.get(latest["health"], ""),
        "N": f"{latest['n']:,}",
        "stop": latest["stop"],
        "resets": str(latest.get("resets", 0)),
    }
    if age > _OLD:
        row["health"] = Toned(f"no estimate for {age:.0f} s", "doubtful")
    if story.shift:
        row["t (s)"] += f", drawn at {latest['t'] + story.shift:.2f} since time started again"
    for sensor, series in list(story.calibrations.items())[:4]:
        row[f"{sensor} calibration"] = str(series.latest.get("status", ""))
    return table(list(row), [list(row.values())])


def nodes(run: Run, live: bool) -> str:
    silent = run.silent()
    rows = [
        (name, _state(node, silent.get(name), live), counts(node.summary()), node.status.last_error)
        for name, node in sorted(run.nodes.items())
    ]
    header = "node", "state", "messages", "last error" * any(row[-1] for row in rows)
    odd = element("p", f"{run.odd} messages were not fit to be shown.") * bool(run.odd)
    return (table(header, rows) if rows else "") + odd


def _state(node: Node, silence: float | None, live: bool) -> str:
    status = node.status
    if silence:
        return Toned(f"silent for {silence:.0f} s", "bad")
    if live and status.state == "ready":
        return HEALTH.get(status.health or int(status.stale), "")
    return status.state


def calibrations(story: Story) -> str:
    rows = [
        (
            f"{sensor}.{name}",
            f"{series(('value', name))[-1]:.6g}",
            f"{series(('std', name))[-1]:.2g}",
            str(series.latest.get("status", "")),
            str(series.latest.get("advice") or ""),
        )
        for sensor, series in story.calibrations.items()
        for name in series.names
        if len(series("t"))
    ]
    return table(("calibration", "value", "std", "status", ""), rows) if rows else ""
