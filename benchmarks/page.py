"""The live page, open in Chromium on a 1 kHz stream: its memory, and what the filter loses."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from latency import paced
from link import RTPF, Link, filter_node

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import browser

RATE, PARTS = 1000, 5


def feed(link: Link, seconds: int) -> int:
    """Sends a straight flight's readings and truth, and returns how many estimates came back."""
    rng, answered = np.random.default_rng(1), 0
    for second in range(seconds):
        t = second + np.arange(RATE) / RATE
        x, y = 1000 + 10 * t, 1000 - 5 * t
        seen = rng.normal(np.hypot(x, y), 5), rng.normal(np.arctan2(y, x), 0.005)
        rows = np.array([t, *seen, x, y]).T.tolist()
        due = [("meas/radar", {"t": t, "range": r, "bearing": b}) for t, r, b, _, _ in rows]
        for frames, (t, _, _, x, y) in zip(paced(due, RATE), rows, strict=True):
            link.out.send_multipart(frames)
            link.send("truth", {"t": t, "x": x, "y": y, "vx": 10, "vy": -5})
            if link.back.poll(0):
                answered += link.back.recv_multipart()[0] == b"estimate"
    while link.back.poll(2000):
        answered += link.back.recv_multipart()[0] == b"estimate"
    return answered


def renderers() -> int:
    children = psutil.Process().children(recursive=True)
    return sum(p.memory_info().rss for p in children if "--type=renderer" in " ".join(p.cmdline()))


def watch(page: Any, server: psutil.Process, seconds: int) -> None:
    tools = page.context.new_cdp_session(page)
    print("MiB after    server   script   browser   shown t")
    for part in range(1, PARTS + 1):
        sizes = []
        for _ in range(10):
            page.wait_for_timeout(100 * seconds / PARTS)
            heap = tools.send("Runtime.getHeapUsage")["usedSize"]
            sizes.append([server.memory_info().rss, heap, renderers()])
        shown = page.get_by_role("cell").first.inner_text()
        figures = "".join(f"{each:9.0f}" for each in np.median(sizes, axis=0) / 2**20)
        print(f"{part * seconds / PARTS:7.0f} s {figures} {shown:>9}", flush=True)
    print(f"The server took {sum(server.cpu_times()[:2]) / seconds:.1%} of a core.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=int, default=600)
    seconds = parser.parse_args().duration
    with filter_node("radar", "--particles=1000", "--seed=1") as link:
        endpoints = [each.last_endpoint.decode() for each in (link.out, link.back)]
        with subprocess.Popen([*RTPF, "view", *endpoints], stdout=subprocess.PIPE) as server:
            try:
                address = server.stdout.readline().split()[-1].decode()
                with (
                    browser.chromium() as chromium,
                    browser.opened(chromium, address) as page,
                    ThreadPoolExecutor() as pool,
                ):
                    answered = pool.submit(feed, link, seconds)
                    watch(page, psutil.Process(server.pid), seconds)
            finally:
                server.terminate()
    print(f"{answered.result()} estimates for {seconds * RATE} readings")


if __name__ == "__main__":
    main()
