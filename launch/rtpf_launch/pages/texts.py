"""The tables and lines of the live page and the report, as HTML."""

from rtpf_launch.pages.plots import Toned, element, table
from rtpf_launch.pages.run import Node, Run
from rtpf_launch.pages.story import Story
from rtpf_nodes.tally import counts

HEALTH = {0: Toned("good", "good"), 1: Toned("degraded", "doubtful"), 2: Toned("lost", "bad")}
_SILENT = 2.0  # s without a heartbeat


def headline(story: Story) -> str:
    if not (latest := story.latest):
        return element("p", "No estimate yet.")
    row = {
        "t (s)": f"{latest['t']:.2f}",
        "health": HEALTH.get(latest["health"], ""),
        "N": f"{latest['n']:,}",
        "stop": latest["stop"],
        "resets": str(latest.get("resets", 0)),
    }
    for sensor, series in list(story.calibrations.items())[:4]:
        row[f"{sensor} calibration"] = str(series.latest.get("status", ""))
    return table(list(row), [list(row.values())])


def nodes(run: Run, now: float | None = None) -> str:
    """`now` is on the monotonic clock, if the nodes should be running."""
    rows = [
        (name, _state(node, now), counts(node.summary()), node.status.last_error)
        for name, node in sorted(run.nodes.items())
    ]
    header = "node", "state", "messages", "last error" * any(row[-1] for row in rows)
    odd = element("p", f"{run.odd} messages were not fit to be shown.") * bool(run.odd)
    return (table(header, rows) if rows else "") + odd


def _state(node: Node, now: float | None) -> str:
    status = node.status
    if now is None or status.state != "ready":
        return status.state
    if now > node.heard + _SILENT:
        return Toned(f"silent for {now - node.heard:.0f} s", "bad")
    return HEALTH.get(status.health or int(status.stale), "")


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
