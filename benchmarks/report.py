"""`rtpf report` on a whole recording of a million `radar` estimates, with their truth."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from link import RTPF
from rtpf_nodes import recording

PART, RATE = 10_000, 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimates", type=int, default=1_000_000)
    count = parser.parse_args().estimates
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rate, duration = f"--set=simulator.rates.radar={RATE}", f"--duration={(PART - 1) / RATE}"
        for command in (
            ["simulate", "radar", rate, duration, "-o", "log.jsonl"],
            ["run", "radar", "log.jsonl", "-o", "part.mcap"],
        ):
            subprocess.run(
                [*RTPF, *command, "--seed=1"], cwd=folder, check=True, capture_output=True
            )
        messages = list(recording.read(folder / "part.mcap"))
        with recording.Writer(folder / "whole.mcap") as writer:  # the part, again and again
            for lap in range(count // PART):
                for _, topic, fields in messages:
                    writer.write(topic, fields | {"t": fields["t"] + lap * PART / RATE})
        began, command = time.perf_counter(), [*RTPF, "report", "whole.mcap", "--json"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            figures = json.loads(process.stdout.read())["figures"]
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
        seconds = time.perf_counter() - began
        sizes = [(folder / each).stat().st_size / 1e6 for each in ("whole.mcap", "whole.html")]
    print(f"{figures['estimates']:.0f} estimates in {sizes[0]:.0f} MB, NEES {figures['nees']:.2f}:")
    print(f"{seconds:.1f} s, {peak:.0f} MiB of memory, and a report of {sizes[1]:.1f} MB")


if __name__ == "__main__":
    main()
