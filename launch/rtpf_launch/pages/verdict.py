"""A run's figures, what they come to in plain words, and the limits that a user sets on them."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from rtpf_launch.pages.consistency import Check, check
from rtpf_launch.pages.curves import Of
from rtpf_launch.pages.run import Run
from rtpf_launch.pages.story import STEP_TIMES, STOPS, Story

_RISK = 0.005  # that a right filter is called overconfident, by any check of a report
_SUMMED = ("estimates", "resets")
_TOLERATED = {
    "missed": (0.05, "{:.1%} of the steps missed their deadline."),
    "rejected": (0.05, "{:.1%} of a sensor's readings were rejected."),
    "lost": (0, "The track was lost for {:.1%} of the estimates."),
    "resets": (0, "The filter started again {:.0f} times."),
    "lost_messages": (0, "{:.0f} messages were lost between the nodes."),
    "shed": (0, "{:.0f} messages were shed under overload."),
    "refused": (0, "{:.0f} messages were refused."),
    "restarts": (0, "Nodes were restarted {:.0f} times."),
}


class Assessment(NamedTuple):
    """Of one vehicle. Shares are from 0 to 1, and times in seconds."""

    figures: dict[str, float]
    checks: dict[str, Check]

    def gravity(self) -> tuple[float, ...]:
        excess = max((each.ratio / each.high for each in self.checks.values()), default=0.0)
        return self.figures.get("lost", 0.0), excess, self.figures["estimates"]


class Verdict(NamedTuple):
    """A fleet's `figures` are those of its worst vehicles, apart from counts, which are summed."""

    figures: dict[str, float]
    vehicles: dict[str, Assessment]
    faults: list[str]
    notes: list[str]

    @property
    def word(self) -> str:
        if self.faults:
            return "Look into it"
        return "Sound" if "nees" in self.figures else "Sound, as far as it shows without truth"


def judge(run: Run) -> Verdict:
    stories = {
        name: story for name, story in run.stories.items() if story.latest or story.calibrations
    }
    tests = sum(2 + len(story.names) + len(story.innovations) for story in stories.values())
    vehicles = {name: _assess(story, _RISK / tests) for name, story in sorted(stories.items())}
    figures: dict[str, float] = {}
    for each in vehicles.values():
        for name, value in each.figures.items():
            before = figures.get(name, 0.0)
            figures[name] = before + value if name in _SUMMED else max(before, value)
    if run.nodes:
        counted = sum((node.counters for node in run.nodes.values()), Counter[str]())
        figures |= {"lost_messages": counted["lost"], "shed": counted["shed"]}
        figures["refused"] = sum(node.refused.total() for node in run.nodes.values())
        figures["restarts"] = sum(node.restarts for node in run.nodes.values())

    faults = _findings(vehicles, "overconfident", "is overconfident")
    faults += [
        text.format(figures[k])
        for k, (most, text) in _TOLERATED.items()
        if figures.get(k, 0) > most
    ]
    faults += [f"{run.odd} messages of the recording were not fit to be read."] * bool(run.odd)
    notes = _findings(
        vehicles, "undecided", "may be overconfident, but the run is too short to tell"
    )
    notes += _findings(vehicles, "cautious", "is more cautious than it need be")
    if restarts := sum(story.counts["time_restarts"] for story in stories.values()):
        notes.append(f"Time started again {restarts} times; the plots lay the parts end to end.")
    if figures["estimates"] and not run.scene.units:
        notes.append("The recording has no `scene`, so units are unknown and no angle is wrapped.")
    return Verdict(figures, vehicles, faults, notes)


def _findings(vehicles: dict[str, Assessment], finding: str, phrase: str) -> list[str]:
    found = [
        (each.ratio, name, vehicle)
        for vehicle, assessment in vehicles.items()
        for name, each in assessment.checks.items()
        if each.finding == finding
    ]
    if not found:
        return []
    ratio, name, vehicle = max(found, key=lambda each: abs(math.log(each[0] + 1e-300)))
    whose, more = f" of {vehicle}" * bool(vehicle), len(found) - 1
    return [
        f"The filter {phrase}: {name}{whose} is {ratio:.3g}, so those errors are "
        f"{ratio**0.5:.2g} times its deviations" + f" (and {more} more checks)" * bool(more) + "."
    ]


def _assess(story: Story, risk: float) -> Assessment:
    story.score.flush()
    figures: dict[str, float] = {"estimates": story.steps.rows}
    checks, errors = {}, story.errors
    if errors.rows:
        samples = {name: errors(("scaled", name)) for name in story.names}
        checks["nees"] = check(errors.mean("nees"), list(samples.values()), risk)
        for name, sample in samples.items():
            checks[f"nees.{name}"] = check(errors.mean(("ratio", name)), [sample], risk)
            figures[f"rmse.{name}"] = errors.mean(("squared", name)) ** 0.5
    for sensor, series in story.innovations.items():
        channels = [series(("scaled", name)) for name in series.names]
        checks[f"nis.{sensor}"] = check(series.mean("nis"), channels, risk)
        figures[f"rejected.{sensor}"] = series.mean("rejected")
    checks = {name: each for name, each in checks.items() if math.isfinite(each.ratio)}
    figures |= {name: each.ratio for name, each in checks.items()}
    for kind in ("nis", "rejected"):
        by_sensor = [value for name, value in figures.items() if name.startswith(f"{kind}.")]
        figures[kind] = max(by_sensor, default=math.nan)
    if story.steps.rows:
        figures |= _work(story)
    return Assessment({k: v for k, v in figures.items() if math.isfinite(v)}, checks)


def _work(story: Story) -> dict[str, float]:
    steps = story.steps
    figures = {name: steps.mean(name) for name in ("degraded", "lost")}
    figures |= {"resets": story.counts["resets"], "mean_n": steps.mean("n")}
    figures |= {f"stop.{s}": steps.count(("n", s)) / max(steps.count("n"), 1) for s in STOPS}
    if story.scene.deadline or steps.mean("missed") > 0:
        figures["missed"] = steps.mean("missed")
    if steps.count("milliseconds"):
        longest = float(np.nanmax(steps("milliseconds", Of.HIGH))) / 1000
        below = np.cumsum(story.step_times) / story.step_times.sum()
        for name, share in {"step.median": 0.5, "step.p99": 0.99}.items():
            figures[name] = min(np.append(STEP_TIMES, longest)[below.searchsorted(share)], longest)
        figures["step.max"] = longest
    return figures
