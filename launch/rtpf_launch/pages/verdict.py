"""What a run's figures come to, in plain words."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from rtpf_launch.pages.assessment import Assessment, assess
from rtpf_launch.pages.run import Run

_RISK = 0.005  # that a right filter is called overconfident, by any check of a report
_MOSTLY = 0.9
_SUMMED = ("estimates", "resets")
_TOLERATED = {
    "missed": (0.05, "{:.1%} of the steps missed their deadline."),
    "rejected": (0.05, "{:.1%} of a sensor's readings were rejected."),
    "lost": (0, "The track was lost for {:.1%} of the estimates."),
    "unanswered": (0, "The truth goes on for {:.3g} s after the last estimate."),
    "resets": (0, "The filter started again {:.0f} times."),
    "lost_messages": (0, "{:.0f} messages were lost between the nodes."),
    "shed": (0, "{:.0f} messages were shed under overload."),
    "refused": (0, "{:.0f} messages were refused."),
    "restarts": (0, "Nodes were restarted {:.0f} times."),
}


class Verdict(NamedTuple):
    """`figures` and `least` have the range of each figure over the vehicles; counts are summed.

    A run is not `whole` if a node fell silent for good.
    """

    word: str
    faults: list[str]
    notes: list[str]
    whole: bool
    figures: dict[str, float]
    least: dict[str, float]
    vehicles: dict[str, Assessment]


def judge(run: Run) -> Verdict:
    stories = {
        n: each for n, each in sorted(run.stories.items()) if each.latest or each.calibrations
    }
    tests = sum(
        2 + len(each.names) + sum(1 + len(series.names) for series in each.innovations.values())
        for each in stories.values()
    )
    vehicles = {name: assess(story, _RISK / tests) for name, story in stories.items()}
    figures, least = (_together(run, vehicles, pick) for pick in (max, min))

    silent = run.silent()
    faults = [f"The {name} fell silent {gap:.0f} s before the end." for name, gap in silent.items()]
    faults += _findings(vehicles, "overconfident", "is overconfident")
    for name, (most, text) in _TOLERATED.items():
        faults += [text.format(figures[name])] if figures.get(name, 0) > most else []
    unobservable = {
        sensor
        for story in stories.values()
        for sensor, series in story.calibrations.items()
        if series.latest.get("status") == "unobservable"
    }
    faults += [
        f"The readings do not show all parameters of {each}." for each in sorted(unobservable)
    ]
    faults += [f"{run.odd} messages of the recording were not fit to be read."] * bool(run.odd)

    doubts = _findings(vehicles, "undecided", "may be biased or overconfident, or just unlucky")
    notes = doubts + _findings(vehicles, "cautious", "is more cautious than it need be")
    if 0 < (scored := least.get("scored", 0.0)) < _MOSTLY:
        notes.append(f"The truth covers only {scored:.0%} of the run.")
    notes += [f"{each} has no NIS: its noise has no variance." for each in run.scene.heavy_tailed]
    if restarts := sum(story.counts["time_restarts"] for story in stories.values()):
        notes.append(f"Time started again {restarts} times; the plots lay the parts end to end.")
    if figures["estimates"] and not run.scene.units:
        notes.append("The recording has no `scene`, so units are unknown and no angle is wrapped.")

    sound = "Sound" if scored >= _MOSTLY else "Sound, as far as it shows without truth"
    word = "Look into it" if faults else "Undecided" if doubts else sound
    return Verdict(word, faults, notes, not silent, figures, least, vehicles)


def _together(
    run: Run, vehicles: dict[str, Assessment], pick: Callable[[list[float]], float]
) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for each in vehicles.values():
        for name, value in each.figures.items():
            found.setdefault(name, []).append(value)
    figures = {name: sum(each) if name in _SUMMED else pick(each) for name, each in found.items()}
    if nodes := run.nodes.values():
        counted = sum((node.counters for node in nodes), Counter[str]())
        figures |= {"lost_messages": counted["lost"], "shed": counted["shed"]}
        figures["refused"] = sum(node.refused.total() for node in nodes)
        figures["restarts"] = sum(node.restarts for node in nodes)
    return figures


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
