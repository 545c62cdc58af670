"""How well deadlines are kept when the rule cannot be met: from Python, and through a node."""

import time
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from link import filter_node
from rtpf import KLD, EffectiveSize, Model, ParticleFilter
from rtpf.models import growth, radar
from rtpf_sims.simulation import Simulation

STEPS = {0.001: 3000, 0.005: 1500, 0.02: 600}
N_MAX = 4_000_000


def readings(model: Model, steps: int) -> list[tuple[str, dict[str, float]]]:
    simulation = Simulation(model, dict.fromkeys(model.sensors, 1.0), seed=1)
    return [message for message in simulation.messages(steps - 1) if message[0] != "truth"]


def from_python(model: Model, deadline: float) -> Iterator[tuple[float, int]]:
    pf = ParticleFilter(model, EffectiveSize(1e12) & KLD(), seed=1, n_max=N_MAX)
    pf.warm_up()
    for topic, fields in readings(model, STEPS[deadline]):
        began = time.perf_counter()
        estimate = pf.update(topic.removeprefix("meas/"), fields, t=fields["t"], deadline=deadline)
        yield time.perf_counter() - began, estimate.n


def from_node(name: str, model: Model, deadline: float) -> Iterator[tuple[float, int]]:
    settings = ["filter.rule={effective_size=1e12, kld=true}", f"filter.n_max={N_MAX}"]
    with filter_node(name, f"--deadline={deadline}", *(f"--set={s}" for s in settings)) as link:
        for topic, fields in readings(model, STEPS[deadline]):
            link.send(topic, fields)
            estimate = link.estimate()
            yield estimate["elapsed"], estimate["n"]


def main() -> None:
    threadpool_limits(1)
    print("model   through  deadline  in time  median used  median N")
    for name, model in (("growth", growth.model), ("radar", radar.model)):
        for deadline in STEPS:
            ways = {
                "Python": from_python(model, deadline),
                "node": from_node(name, model, deadline),
            }
            for way, steps in ways.items():
                elapsed, n = np.array(list(steps)).T
                print(
                    f"{name:7} {way:8} {deadline * 1e3:5.0f} ms {np.mean(elapsed <= deadline):8.2%}"
                    f" {np.median(elapsed) / deadline:12.0%} {np.median(n):9.0f}"
                )


if __name__ == "__main__":
    main()
