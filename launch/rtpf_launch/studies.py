"""The commands that run a rig many times: `campaign` and `design`."""

import itertools
import math
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rtpf import ModelError, pacing
from rtpf.arrays import Floats
from rtpf_launch.executors import open_executor, run_all
from rtpf_launch.rig import Rig
from rtpf_launch.trials import Seeds, Trials
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sheet import open_table
from rtpf_nodes.wire import Fields
from rtpf_sims.campaign import Track, by_step, run_seeds, summarise
from rtpf_sims.design import choose_size

SIZES = (30, 100, 300, 1000, 3000, 10_000)
_READINGS = 100  # from the fastest source, in a run of a rig that gives no duration
_DESIGN_MESSAGES = 36_000  # in all the runs of a design, unless their number is given
_MARGINALISED_COST = 3  # of a step, in plain steps
_JOB_MESSAGES = 2000  # enough work to be worth sending to a worker
_PERCENTILE, _TIMED_STEPS, _TIMED_SECONDS = 99, 1200, 2.0
_BOUND_RUNS = 50  # over which a campaign's bound is averaged


class Study(NamedTuple):
    """A summary, and what else its figures need. `bound` has deviations, (steps, d)."""

    summary: Fields
    units: dict[str, str]
    tracks: Sequence[Track] = ()
    bound: Floats | None = None


def campaign(
    rig: Rig,
    runs: int,
    deadline: float | None,
    scheduler: str | None,
    workers: int | None,
    output: Path | None,
    with_bound: bool,
) -> Study:
    if output and output.suffix.lower() not in (".csv", ".txt", ""):
        raise UsageError(f"the output is CSV; call it {output.with_suffix('.csv')}")
    trials, messages, seed = _prepare(rig, deadline)
    names, seeds = trials.model.estimated, run_seeds(seed, runs)
    jobs = _jobs(trials, [None], seeds, messages)
    with open_executor(scheduler, workers) as executor, open_table(output) as table:
        bound = with_bound and executor.submit(trials.least_deviations, seeds[:_BOUND_RUNS])
        (tracks,) = _by_size(run_all(executor, jobs, "campaign"))
        if table:
            columns = by_step(names, tracks)
            table.writerows([list(columns), *zip(*columns.values(), strict=True)])
        summary = summarise(names, tracks) | {"duration": trials.duration, "seed": seed}
        return Study(summary, trials.model.units, tracks, bound.result() if bound else None)


def design(
    rig: Rig,
    runs: int | None,
    sizes: Iterable[int],
    lag: int,
    ahead: int,
    scheduler: str | None,
    workers: int | None,
) -> Study:
    sizes = sorted(set(sizes))
    if len(sizes) < 2:
        raise UsageError("give --size at least twice, with different numbers to compare")
    if lag and ahead:
        raise UsageError("give --lag or --ahead, not both")
    trials, messages, seed = _prepare(rig, None, lag, ahead)
    if trials.model.orientations:
        raise rig.error(
            "model", "an Orientation has no bound; compare runs of `rtpf campaign --particles N`"
        )
    # From the rig and not from a clock, so that a seed gives the same result on any computer.
    cost = messages * (_MARGINALISED_COST if rig.filter.marginalise else 1)
    seeds = run_seeds(seed, runs or min(max(round(_DESIGN_MESSAGES / cost), 10), 1000))
    jobs: list[Callable[[], Any]] = [partial(trials.bounds, seeds)]
    jobs += _jobs(trials, sizes, seeds, messages)
    with open_executor(scheduler, workers) as executor:
        bounds, *batches = run_all(executor, jobs, "design")
    tracks = dict(zip(sizes, _by_size(batches), strict=True))
    try:
        summary = choose_size(trials.model.names, bounds, tracks, lag - ahead)
    except ModelError as error:
        raise rig.error("model", error) from None
    # Only now, so that this study's own workers do not slow the steps that are timed.
    timing = _timing(trials.step_times(summary["recommended"], itertools.cycle(seeds)))
    given = {"duration": trials.duration, "seed": seed, "lag": lag, "ahead": ahead}
    return Study(summary | timing | given, trials.model.units)


def _prepare(
    rig: Rig, deadline: float | None, lag: int = 0, ahead: int = 0
) -> tuple[Trials, float, int]:
    """The trials, about how many messages each has, and the study's seed."""
    if rig.simulator is None:
        why = "a study draws its runs from the model, at the `rates` that this table gives"
        if rig.sender:
            why += f"; it cannot use the rig's [{rig.sender}], which `rtpf launch` runs"
        raise rig.error("simulator", f"the table is missing: {why}")
    if rig.simulator.inject:
        print("A study has no faults: simulator.inject is left out.", file=sys.stderr)
    rates = rig.simulator.rates
    duration = rig.campaign.duration or rig.simulator.duration or _READINGS / max(rates.values())
    trials = Trials(rig, duration, deadline, lag, ahead)
    trials.check()
    seed = secrets.randbits(31) if rig.seed is None else rig.seed
    return trials, sum(1 + duration * rate for rate in rates.values()), seed


def _jobs(
    trials: Trials, sizes: Sequence[int | None], seeds: Sequence[Seeds], messages: float
) -> list[Callable[[], Any]]:
    count = math.ceil(min(_JOB_MESSAGES / messages / len(sizes), len(seeds) / 20))
    return [
        partial(trials.tracks, sizes, seeds[i : i + count]) for i in range(0, len(seeds), count)
    ]


def _by_size(batches: Iterable[list[list[Track]]]) -> list[Sequence[Track]]:
    return list(zip(*itertools.chain(*batches), strict=True))


def _timing(step_times: Iterable[float]) -> Fields:
    times, began = [], time.monotonic()
    for seconds in itertools.islice(step_times, _TIMED_STEPS):
        times.append(seconds)
        if len(times) >= 100 and time.monotonic() > began + _TIMED_SECONDS:
            break
    median, high = np.percentile(times, [50, _PERCENTILE]).tolist()
    return {
        "step_time": {"median": median, f"p{_PERCENTILE}": high, "steps": len(times)},
        "deadline": (high + pacing.KEPT_SECONDS) / (1 - pacing.KEPT_SHARE),
    }
