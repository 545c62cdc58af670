"""Start-up, the cost of a message, then `radar` at 1 kHz through sockets. Linux only (/proc)."""

import argparse
import itertools
import json
import os
import resource
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import zmq

from link import RTPF, filter_node
from rtpf_nodes.endpoints import free_endpoints


def start_up(rigs: list[str], cold: bool) -> None:
    for rig in rigs:
        with tempfile.TemporaryDirectory() as cache:
            empty = {"NUMBA_CACHE_DIR": cache, "RTPF_CACHE_DIR": cache} if cold else {}
            seconds = []
            for _ in range(2):
                with filter_node(rig, env=os.environ | empty) as link:
                    seconds.append(link.seconds_to_ready)
        first = f", {seconds[0]:.1f} s cold" if cold else ""
        print(f"{rig} node: ready in {seconds[1]:.2f} s warm{first}")


def processor_seconds(*arguments: object) -> float:
    """The least of three runs of a command."""
    totals = [sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
    for _ in range(3):
        subprocess.run([*RTPF, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        totals.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
    return min(after - before for before, after in itertools.pairwise(totals))


def drain(endpoint: str) -> None:
    listener = zmq.Context.instance().socket(zmq.SUB)
    listener.reconnect_ivl = 10
    listener.subscribe("")
    listener.connect(endpoint)
    while True:
        listener.recv()


def commands(readings: int) -> None:
    """Each reading comes with a line of truth."""
    print(f"Processor time of rtpf --help: {processor_seconds('--help'):.2f} s")
    (endpoint,) = free_endpoints(1)
    with tempfile.TemporaryDirectory() as folder:
        logs, table = [Path(folder, name) for name in ("small", "large")], Path(folder, "out.csv")
        for log, count in zip(logs, (10, 10 + readings), strict=True):
            command = [*RTPF, "simulate", "radar", f"--duration={count / 10}", f"--output={log}"]
            subprocess.run(command, check=True)
        threading.Thread(target=drain, args=(endpoint,), daemon=True).start()
        for title, before, after in (
            ("run, 1,000 particles", ["run", "radar"], ["--particles=1000"]),
            ("run, 1,000 particles, CSV", ["run", "radar"], ["--particles=1000", "-o", table]),
            ("play", ["play"], ["--speed=0", "--publish", endpoint]),
        ):
            small, large = (processor_seconds(*before, log, *after) for log in logs)
            each = (large - small) / readings * 1e6
            print(f"  {title}: {small:.2f} s for 10 readings, {each:.0f} us for each further one")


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


def stream(duration: int) -> None:
    options = ["--particles=1000", f"--duration={duration}", "--set=simulator.rates.radar=1000"]
    command = [*RTPF, "launch", "radar", *options, "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as launch:
        time.sleep(duration / 2)
        early = megabytes(launch.pid)
        time.sleep(duration / 2)
        late = megabytes(launch.pid)
        summary = json.loads(launch.communicate()[0])
    print(f"{summary['estimates']} estimates of {duration * 1000 + 1} readings", end=", ")
    print(f"{summary['lost_messages']} lost, in {time.perf_counter() - began:.1f} s with start-up")
    print("filter:", summary["nodes"]["filter"])
    for name, size in early.items():
        print(f"{name}: {size:.1f} MB at {duration // 2} s, {late[name]:.1f} MB at {duration} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="no cold starts, and short runs")
    quick = parser.parse_args().quick
    start_up(["radar"] if quick else ["radar", "beacons", "terrain"], cold=not quick)
    commands(10_000 if quick else 100_000)
    stream(10 if quick else 60)


if __name__ == "__main__":
    main()
