"""Runs rtpf and its peers over a record, on the same core, turn by turn."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from environments import python_for
from models import Record
from rtpf import Estimate, Fixed, ParticleFilter, Rule
from rtpf.arrays import Floats
from rtpf_sims.terrain import hills

PEERS = Path(__file__).parent / "peers"
_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


class Run(NamedTuple):
    """Seconds a step, the means (steps, states), and rtpf's whole estimates."""

    seconds: float
    means: Floats
    estimates: tuple[Estimate, ...] = ()

    @property
    def n(self) -> float:
        return float(np.mean([estimate.n for estimate in self.estimates]))


Side = Callable[..., Run]  # of a record, a number of particles and a seed


def options(description: str, models: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="fewer and shorter runs")
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    return parser.parse_args()


def pin(cores: int = 1) -> None:
    """Threads and peers that start later inherit the cores."""
    threadpool_limits(1)
    if _CORES:
        os.sched_setaffinity(0, _CORES[-cores:])


def own(
    record: Record,
    size: int | Rule,
    seed: int,
    timer: Callable[[], float] = time.process_time,
    **settings: Any,
) -> Run:
    """rtpf's side. Like the peers, it is timed in CPU time, without set-up and compilation."""
    rule = size if isinstance(size, Rule) else Fixed(size)
    pf, (sensor,) = ParticleFilter(record.model, rule, seed=seed, **settings), record.model.sensors
    pf.warm_up()
    began = timer()
    estimates = [pf.update(sensor, reading, t=reading["t"]) for reading in record.readings]
    means = [estimate.mean for estimate in estimates]
    return Run((timer() - began) / len(means), np.array(means), tuple(estimates))


@contextmanager
def peer(library: str) -> Iterator[Side]:
    """A peer's side, which runs in a process and an environment of its own."""
    # The peer gets its BLAS's own choice of kernel, whatever the environment asks for.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        ground, path = hills(), Path(scratch) / "ground.npz"
        np.savez(path, heights=ground.values, corner=ground.origin[0], spacing=ground.spacing[0])
        command = [python_for(library), PEERS / f"{library}_worker.py", path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, env=environment, **pipes) as worker:

            def side(record: Record, n: int, seed: int, **settings: Any) -> Run:
                request = {"name": record.name, "readings": record.readings, "n": n, "seed": seed}
                print(json.dumps(request | settings), file=worker.stdin, flush=True)
                seconds, means = json.loads(worker.stdout.readline())
                return Run(seconds / len(means), np.reshape(means, record.truth.shape))

            yield side


def race(entries: Mapping[Any, Callable[[int], Run]], rounds: int) -> dict[Any, list[Run]]:
    """Each entry takes a seed. They take turns, so that a busy spell slows all alike."""
    runs = {key: [] for key in entries}
    for seed in range(rounds):
        for key, entry in entries.items():
            runs[key].append(entry(seed))
    return runs


def least(runs: list[Run]) -> float:
    """Seconds a step in the run that was disturbed least."""
    return min(run.seconds for run in runs)
