"""Nanoseconds per particle and step against `particles` 0.4, on one core, turn by turn."""

import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from environments import python_for
from rtpf import Fixed, Model, ParticleFilter
from rtpf.arrays import Floats
from rtpf.models import growth, radar
from rtpf_sims.simulation import Simulation

ROUNDS = 9
STEPS = {1_000: 1000, 10_000: 300, 100_000: 100}


def time_rtpf(model: Model, readings: list[dict[str, float]], n: int) -> tuple[float, Floats]:
    pf, (sensor,) = ParticleFilter(model, Fixed(n), seed=1), model.sensors
    pf.warm_up()
    began = time.perf_counter()
    means = [pf.update(sensor, reading, t=reading["t"]).mean for reading in readings]
    return time.perf_counter() - began, np.array(means)


def main() -> None:
    threadpool_limits(1)
    if hasattr(os, "sched_setaffinity"):  # the peer inherits it, so both sides get the same core
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # The peer gets its BLAS's own choice of kernel, whatever the environment asks for.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    command = [python_for("particles"), Path(__file__).parent / "peers" / "particles_worker.py"]
    print("model   N        rtpf  particles  ratio   RMSE: rtpf  particles")
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
    ) as peer:
        for name, model in (("growth", growth.model), ("radar", radar.model)):
            for n, steps in STEPS.items():
                simulation = Simulation(model, dict.fromkeys(model.sensors, 1.0), seed=3)
                messages = list(simulation.messages(steps - 1))
                readings = [fields for topic, fields in messages if topic != "truth"]
                truth = np.array([[f[s] for s in model.names] for t, f in messages if t == "truth"])
                request, rounds = json.dumps({"model": name, "n": n, "readings": readings}), []
                for _ in range(1 + ROUNDS):
                    seconds, means = time_rtpf(model, readings, n)
                    print(request, file=peer.stdin, flush=True)
                    reply = json.loads(peer.stdout.readline())
                    rounds.append((seconds, reply["seconds"]))
                ours, theirs = (
                    median(side) / steps / n * 1e9 for side in zip(*rounds[1:], strict=True)
                )
                ratio = median(other / own for own, other in rounds[1:])
                errors = [
                    np.sqrt(np.mean((np.reshape(each, truth.shape) - truth) ** 2))
                    for each in (means, reply["means"])
                ]
                print(
                    f"{name:7} {n:<7} {ours:5.1f} {theirs:10.1f} {ratio:6.2f}"
                    f" {errors[0]:12.2f} {errors[1]:10.2f}"
                )


if __name__ == "__main__":
    main()
