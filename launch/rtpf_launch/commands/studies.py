"""Offline studies: `campaign`, `design` and `examples`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rtpf_launch.options import (
    Changes,
    Deadline,
    Json,
    Particles,
    Plot,
    RigName,
    Seed,
    all_changes,
    sets,
)

_MOST_RUNS = 1_000_000

Duration = Annotated[float | None, Option(help="Seconds that each run simulates.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Workers = Annotated[
    int | None, Option(min=1, max=1024, help="Local processes; by default one for each core.")
]


def campaign(
    rig: RigName,
    runs: Annotated[int, Option(min=1, max=_MOST_RUNS, help="How many to simulate.")] = 20,
    duration: Duration = None,
    seed: Seed = None,
    particles: Particles = None,
    deadline: Deadline = None,
    changes: Changes = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write each step as CSV.")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Score a rig's estimators over many simulated runs, with no deadline unless one is given."""
    from rtpf_launch.rig import load_rig

    changes = all_changes(changes, seed, particles, deadline) + _lasting(duration)
    loaded = load_rig(rig, changes)
    deadline = loaded.filter.deadline if sets("filter.deadline", changes) else None

    from rtpf_launch import printing, studies, study_view

    if plot:
        from rtpf_launch.pages import figures, plots
        from rtpf_launch.pages import studies as pages

        plots.check_path(plot, output, loaded.path)
    with redirect_stdout(sys.stderr):
        study = studies.campaign(loaded, runs, deadline, scheduler, workers, output, bool(plot))
    parts = list(study_view.campaign(loaded, study.summary))
    printing.show([json.dumps(study.summary)] if as_json else parts)
    if plot:
        figures.save(plot, f"Campaign of {loaded.path.name}", parts, pages.campaign(study))


def design(
    rig: RigName,
    runs: Annotated[
        int | None, Option(min=2, max=_MOST_RUNS, help="By default, fewer the longer they are.")
    ] = None,
    duration: Duration = None,
    sizes: Annotated[
        list[int] | None,
        Option("--size", min=1, help="A candidate; may be repeated. By default 30 to 10,000."),
    ] = None,
    lag: Annotated[int, Option(min=0, metavar="STEPS", help="Design for smoothing.")] = 0,
    ahead: Annotated[int, Option(min=0, metavar="STEPS", help="Design for prediction.")] = 0,
    seed: Seed = None,
    changes: Changes = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Choose a number of particles by the Cramér-Rao bound, and the deadline that it needs."""
    from rtpf_launch.rig import load_rig

    loaded = load_rig(rig, all_changes(changes, seed, None, None) + _lasting(duration))

    from rtpf_launch import printing, studies, study_view

    if plot:
        from rtpf_launch.pages import figures, plots
        from rtpf_launch.pages import studies as pages

        plots.check_path(plot, loaded.path)
    with redirect_stdout(sys.stderr):
        study = studies.design(loaded, runs, sizes or studies.SIZES, lag, ahead, scheduler, workers)
    parts = list(study_view.design(loaded, study.summary))
    printing.show([json.dumps(study.summary)] if as_json else parts)
    if plot:
        figures.save(plot, f"Design of {loaded.path.name}", parts, pages.design(study))


def _lasting(duration: float | None) -> list[str]:
    return [] if duration is None else [f"campaign.duration={duration}"]


def examples(
    example: Annotated[
        str | None, Argument(metavar="[EXAMPLE]", help="1, 2, 2-rate or 2-scale; by default, all.")
    ] = None,
    runs: Annotated[int, Option(min=20, max=100_000, help="True runs of each system.")] = 2000,
    seed: Annotated[int, Option(min=0, help="Seeds the random numbers.")] = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write curves as CSV.")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Reproduce the two examples of Straka 2008, beside the known figures."""
    from rtpf_launch.examples import examples

    examples(example, runs, seed, workers, scheduler, output, plot, as_json)
