"""Microseconds per update of 12 parameters against FilterPy 1.4.5, turn by turn; and batch fits."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from environments import python_for
from rtpf import RecursiveMAP, fit_linear

SIZE, UPDATES, ROUNDS = 12, 2000, 9


def time_linear(readings, rows, noise, read_mean):
    fit, began = RecursiveMAP(np.zeros(SIZE), 1.0), time.perf_counter()
    for reading, row in zip(readings, rows, strict=True):
        fit.update(reading, row, noise)
        if read_mean:
            _ = fit.mean
    return time.perf_counter() - began, fit.mean


def against_filterpy(rng):
    command = [python_for("filterpy"), Path(__file__).parent / "peers" / "filterpy_worker.py"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    print("channels  update  and mean  FilterPy  ratios")
    with subprocess.Popen(command, env=environment, **pipes) as peer:
        for channels in (1, 3):
            rows, noise = rng.normal(size=(UPDATES, channels, SIZE)), 0.1 + np.eye(channels)
            problem, times = (rng.normal(size=(UPDATES, channels)), rows, noise), []
            for _ in range(ROUNDS):
                print(json.dumps([each.tolist() for each in problem]), file=peer.stdin, flush=True)
                theirs, expected = json.loads(peer.stdout.readline())
                (bare, _), (read, mean) = (time_linear(*problem, flag) for flag in (False, True))
                np.testing.assert_allclose(mean, expected, atol=1e-9)
                times.append([bare, read, theirs])
            bare, read, theirs = 1e6 * np.median(times, axis=0) / UPDATES
            ratios = f"{theirs / bare:.1f}, {theirs / read:.1f}"
            print(f"{channels:8} {bare:7.1f} {read:9.1f} {theirs:9.1f}  {ratios}")


def nonlinear(rng):
    for robust in (False, True):
        fit, times = RecursiveMAP(np.zeros(SIZE), 0.01, robust=robust), []
        for row in rng.normal(size=(UPDATES, SIZE)):
            began = time.perf_counter()
            fit.update_nonlinear(rng.normal(1, 0.01), lambda p, row=row: np.exp(row @ p), 1e-4)
            times.append(1e6 * (time.perf_counter() - began))
        print(f"nonlinear, {robust=}: median {np.median(times):.0f}, worst {max(times[1:]):.0f}")


def batch(rng):
    rows, readings = rng.normal(size=(1_000_000, SIZE)), rng.normal(size=1_000_000)
    for robust in (False, True):
        began = time.perf_counter()
        fit_linear(rows, readings, robust=robust)
        print(f"a million readings, {robust=}: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    threadpool_limits(1)
    for benchmark in (against_filterpy, nonlinear, batch):
        benchmark(np.random.default_rng(1))
