"""Start-up time, then a minute of `radar` at 1 kHz through sockets. Reads /proc, so Linux only."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from link import RTPF, filter_node

DURATION = 60


def start_up() -> None:
    for rig in ("radar", "beacons", "terrain"):
        with tempfile.TemporaryDirectory() as cache:
            seconds = []
            for _ in range(2):
                with filter_node(rig, env=os.environ | {"NUMBA_CACHE_DIR": cache}) as link:
                    seconds.append(link.seconds_to_ready)
        print(f"{rig}: ready in {seconds[0]:.1f} s cold, {seconds[1]:.2f} s warm")


def megabytes(parent: int) -> dict[str, float]:
    """Resident memory of a process and its children, by command."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    sizes = {}
    for pid in (parent, *children):
        arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        sizes[arguments[arguments.index("rtpf_launch") + 1]] = (
            pages * os.sysconf("SC_PAGESIZE") / 1e6
        )
    return sizes


def stream() -> None:
    options = ["--particles=1000", f"--duration={DURATION}", "--set=simulator.rates.radar=1000"]
    command = [*RTPF, "launch", "radar", *options, "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as launch:
        time.sleep(10)
        early = megabytes(launch.pid)
        time.sleep(DURATION - 10)
        late = megabytes(launch.pid)
        summary = json.loads(launch.communicate()[0])
    print(f"{summary['estimates']} estimates of {DURATION * 1000 + 1} readings", end=", ")
    print(f"{summary['lost_messages']} lost, in {time.perf_counter() - began:.1f} s with start-up")
    print("filter:", summary["nodes"]["filter"])
    for name, size in early.items():
        print(f"{name}: {size:.1f} MB at 10 s, {late[name]:.1f} MB at {DURATION} s")


if __name__ == "__main__":
    start_up()
    stream()
