"""How well deadlines are kept when the rule cannot be met, beside a loop that only waits.

All ways take turns of about 20 ms, so that the machine's load falls on them alike.
"""

import argparse
import gc
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from link import Link, filter_node, readings
from rtpf import KLD, EffectiveSize, Model, ParticleFilter
from rtpf.models import growth, radar

STEPS = {0.00025: 6000, 0.0005: 4000, 0.001: 3000, 0.005: 1000, 0.02: 300}
MODELS = {"growth": growth.model, "radar": radar.model}
N_MAX, USED, TURN = 4_000_000, 0.85, 0.02
Way = Callable[[str, dict[str, Any]], tuple[float, int]]  # seconds taken, and particles

KEY = f"""\
spin 85%:  spins until {USED:.0%} of the deadline, the share that is to be used
Python:    timed around `update`, which also sorts and resamples the last step's particles
prepared:  the same, with `prepare` called between steps
node:      the estimate's `elapsed`, from arrival until it is packed for the socket
"""


def spin(seconds: float, *message: object) -> tuple[float, int]:
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        pass
    return time.perf_counter() - began, 0


def from_python(model: Model, deadline: float, prepare: bool) -> Way:
    pf = ParticleFilter(model, EffectiveSize(1e12) & KLD(), seed=1, n_max=N_MAX)
    pf.warm_up()
    (sensor,) = model.sensors

    def step(topic: str, fields: dict[str, Any]) -> tuple[float, int]:
        if prepare:
            pf.prepare()
        began = time.perf_counter()
        estimate = pf.update(sensor, fields, t=fields["t"], deadline=deadline)
        return time.perf_counter() - began, estimate.n

    return step


def from_node(link: Link, topic: str, fields: dict[str, Any]) -> tuple[float, int]:
    link.send(topic, fields)
    estimate = link.estimate()
    return estimate["elapsed"], estimate["n"]


def measure(name: str, deadline: float, steps: int) -> None:
    model, turn = MODELS[name], max(round(TURN / deadline), 1)
    settings = ["filter.rule={effective_size=1e12, kld=true}", f"filter.n_max={N_MAX}"]
    options = [f"--deadline={deadline}", "--seed=1", *(f"--set={each}" for each in settings)]
    with filter_node(name, *options) as link:
        ways: dict[str, Way] = {
            "spin 85%": partial(spin, USED * deadline),
            "Python": from_python(model, deadline, prepare=False),
            "prepared": from_python(model, deadline, prepare=True),
            "node": partial(from_node, link),
        }
        messages = readings(model, steps, 1.0)
        results: dict[str, list[tuple[float, int]]] = {way: [] for way in ways}
        gc.collect()
        gc.freeze()  # as a node does
        for start in range(0, steps, turn):
            for way, step in ways.items():
                results[way] += [step(*message) for message in messages[start : start + turn]]
            time.sleep(deadline)  # the node prepares its next step
    for way, rows in results.items():
        missed, (seconds, n) = np.mean(np.array(rows)[:, 0] > deadline), np.median(rows, axis=0)
        line = f"{name:7}{deadline * 1e3:5g} ms {steps:6}  {way:10}{missed:7.2%}"
        print(f"{line}{seconds / deadline:8.1%}{n:9.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="radar alone, and a tenth of the steps"
    )
    quick = parser.parse_args().quick
    threadpool_limits(1)
    print(KEY)
    print("model  deadline  steps  way        missed    used        N")
    for name in ["radar"] if quick else MODELS:
        for deadline, steps in STEPS.items():
            measure(name, deadline, steps // 10 if quick else steps)


if __name__ == "__main__":
    main()
