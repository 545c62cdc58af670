"""The `examples` command: run the examples of Straka 2008, and report."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.table import Table

from rtpf.arrays import Floats
from rtpf_launch.executors import open_executor, run_all
from rtpf_launch.printing import show, text_table
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sheet import open_table
from rtpf_sims.examples.experiments import Comparison, Outcome, reproduce
from rtpf_sims.examples.figures import LABELS, Figure
from rtpf_sims.examples.trials import EXAMPLES, Batch, run_batch

_TITLES = {
    "1": "Example 1",
    "2-rate": "Example II, gamma with rate 2",
    "2-scale": "Example II, gamma with scale 2",
}
_CURVES = ("mse", "mean_n", "gap_q99")
_LEGEND = (
    "± is one Monte Carlo standard error. Published figures are from Straka 2008; the reference "
    "is this project's independent simulation."
)
_AUXILIARY = "The auxiliary proposal is the safeguarded one; rtpf has no plain one."


def examples(
    choice: str | None,
    runs: int,
    seed: int,
    workers: int | None,
    scheduler: str | None,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """`choice` is one of `EXAMPLES`, "2" for both forms of Example II, or None for all."""
    chosen = [name for name in EXAMPLES if choice in (None, name, name.partition("-")[0])]
    if not chosen:
        raise UsageError(f"there is no example {choice!r}; choose 1, 2, 2-rate or 2-scale")
    if plot:
        from rtpf_launch.pages import examples as pages
        from rtpf_launch.pages import figures, plots

        plots.check_path(plot, output)
    with open_executor(scheduler, workers) as executor, open_table(output) as table:

        def runner(batches: Sequence[Batch], title: str) -> list[list[dict[str, Floats]]]:
            return run_all(executor, [partial(run_batch, batch) for batch in batches], title)

        outcomes = {name: reproduce(name, runs, seed, runner) for name in chosen}
        if table:
            table.writerow(("example", "filter", "k", "bound", *_CURVES))
            table.writerows(_curve_rows(outcomes))
    if as_json:
        print(json.dumps({"seed": seed, "examples": {n: _fields(o) for n, o in outcomes.items()}}))
    else:
        show(_report(outcomes))
    if plot:
        drawn = (part for n, each in outcomes.items() for part in pages.example(_TITLES[n], each))
        figures.save(plot, "The examples of Straka 2008", _report(outcomes), drawn)


def _curve_rows(outcomes: Mapping[str, Outcome]) -> Iterator[tuple[Any, ...]]:
    for example, outcome in outcomes.items():
        for name, curves in outcome.curves.items():
            for k, bound in enumerate(outcome.bound):
                yield (
                    example,
                    name,
                    k,
                    bound,
                    *(curves[c][k] if c in curves else "" for c in _CURVES),
                )


def _fields(outcome: Outcome) -> dict[str, Any]:
    figures = {
        filter_name: {
            name: {source: each and each._asdict() for source, each in sources._asdict().items()}
            for name, sources in comparisons.items()
        }
        for filter_name, comparisons in outcome.figures.items()
    }
    return vars(outcome) | {"figures": figures}


def _report(outcomes: Mapping[str, Outcome]) -> Iterator[str | Table]:
    for example, outcome in outcomes.items():
        kept = f"the {outcome.kept} of " if outcome.kept < outcome.runs else ""
        why = " that do not diverge" if kept else ""
        yield f"{_TITLES[example]}: {kept}{outcome.runs} runs{why}"
        header = ["filter", "figure", *Comparison._fields[: 2 if example == "1" else 3]]
        rows = [
            ("" if row else filter_name, LABELS[name], *map(_written, sources))[: len(header)]
            for filter_name, comparisons in outcome.figures.items()
            for row, (name, sources) in enumerate(comparisons.items())
        ]
        yield text_table(header, rows)
        yield f"Cramér-Rao bound on the MSE, k ≥ 1: {fmean(outcome.bound[1:]):.4g}"
        if example == "1":
            yield _AUXILIARY
        yield ""
    yield _LEGEND


def _written(figure: Figure | None) -> str:
    """To the second digit of its error, if that has one."""
    if figure is None:
        return ""
    value, error = figure
    if not error:
        return f"{value:.4g}" if value < 1000 else f"{value:.0f}"
    digits = 1 if float(f"{error:.1g}") == error else 2
    places = max(digits - 1 - math.floor(math.log10(error)), 0)
    if value < 1e-3:
        places = max(places - 4, 0)
        return f"({value * 1e4:.{places}f} ± {error * 1e4:.{places}f})e-4"
    return f"{value:.{places}f} ± {error:.{places}f}"
