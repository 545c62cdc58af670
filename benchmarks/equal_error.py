"""Time a step to come as near the exact posterior mean as a peer's bootstrap filter of 100,000.

Each contender's N is swept until it passes that level. All are then timed on one core, turn by
turn, and the time at the level is interpolated in logarithms. A full run draws the figure.
"""

import json
import subprocess
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from accuracy import LINEAR, posterior
from contest import PEERS, Run, Side, least, options, own, peer, pin, race
from environments import python_for
from models import records

FIGURE = Path(__file__).parents[1] / "docs" / "equal-error.svg"
BOOTSTRAP, BEST, OURS = "the peers' bootstrap", "the best of particles", "rtpf"


class Plan(NamedTuple):
    steps: int
    records: int
    seeds: int
    smallest: int


PLANS = {
    "terrain": Plan(100, 6, 2, 1024),
    "example1": Plan(11, 20, 3, 16),
    "radar": Plan(40, 5, 3, 1024),
}


class Point(NamedTuple):
    n: float
    seconds: float
    error: float


class Trial:
    """A model's records, with their exact posteriors."""

    def __init__(self, name: str, plan: Plan, reference: int) -> None:
        self.records, self._seeds = records(name, plan.steps, plan.records), plan.seeds
        self.posteriors = [posterior(record, reference) for record in self.records]

    def point(self, side: Side, n: int) -> Point:
        seconds, distances = [], []
        for index, (record, exact) in enumerate(zip(self.records, self.posteriors, strict=True)):
            runs = [side(record, n, index * self._seeds + k) for k in range(self._seeds)]
            seconds.append(least(runs))
            distances += [exact.distance(run.means) for run in runs]
        # One lost run does not decide a geometric mean.
        return Point(n, np.median(seconds), geometric_mean(distances))

    def sweep(self, side: Side, n: int, goal: Point) -> list[Point]:
        """Up in fours to the goal's error, or to half its time; then the last gap is halved."""
        points = [self.point(side, n)]
        while points[-1].error > goal.error and points[-1].seconds < goal.seconds / 2:
            points.append(self.point(side, 4 * points[-1].n))
        return sorted([*points, self.point(side, points[-1].n // 2)])


def contenders(name: str, particles: Side) -> dict[tuple[str, str], Side]:
    ours = {"quasi": {}}
    if name == "example1":
        ours |= {f"quasi, {kind}": {"proposal": kind} for kind in ("optimal", "adapted")}
    else:
        ours["quasi, marginalised"] = {"marginalise": LINEAR[name]}
    if name == "radar":
        ours |= {f"quasi, {kind}": {"proposal": kind} for kind in ("auxiliary", "linearised")}
    return {
        (BEST, "particles guided"): partial(particles, guided=True),
        (BEST, "particles SQMC"): partial(particles, qmc=True),
        (BEST, "particles guided SQMC"): partial(particles, guided=True, qmc=True),
    } | {(OURS, f"rtpf {title}"): partial(own, quasi=True, **more) for title, more in ours.items()}


def at_level(curve: list[Point], level: float) -> tuple[Point, str]:
    """Where the curve passes the level for good, and a remark unless that was interpolated."""
    above = [index for index, point in enumerate(curve) if point.error > level]
    if not above:
        return curve[0], "at most: the smallest N tried"
    inside = above[-1] + 1 < len(curve)
    logs = np.log(curve[above[-1] : above[-1] + 2] if inside else curve[-3:])
    gap = np.log(level) - logs[-1, 2]
    # Beyond the sweep, the error falls at least as the root of N, and time grows as N.
    slope = np.polyfit(logs[:, 0], logs[:, 2], 1)[0]
    further = gap / (slope if inside else min(slope, -0.5))
    cost = np.polyfit(logs[:, 0], logs[:, 1], 1)[0] if inside else 1.0
    n, seconds = np.exp(logs[-1, :2] + further * np.array([1.0, cost]))
    remark = "extrapolated" if slope < -0.2 else "extrapolated, but the error has levelled off"
    return Point(n, seconds, level), "" if inside else remark


def compare(name: str, quick: bool, particles: Side, cuthbert: Side) -> dict[str, object]:
    plan, size = PLANS[name], 2**14 if quick else 100_000
    plan = plan._replace(records=2, seeds=1) if quick else plan
    trial = Trial(name, plan, 10 * size)
    goal, baseline = trial.point(particles, size), (BOOTSTRAP, "particles bootstrap")
    sides = contenders(name, particles)
    curves = {key: trial.sweep(side, plan.smallest, goal) for key, side in sides.items()}
    curves[baseline] = [trial.point(particles, size // 16), trial.point(particles, size // 4), goal]
    curves[BOOTSTRAP, "cuthbert bootstrap"] = [trial.point(cuthbert, size)]
    sides |= {baseline: particles, (BOOTSTRAP, "cuthbert bootstrap"): cuthbert}

    def run(side: Side, n: int, seed: int) -> Run:
        return side(trial.records[0], n, seed)

    entries = {(k, p.n): partial(run, sides[k], p.n) for k, curve in curves.items() for p in curve}
    runs = race(entries, 1 if quick else 2 + 100 // plan.steps // 2)
    for key, curve in curves.items():
        curves[key] = [point._replace(seconds=least(runs[key, point.n])) for point in curve]

    print(
        f"\n{name}: {plan.records} records of {plan.steps} steps, {plan.seeds} seeds each. Level"
        f" {goal.error:.4f} deviations; the exact mean's own error"
        f" {np.mean([exact.error for exact in trial.posteriors]):.1g}."
    )
    print(f"{'':36}{'N':>9}{'µs a step':>11}{'error':>8}")
    quickest = {}
    for (group, title), curve in curves.items():
        point, remark = (curve[-1], "") if group == BOOTSTRAP else at_level(curve, goal.error)
        quickest.setdefault(group, []).append((point.seconds, title))
        print(f"{title:36}{point.n:9.0f}{point.seconds * 1e6:11.0f}{point.error:8.4f} {remark}")
    # Where neither guidance nor SQMC pays, the library's best is its bootstrap filter.
    quickest[BEST].append((curves[baseline][-1].seconds, baseline[1]))
    seconds, title = min(quickest.pop(OURS))
    for group, each in quickest.items():
        theirs, rival = min(each)
        print(f"{title}: {theirs / seconds:.1f}x less time than {group} ({rival})", flush=True)
    return {"level": goal.error, "curves": {title: curve for (_, title), curve in curves.items()}}


def main() -> None:
    chosen = options(__doc__, list(PLANS))
    pin()
    with peer("particles") as particles, peer("cuthbert") as cuthbert:
        panels = {name: compare(name, chosen.quick, particles, cuthbert) for name in chosen.models}
    if not chosen.quick and panels.keys() == PLANS.keys():
        command = [python_for("matplotlib"), PEERS / "equal_error_figure.py", FIGURE]
        subprocess.run(command, input=json.dumps(panels), text=True, check=True)


if __name__ == "__main__":
    main()
