"""The Plaza1 recording through sockets and through `rtpf run`, scored against its survey.

Usage: plaza.py FOLDER, which holds plaza1.jsonl and plaza1_truth.csv.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from link import RTPF


def main(folder: Path) -> None:
    log = str(folder / "plaza1.jsonl")
    truth = np.genfromtxt(folder / "plaza1_truth.csv", delimiter=",", names=True)
    for command in (["launch", "beacons", "--speed=0", "--log", log], ["run", "beacons", log]):
        with tempfile.TemporaryDirectory() as scratch:
            began, table = time.perf_counter(), Path(scratch) / "estimates.csv"
            arguments = [*RTPF, *command, "--seed=1", "--json", "-o", table]
            summary = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
            seconds = time.perf_counter() - began
            rows = np.genfromtxt(table, delimiter=",", names=True, usecols=range(7))
        errors = {axis: rows[axis] - np.interp(rows["t"], truth["t"], truth[axis]) for axis in "xy"}
        rmse = np.sqrt(np.mean(errors["x"] ** 2 + errors["y"] ** 2))
        inside = np.mean([np.abs(errors[axis]) < 1.96 * rows[f"{axis}_std"] for axis in "xy"])
        radio = summary["calibration"]["radio"]
        print(
            f"{command[0]}: {len(rows)} estimates in {seconds:.1f} s, RMSE {rmse:.2f} m, "
            f"{inside:.0%} of errors within 1.96 std, "
            f"scale {radio['value']['scale']:.4f} ± {radio['std']['scale']:.4f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
