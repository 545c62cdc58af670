"""A recording as one HTML file, with a verdict."""

import itertools
import json
import logging
from collections.abc import Sequence
from logging.handlers import BufferingHandler
from pathlib import Path

from rtpf_launch.pages import plots, texts
from rtpf_launch.pages.assessment import Assessment
from rtpf_launch.pages.curves import Extent
from rtpf_launch.pages.limits import Limit
from rtpf_launch.pages.panels import Panels
from rtpf_launch.pages.plots import Toned, element, table
from rtpf_launch.pages.run import KINDS, Run
from rtpf_launch.pages.sources import Sources
from rtpf_launch.pages.verdict import Verdict, judge
from rtpf_nodes import topics
from rtpf_nodes.errors import UsageError, printable
from rtpf_nodes.logs import read_topics

_FINE, _COARSE = Extent(1000), Extent(100)
_MOST_FINE, _MOST_LISTED = 16, 50  # vehicles
_UNMATCHED, _BEFORE_SCENE = 100_000, 5000  # messages
_TONES = {"overconfident": "bad", "undecided": "doubtful", "cautious": "doubtful"}
_MEANINGS = {
    "estimates": ("", "{:,.0f}"),
    "scored": ("of the run has truth", "{:.0%}"),
    "mean_n": ("particles a step", "{:,.0f}"),
    "stop.quality": ("steps that met the rule", "{:.2%}"),
    "stop.deadline": ("cut short by the deadline", "{:.2%}"),
    "stop.max": ("ended by n_max", "{:.2%}"),
    "missed": ("later than the deadline", "{:.2%}"),
    "step.median": ("step time", "{:.3g} s"),
    "step.p99": ("99% of steps", "{:.3g} s"),
    "step.max": ("the longest", "{:.3g} s"),
    "degraded": ("estimates so flagged", "{:.2%}"),
    "lost": ("estimates so flagged", "{:.2%}"),
    "resets": ("fresh starts", "{:,.0f}"),
}


def report(
    recording: Path, output: Path, limits: Sequence[Limit], vehicle: str | None, as_json: bool
) -> bool:
    """Returns whether the `limits` are kept. Without a `vehicle`, the worst one is drawn."""
    warnings = BufferingHandler(capacity=1000)
    logging.getLogger("recording").addHandler(warnings)
    try:
        run = _read(recording, vehicle)
    finally:
        logging.getLogger("recording").removeHandler(warnings)
    verdict = judge(run)
    verdict.notes.extend(f"{each.getMessage()}." for each in warnings.buffer)
    if vehicle is None:
        vehicle = max(verdict.vehicles, key=lambda name: verdict.vehicles[name].gravity())
    elif vehicle not in verdict.vehicles:
        known = list(filter(None, verdict.vehicles))[:20]
        raise UsageError(f"--vehicle: there is no {vehicle!r}; there are {known or 'none'}")
    kept = {limit: limit.kept_by(_range(verdict, limit)) for limit in limits}
    passed = all(kept.values()) and (verdict.whole or not limits)
    lines = _lines(verdict, kept)

    story, sources = run.stories[vehicle], Sources()
    panels = Panels(story, sources)
    sources.refresh()
    own, of = verdict.vehicles[vehicle], element("h2", f"Vehicle {vehicle}") * bool(vehicle)
    parts = [
        plots.block(element("h2", lines[0]), *(element("p", line) for line in lines[1:]), of),
        plots.grid([plots.block(_checks(own, run)), plots.block(_work(own))], 2),
        plots.block(texts.nodes(run, live=False)),
        *panels.parts,
        plots.block(texts.calibrations(story), _fleet(verdict)),
    ]
    plots.save(output, " of ".join(filter(None, [recording.name, run.scene.rig])), parts)
    if as_json:
        print(json.dumps(_summary(verdict, kept, run) | {"passed": passed, "report": str(output)}))
    else:
        print(*map(printable, [*lines, f"Wrote {output}"]), sep="\n")
    return passed


