"""JSBSim's c172p over the Jacksboro fault, from several places and in several directions."""

import argparse
import csv
import json
import math
import random
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from environments import recorded
from rtpf_launch import assembly
from rtpf_launch.cli import app
from rtpf_launch.rig import load_rig
from rtpf_nodes.geodesy import LocalFrame

DURATION, CONVERGED, LOST = 200, 60, 50  # s, s, m
RIG, AXES = "terrain-jsbsim", ("north_error", "east_error")


def flight(changes: list[str], folder: Path) -> tuple[float, float, float]:
    """Position RMSE, the mean of its squared errors over their variances, and the last error."""
    log, sheet = folder / "flight.jsonl", folder / "estimates.csv"
    settings = [f"--set={each}" for each in changes]
    with (folder / "said").open("w") as said, redirect_stdout(said):
        simulate = ["simulate", RIG, f"-o{log}", f"--duration={DURATION}"]
        for command in (simulate, ["run", RIG, str(log), f"-o{sheet}", "--json"]):
            app([*command, *settings], standalone_mode=False)
    truths = [m for m in map(json.loads, log.read_text().splitlines()) if m["topic"] == "truth"]
    rows = zip(csv.DictReader(sheet.read_text().splitlines()), truths, strict=True)
    pairs = [
        [(float(row[axis]) - truth[axis], float(row[f"{axis}_std"])) for axis in AXES]
        for row, truth in rows
        if truth["t"] >= CONVERGED
    ]
    errors, stds = np.array(pairs).T
    squares = (errors**2).sum(axis=0)
    return squares.mean() ** 0.5, ((errors / stds) ** 2).sum(axis=0).mean(), squares[-1] ** 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=20)
    flights, grid = parser.parse_args().flights, str(recorded("jacksboro/jacksboro_fault_dem.npz"))
    chosen, results = f"options.grid={json.dumps(grid)}", []
    rig = load_rig(RIG, [chosen])
    frame = LocalFrame(*rig.origin_for(assembly.build_model(rig)) or ())
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(flights):
            rng = random.Random(seed)
            place = map(math.degrees, frame.geodetic(*(rng.uniform(-8e3, 8e3) for _ in AXES)))
            start = dict(zip(("latitude", "longitude"), place, strict=True))
            start["heading"], way = rng.uniform(0, 360), rng.uniform(0, math.tau)
            changes = [chosen, f"seed={seed}", *(f"source.start.{k}={v}" for k, v in start.items())]
            changes.append(f"source.inertial.error={[300 * math.cos(way), 300 * math.sin(way)]}")
            results.append(flight(changes, Path(folder)))
            print(seed, "RMSE {:.1f} m, NEES {:.1f}, ends {:.1f} m off".format(*results[-1]))
    rmse, nees, last = np.array(results).T
    print(f"RMSE: median {np.median(rmse):.1f} m, worst {rmse.max():.1f} m")
    print(f"NEES: {nees.mean():.2f} (2 is ideal); lost: {(last > LOST).sum()} of {flights}")


if __name__ == "__main__":
    main()
