"""The live page, open in Chromium on a 1 kHz stream: its memory, and what the filter loses."""

import argparse
import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil

from link import RTPF

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import browser

RATE, SAMPLES = 1000, 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=600)
    duration = parser.parse_args().duration
    options = ["--view", "--json", "--seed=1", "--particles=1000", f"--duration={duration + 30}"]
    command = [*RTPF, "launch", "radar", *options, f"--set=simulator.rates.radar={RATE}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as launch, browser.chromium() as chromium:
        address = next(m[0] for line in launch.stderr if (m := re.search(r"http://\S+", line)))
        next(line for line in launch.stderr if line.startswith("t ="))
        threading.Thread(target=launch.stderr.read, daemon=True).start()
        server = next(p for p in psutil.Process(launch.pid).children() if "view" in p.cmdline())
        with browser.opened(chromium, address) as page:
            tools = page.context.new_cdp_session(page)
            print("MiB after    server   script   browser   shown t")
            for part in range(1, SAMPLES + 1):
                sizes = []
                for _ in range(10):
                    page.wait_for_timeout(100 * duration / SAMPLES)
                    heap = tools.send("Runtime.getHeapUsage")["usedSize"]
                    sizes.append([server.memory_info().rss, heap, renderers()])
                shown = page.get_by_role("cell").first.inner_text()
                figures = "".join(f"{each:9.0f}" for each in np.median(sizes, axis=0) / 2**20)
                print(f"{part * duration / SAMPLES:7.0f} s {figures} {shown:>9}", flush=True)
            print(f"The server took {sum(server.cpu_times()[:2]) / duration:.1%} of a core.")
        summary = json.loads(launch.stdout.read())
    print(f"{summary['estimates']} estimates for {(duration + 30) * RATE + 1:.0f} readings")
    print(f"{summary['lost_messages']} messages lost; filter: {summary['nodes']['filter']}")


def renderers() -> int:
    children = psutil.Process().children(recursive=True)
    return sum(p.memory_info().rss for p in children if "--type=renderer" in " ".join(p.cmdline()))


if __name__ == "__main__":
    main()