def _read(recording: Path, vehicle: str | None) -> Run:
    def extent(name: str) -> Extent:
        return _FINE if name == vehicle or len(run.stories) < _MOST_FINE else _COARSE

    run = Run(extent, _UNMATCHED)
    lines = read_topics(recording, lambda topic: topics.parse(topic).kind in KINDS)
    # A recorder that joins a stream has some estimates before the scene.
    first = list(itertools.islice(lines, _BEFORE_SCENE))
    for scene in [fields for _, topic, fields, _ in first if topic == "scene"][:1]:
        run.take("scene", scene)
    for _, topic, fields, arrived in itertools.chain(first, lines):
        run.now = arrived or run.now
        if topic != "scene":
            run.take(topic, fields)
        elif run.scene.units not in ({}, fields.get("units")):
            raise UsageError(f"{recording} holds the estimates of two different models")
    if not any(story.latest or story.calibrations for story in run.stories.values()):
        advice = f"`rtpf run RIG {recording} -o NEW.mcap` makes them"
        advice = f"{run.odd} of its messages are not as a node sends them" if run.odd else advice
        raise UsageError(f"{recording} holds no estimates or calibrations; {advice}")
    return run


def _range(verdict: Verdict, limit: Limit) -> dict[str, float]:
    return verdict.figures if limit.upper else verdict.least


def _lines(verdict: Verdict, kept: dict[Limit, bool]) -> list[str]:
    """The verdict and its reasons, then the limits."""
    tone = "good" if verdict.word.startswith("Sound") else "bad" if verdict.faults else "doubtful"
    lines = [Toned(f"{verdict.word}.", tone)]
    for limit, ok in kept.items():
        outcome = f"{'Kept' if ok else 'Broken'}: {limit.against(_range(verdict, limit))}."
        lines.append(Toned(outcome, "good" if ok else "bad"))
    if kept and not verdict.whole:
        lines.append(Toned("Broken: a run that a node did not see through keeps no limits.", "bad"))
    return [lines[0], *verdict.faults, *verdict.notes, *lines[1:]]


def _summary(verdict: Verdict, kept: dict[Limit, bool], run: Run) -> dict[str, object]:
    return {
        "verdict": verdict.word,
        "faults": verdict.faults,
        "notes": verdict.notes,
        "broken": [limit.name for limit, ok in kept.items() if not ok],
        "figures": verdict.figures,
        "vehicles": {name: each.figures for name, each in verdict.vehicles.items() if name},
        "nodes": {name: node.summary() for name, node in run.nodes.items()},
    }


def _checks(own: Assessment, run: Run) -> str:
    rows = []
    for name, each in own.checks.items():
        (kind, _, part), beside = name.partition("."), ""
        if kind == "nis" and f"rejected.{part}" in own.figures:
            beside = f"{own.figures[f'rejected.{part}']:.2%} rejected"
        elif kind == "nees" and part:
            beside = f"RMSE {own.figures[f'rmse.{part}']:.3g} {run.scene.units.get(part, '')}"
        finding = Toned(each.finding, _TONES.get(each.finding, "good"))
        rows.append(
            (name, f"{each.ratio:.3g}", f"{each.low:.2f} to {each.high:.2f}", finding, beside)
        )
    return table(("consistency", "1 is right", "by chance", "", ""), rows) if rows else ""


def _work(own: Assessment) -> str:
    rows = [
        (name, form.format(own.figures[name]), meaning)
        for name, (meaning, form) in _MEANINGS.items()
        if name in own.figures
    ]
    return table(("work", "", ""), rows)


def _fleet(verdict: Verdict) -> str:
    worst = sorted(verdict.vehicles.items(), key=lambda each: each[1].gravity(), reverse=True)
    columns = "estimates", "nees", "nis", "rejected", "missed", "lost", "resets"
    rows = [
        (name, *(f"{each.figures[key]:.4g}" if key in each.figures else "" for key in columns))
        for name, each in worst[:_MOST_LISTED]
    ]
    title = element("h2", f"The worst {len(rows)} of {len(worst)} vehicles")
    return title + table(("vehicle", *columns), rows) if len(worst) > 1 else ""
