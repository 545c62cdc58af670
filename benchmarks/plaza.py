"""The Plaza1 recording through sockets and through `rtpf run`, scored against its survey."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from environments import recorded
from link import RTPF

SETTLING = 120.0  # seconds from the first estimate


def score(command: list[str], seed: int, truth: np.ndarray) -> float:
    """Prints a run's figures, and returns its position RMSE (m) once it has settled."""
    with tempfile.TemporaryDirectory() as scratch:
        began, table = time.perf_counter(), Path(scratch) / "estimates.csv"
        arguments = [*RTPF, *command, f"--seed={seed}", "--json", "-o", table]
        summary = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
        seconds = time.perf_counter() - began
        rows = np.genfromtxt(table, delimiter=",", names=True, usecols=range(7))
    errors = {axis: rows[axis] - np.interp(rows["t"], truth["t"], truth[axis]) for axis in "xy"}
    squares = errors["x"] ** 2 + errors["y"] ** 2
    settled = np.sqrt(squares[rows["t"] >= rows["t"][0] + SETTLING].mean())
    inside = np.mean([np.abs(errors[axis]) < 1.96 * rows[f"{axis}_std"] for axis in "xy"])
    radio = summary["calibration"]["radio"]
    print(
        f"{command[0]}, seed {seed}: {len(rows)} estimates in {seconds:.1f} s, "
        f"RMSE {np.sqrt(squares.mean()):.2f} m, {settled:.2f} m after {SETTLING:.0f} s, "
        f"{inside:.0%} of errors within 1.96 std, {summary['resets']} resets, "
        f"scale {radio['value']['scale']:.4f} ± {radio['std']['scale']:.4f}",
        flush=True,
    )
    return settled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = parser.parse_args().seeds
    log = str(recorded("plaza/plaza1.jsonl"))
    truth = np.genfromtxt(recorded("plaza/plaza1_truth.csv"), delimiter=",", names=True)
    score(["launch", "beacons", "--speed=0", "--log", log], 1, truth)
    settled = [score(["run", "beacons", log], seed, truth) for seed in range(1, seeds + 1)]
    print(
        f"RMSE after {SETTLING:.0f} s over {seeds} seeds: median {np.median(settled):.2f} m, "
        f"from {min(settled):.2f} to {max(settled):.2f} m"
    )


if __name__ == "__main__":
    main()
