"""Which filters each example compares, and what comes of running them on the same true runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from rtpf import DensityQuality, EffectiveSize, Fixed
from rtpf.arrays import Floats
from rtpf_sims.examples import known
from rtpf_sims.examples.figures import Figure, curves, figure
from rtpf_sims.examples.trials import EXAMPLES, Batch, Setting, run_batch, system_of

# Given batches and a title for their progress: `run_batch` of each, in order.
Runner: TypeAlias = Callable[[Sequence[Batch], str], Iterable[list[dict[str, Floats]]]]

_BATCH = 25
_MOST_BOUND_RUNS = 4000  # they are all in memory at once


class Comparison(NamedTuple):
    measured: Figure
    reference: Figure | None
    published: Figure | None


@dataclass(frozen=True)
class Outcome:
    """`figures` and `curves` are by filter, then by name. `bound` is Cramér-Rao's, by step."""

    runs: int
    kept: int
    bound: list[float]
    figures: dict[str, dict[str, Comparison]]
    curves: dict[str, dict[str, list[float]]]


def _in_turn(batches: Sequence[Batch], title: str) -> Iterable[list[dict[str, Floats]]]:
    return map(run_batch, batches)


def reproduce(example: str, runs: int, seed: int, runner: Runner = _in_turn) -> Outcome:
    """Run one of `EXAMPLES`. The outcome depends on `runs` and `seed`, not on the `runner`."""
    system = system_of(example)
    drawn = np.random.SeedSequence([seed, EXAMPLES.index(example)]).generate_state(runs, np.uint64)
    seeds = [each for each in drawn.tolist() if system.run(each)]
    results: dict[str, dict[str, Floats]] = {}

    def run(name: str, setting: Setting | None) -> None:
        firsts = range(0, len(seeds), _BATCH)
        batches = [Batch(example, setting, seeds[i : i + _BATCH]) for i in firsts]
        done = [each for batch in runner(batches, f"Example {example}: {name}") for each in batch]
        results[name] = {key: np.array([each[key] for each in done]) for key in done[0]}

    if example == "1":
        for proposal in ("adapted", "optimal", "prior", "auxiliary"):
            run(f"{proposal}, fixed", Setting(proposal, Fixed(10), 10))
            run(f"{proposal}, adaptive", Setting(proposal, EffectiveSize(10), 10, 10, 10_000))
    else:
        run("grid", None)
        run("adaptive", Setting("prior", DensityQuality(1.0, 0.98, 16), 50, 10, 10_000))
        average = round(results["adaptive"]["n"].mean())
        for name, n in ("N_av", average), ("2 N_av", 2 * average):
            run(name, Setting("prior", Fixed(n), n))

    return Outcome(
        runs,
        len(seeds),
        system.bound(seeds[:_MOST_BOUND_RUNS]).tolist(),
        {name: _compared(example, name, each) for name, each in results.items()},
        {name: curves(each) for name, each in results.items()},
    )


def _compared(example: str, filter_name: str, results: dict[str, Floats]) -> dict[str, Comparison]:
    reference = known.REFERENCE[example].get(filter_name, {})
    published = known.PUBLISHED.get(filter_name, {})
    names: tuple[str, ...] = known.FIRST if example == "1" else known.SECOND
    if filter_name == "grid" or filter_name.endswith("fixed"):
        names = tuple(name for name in names if name.startswith("mse"))
    return {
        name: Comparison(figure(name, results), reference.get(name), published.get(name))
        for name in names
    }
