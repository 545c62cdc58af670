"""A filter node under overload, with late readings, and with a fleet, all on real sockets."""

import argparse
import heapq
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import msgpack
import numpy as np

from link import Link, filter_node, readings
from rtpf.models import radar
from rtpf_sims.simulation import Simulation


def exchange(links: list[Link], schedule: list[tuple[float, str, dict]]) -> list[dict]:
    """Send each message at its time (s). The estimates gain `received` and `age`."""
    began, sent, heard = time.perf_counter(), {}, []

    def listen(until: float) -> None:
        while True:
            for link in links:
                while link.back.poll(0):
                    heard.append((time.perf_counter() - began, link.back.recv_multipart()))
            if (left := until - (time.perf_counter() - began)) <= 0:
                return
            time.sleep(min(left, 0.0002))

    for due, topic, fields in schedule:
        if due > time.perf_counter() - began:
            listen(due)
        sent[topic, fields["seq"]] = time.perf_counter() - began
        for link in links:
            link.send(topic, fields)
    listen(schedule[-1][0] + 1.5)
    estimates = [
        msgpack.unpackb(body) | {"received": when}
        for when, (topic, body) in heard
        if topic.endswith(b"estimate")
    ]
    return [e | {"age": e["received"] - sent[e["source"], e["source_seq"]]} for e in estimates]


def ages(estimates: list[dict]) -> str:
    median, high, most = np.percentile([e["age"] for e in estimates], [50, 99, 100]) * 1e3
    return f"age {median:.2f} ms, 99th percentile {high:.2f}, most {most:.1f}"


def overload(particles: int) -> None:
    """Half of the sustainable rate for 3 s, ten times it for 5 s, then half again."""
    options = f"--particles={particles}", "--deadline=0.05"
    with filter_node("radar", *options) as link:
        trial = exchange(
            [link], [(k / 50, *m) for k, m in enumerate(readings(radar.model, 100, 50))]
        )
    rate = 1 / np.median([each["elapsed"] for each in trial])
    dues = np.r_[0 : 3 : 2 / rate, 3 : 8 : 0.1 / rate, 8 : 11 : 2 / rate]
    stream = readings(radar.model, len(dues), 10 * rate)
    with filter_node("radar", *options) as link:
        estimates = exchange([link], [(due, *m) for due, m in zip(dues, stream, strict=True)])
    print(f"Overload, {particles} particles, {rate:.0f} Hz sustainable:")
    for title, start, stop in (("before", 1, 3), ("at 10x", 3, 8), ("1 s after", 9, 11)):
        print(f"  {title}: {ages([e for e in estimates if start <= e['received'] < stop])}")
    degraded = max(each["received"] for each in estimates if each["health"])
    print(f"  {len(estimates)} of {len(dues)} fused; degraded until {degraded - 8:.2f} s after")


def late(rate: float, seconds: float) -> None:
    """A fifth of the readings are up to 0.2 s late."""
    messages = list(Simulation(radar.model, {"radar": rate}, seed=1).messages(seconds))
    truth = {m["t"]: [m["x"], m["y"]] for topic, m in messages if topic == "truth"}
    stream = [m | {"seq": seq} for seq, m in enumerate(m for t, m in messages if t != "truth")]
    print(f"Late readings at {rate:.0f} Hz:")
    for share in (0.0, 0.2):
        rng = np.random.default_rng(1)
        dues = [m["t"] + (rng.random() < share) * rng.uniform(0, 0.2) for m in stream]
        schedule = [(dues[k], "meas/radar", stream[k]) for k in np.argsort(dues)]
        with filter_node("radar", "--seed=1") as link:
            estimates = exchange([link], schedule)
        gaps = [np.subtract(truth[e["t"]], [e["state"][k] for k in "xy"]) for e in estimates]
        error = np.sqrt(np.mean(np.sum(np.square(gaps), axis=1)))
        punctual = ages([each for each in estimates if "late" not in each])
        print(f"  {share:.0%}: {len(estimates)} of {len(stream)}, RMSE {error:.3f} m; {punctual}")


def fleet(vehicles: int, seconds: float, shares: list[str], together: bool) -> None:
    """Each node has one core, which it shares with this program if there are only as many."""
    stream, cores = readings(radar.model, round(10 * seconds), 10), sorted(os.sched_getaffinity(0))
    schedule = heapq.merge(
        *(
            [
                (m["t"] + (not together) * v / vehicles / 10, f"{'ab'[v % 2]}{v}/{t}", m)
                for t, m in stream
            ]
            for v in range(vehicles)
        )
    )
    with ExitStack() as stack:
        folder, links = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for index, share in enumerate(shares):
            options = [
                "--particles=1000",
                f"--core={cores[-1 - index]}",
                f"--state={folder / share}",
            ]
            options.append(f"--set=fleet.vehicles=['{share}']")
            links.append(link := stack.enter_context(filter_node("radar", *options)))
            for v in range(vehicles):
                link.back.subscribe(f"{'ab'[v % 2]}{v}/estimate")
        time.sleep(0.2)
        estimates = exchange(links, list(schedule))
    counts = Counter(each["source"] for each in estimates)
    print(f"{len(counts)} vehicles on {len(shares)} nodes, {'at once' if together else 'in turn'}:")
    whole = np.mean([each["n"] == 1000 for each in estimates])
    print(f"  each at least {min(counts.values())} of {len(stream)} estimates,", end=" ")
    print(f"{whole:.2%} with 1,000 particles; {ages(estimates)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["overload", "late", "fleet"])
    parts = parser.parse_args().parts
    if "overload" in parts:
        overload(100_000)
    if "late" in parts:
        late(50, 20)
        late(500, 10)
    if "fleet" in parts:
        fleet(200, 10, ["*"], together=False)
        fleet(200, 10, ["*"], together=True)
        fleet(200, 10, ["a*", "b*"], together=True)


if __name__ == "__main__":
    main()
