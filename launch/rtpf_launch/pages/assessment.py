"""One vehicle's figures and consistency checks."""

import math
from typing import NamedTuple

import numpy as np

from rtpf_launch.pages.consistency import Check, check
from rtpf_launch.pages.curves import Of
from rtpf_launch.pages.story import STEP_TIMES, STOPS, Story

_NEAR = 1.0  # s, or the usual gap between a curve's points if that is longer
_GAPS = 3  # of those, by which the truth may outlast the estimates


class Assessment(NamedTuple):
    """Of one vehicle. Shares are from 0 to 1, and times in seconds."""

    figures: dict[str, float]
    checks: dict[str, Check]

    def gravity(self) -> tuple[float, ...]:
        excess = max((each.ratio / each.high for each in self.checks.values()), default=0.0)
        return self.figures.get("lost", 0.0), excess, self.figures["estimates"]


def assess(story: Story, risk: float) -> Assessment:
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
        figures[f"rejected.{sensor}"] = series.mean("rejected")
        if sensor not in story.scene.heavy_tailed:
            channels = {name: series(("scaled", name)) for name in series.names}
            checks[f"nis.{sensor}"] = check(series.mean("nis"), list(channels.values()), risk)
            for name, sample in channels.items() if len(channels) > 1 else ():
                checks[f"nis.{sensor}.{name}"] = check(series.mean(("ratio", name)), [sample], risk)
    for sensor, series in story.calibrations.items():
        for name in series.names if series.rows else ():
            figures[f"value.{sensor}.{name}"] = float(series(("value", name))[-1])
            figures[f"std.{sensor}.{name}"] = float(series(("std", name))[-1])
    checks = {name: each for name, each in checks.items() if math.isfinite(each.ratio)}
    figures |= {name: each.ratio for name, each in checks.items()}
    for kind in ("nis", "rejected"):
        names = [name for each in story.innovations if (name := f"{kind}.{each}") in figures]
        figures[kind] = max(map(figures.__getitem__, names), default=math.nan)
    if story.steps.rows:
        figures |= _work(story) | _overlap(story)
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


def _overlap(story: Story) -> dict[str, float]:
    """How much of the run the truth covers, and for how long (s) it outlasts the estimates."""
    if not math.isfinite(story.truth_t):
        return {}
    t, scored = story.steps("t"), np.append(story.errors("t"), math.inf)
    gaps = np.diff(np.unique(t))
    near = max(_NEAR, float(np.median(gaps)) if len(gaps) else 0.0)
    share = float(np.mean(scored[scored.searchsorted(t - near)] < t + near))
    beyond = story.truth_t - story.latest["t"]
    return {"scored": share, "unanswered": beyond if beyond > _GAPS * near and share else 0.0}
