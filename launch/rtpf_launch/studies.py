"""The commands that run a rig many times: `campaign` and `design`."""

import itertools
import math
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rtpf import ModelError, pacing
from rtpf_launch.executors import open_executor, run_all
from rtpf_launch.rig import Rig
from rtpf_launch.trials import Seeds, Trials
from rtpf_nodes.errors import UsageError
from rtpf_nodes.results import open_table
from rtpf_nodes.wire import Fields
from rtpf_sims.campaign import Track, by_step, run_seeds, summarise
from rtpf_sims.design import choose_size

SIZES = (30, 100, 300, 1000, 3000, 10_000)
_READINGS = 100  # from the fastest source, in a run of a rig that gives no duration
_DESIGN_MESSAGES = 36_000  # in all the runs of a design, unless their number is given
_MARGINALISED_COST = 3  # of a step, in plain steps
_JOB_MESSAGES = 2000  # enough work to be worth sending to a worker
_PERCENTILE, _TIMED_STEPS, _TIMED_SECONDS = 99, 1200, 2.0


def campaign(
    rig: Rig,
    runs: int,
    deadline: float | None,
    scheduler: str | None,
    workers: int | None,
    output: Path | None,
) -> Fields:
    if output and output.suffix.lower() not in (".csv", ".txt", ""):
        raise UsageError(f"the output is CSV; call it {output.with_suffix('.csv')}")
    trials, messages, seed = _prepare(rig, deadline)
    names, jobs = trials.model.estimated, _jobs(trials, [None], run_seeds(seed, runs), messages)
    with open_executor(scheduler, workers) as executor, open_table(output) as table:
        (tracks,) = _by_size(run_all(executor, jobs, "campaign"))
        if table:
            columns = by_step(names, tracks)
            table.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return summarise(names, tracks) | {"duration": trials.duration, "seed": seed}


def design(
    rig: Rig,
    runs: int | None,
    sizes: Iterable[int],
    lag: int,
    horizon: int,
    scheduler: str | None,
    workers: int | None,
) -> Fields:
    sizes = sorted(set(sizes))
    if len(sizes) < 2:
        raise UsageError("give --size at least twice, with different numbers to compare")
    if lag and horizon:
        raise UsageError("give --lag or --horizon, not both")
    trials, messages, seed = _prepare(rig, None, lag, horizon)
    if trials.model.orientations:
        raise rig.error(
            "model", "there are no bounds for an Orientation; compare campaigns instead"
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
        summary = choose_size(trials.model.names, bounds, tracks, lag - horizon)
    except ModelError as error:
        raise rig.error("model", error) from None
    # Only now, so that this study's own workers do not slow the steps that are timed.
    timing = _timing(trials.step_times(summary["recommended"], itertools.cycle(seeds)))
    return (
        summary
        | timing
        | {"duration": trials.duration, "seed": seed, "lag": lag, "horizon": horizon}
    )


def _prepare(
    rig: Rig, deadline: float | None, lag: int = 0, horizon: int = 0
) -> tuple[Trials, float, int]:
    """The trials, about how many messages each has, and the study's seed."""
    if rig.simulator is None:
        raise rig.error("simulator", "the table is missing, and the runs are simulated")
    rates = rig.simulator.rates
    duration = rig.campaign.duration or rig.simulator.duration or _READINGS / max(rates.values())
    trials = Trials(rig, duration, deadline, lag, horizon)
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
