"""The `attitude` rig against JSBSim's truth: `python benchmarks/attitude.py [SEEDS]`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from link import RTPF
from rtpf_launch.assembly import build_filter, build_model
from rtpf_launch.rig import load_rig


def flight(seed: int, duration: float, folder: Path) -> list[dict]:
    log = folder / f"{seed}.jsonl"
    command = ["simulate", "attitude", f"--seed={seed}", f"--duration={duration}", "-o", str(log)]
    subprocess.run([*RTPF, *command], check=True, capture_output=True)
    return [json.loads(line) for line in log.read_text().splitlines()]


def from_a_turn(messages: list[dict]) -> list[dict]:
    return [each for each in messages if 20 <= each["t"] < 65]


def coarse(messages: list[dict]) -> list[dict]:
    """About 3 Hz, as over a radio."""
    return [each for each in messages if round(each["t"] * 50) % 16 == 0]


def scored(messages: list[dict]) -> dict[str, float]:
    """Turns are where the bank is over 10 degrees. NEES is of the three error angles."""
    rig = load_rig("attitude")
    pf = build_filter(rig, model := build_model(rig))
    pf.warm_up()
    (names,), rows, seconds = model.orientations, [], 0.0
    for fields in messages:
        kind, _, name = fields["topic"].partition("/")
        if kind in ("input", "meas"):
            began = time.process_time()
            estimate = (pf.input if kind == "input" else pf.update)(name, fields, t=fields["t"])
            seconds += time.process_time() - began
        elif kind == "truth":
            error = np.array([*names.errors(estimate.state, fields).values()][:3])
            banked = 1 - 2 * (fields["qx"] ** 2 + fields["qy"] ** 2) < np.cos(np.radians(10))
            nees = error @ np.linalg.solve(estimate.cov[:3, :3], error)
            rows.append((np.degrees(np.linalg.norm(error)), nees, banked, estimate.health))
            truth = fields
    angle, nees, banked, health = np.array(rows).T
    offsets = [estimate.state[key] - truth[key] for key in truth if key.startswith("mag_offset")]
    return {
        "degrees_in_turns": float(np.sqrt(np.mean(angle[banked > 0] ** 2))),
        "nees": float(nees.mean()),
        "degraded": float(np.mean(health > 0)),
        "offset_error_uT": float(1e6 * np.linalg.norm(offsets)),
        "ms_a_sample": 1e3 * seconds / len(rows),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(1, int(sys.argv[1]) + 1 if sys.argv[1:] else 4):
            messages = flight(seed, 120, Path(folder))
            print(seed, scored(messages), flush=True)
            for part in (from_a_turn, coarse):
                print(seed, part.__name__, scored(part(messages)), flush=True)
