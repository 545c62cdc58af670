"""Round trips on loopback through a `radar` node of 1,000 particles and through a bare echo node.

The two take turns of a tenth of a second, so that the machine's load falls on both alike.
"""

import argparse
import gc
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zmq

from link import Link, filter_node, node, readings
from rtpf.models import radar

ECHO = [sys.executable, str(Path(__file__).with_name("echo_node.py"))]
PARTICLES, TURN = 1000, 100
Messages = Sequence[tuple[str, dict[str, Any]]]


def paced(messages: Messages, rate: float) -> Iterator[list[bytes]]:
    """Each message's frames when it is due."""
    packed = [[topic.encode(), msgpack.packb(fields)] for topic, fields in messages]
    began = time.perf_counter()
    for index, frames in enumerate(packed, 1):
        if (wait := began + index / rate - time.perf_counter()) > 0:
            time.sleep(wait)
        yield frames


def round_trips(link: Link, messages: Messages, rate: float) -> Iterator[tuple[float, bytes]]:
    for topic, body in paced(messages, rate):
        began = time.perf_counter()
        link.out.send(topic, zmq.SNDMORE)
        link.out.send(body)
        while (name := link.back.recv(), reply := link.back.recv()) and name != b"estimate":
            pass
        yield time.perf_counter() - began, reply


def compare(seconds: int, rate: int = 1000) -> None:
    messages = readings(radar.model, seconds * rate + TURN, rate)
    with filter_node("radar", f"--particles={PARTICLES}", "--seed=1") as ours, node(ECHO) as echo:
        trips: list[list[tuple[float, bytes]]] = [[], []]
        for start in range(0, len(messages), TURN):
            for link, kept in zip((ours, echo), trips, strict=True):
                kept += round_trips(link, messages[start : start + TURN], rate)
    # The first turn of each is left out.
    mine, bare = (np.percentile([s for s, _ in kept[TURN:]], [50, 99]) * 1e6 for kept in trips)
    estimates = [msgpack.unpackb(reply) for _, reply in trips[0][TURN:]]
    inside = np.percentile([each["elapsed"] for each in estimates], [50, 99]) * 1e6
    print(f"{len(estimates)} round trips each at {rate} Hz   median      99%")
    print(f"{'zmq.asyncio echo node':32} {bare[0]:6.0f} us {bare[1]:6.0f} us")
    print(f"{'radar node':32} {mine[0]:6.0f} us {mine[1]:6.0f} us")
    print(f"{'  of that, arrival to estimate':32} {inside[0]:6.0f} us {inside[1]:6.0f} us")
    print(f"{'ratio':32} {mine[0] / bare[0]:7.2f}x {mine[1] / bare[1]:8.2f}x")
    print(f"{sum(each['n'] == PARTICLES for each in estimates)} had {PARTICLES} particles")


def sustain(seconds: int, rate: int = 5000) -> None:
    """Sends without waiting for replies. A node that fell behind would show a growing delay."""
    messages, sent, replies = readings(radar.model, seconds * rate, rate), [], []
    with filter_node("radar", f"--particles={PARTICLES}", "--seed=1") as link:

        def collect(patience: int) -> None:
            while len(replies) < len(sent) and link.back.poll(patience):
                name, body = link.back.recv(), link.back.recv()
                if name == b"estimate":
                    replies.append((time.perf_counter(), body))

        for frames in paced(messages, rate):
            sent.append(time.perf_counter())
            link.out.send_multipart(frames)
            collect(0)
        collect(5000)
    delays = [when - sent[msgpack.unpackb(body)["source_seq"]] for when, body in replies]
    first, last = np.median(delays[:rate]) * 1e3, np.median(delays[-rate:]) * 1e3
    print(
        f"\n{len(sent)} sent at {(len(sent) - 1) / (sent[-1] - sent[0]):.0f} Hz, "
        f"{len(sent) - len(replies)} lost. Median delay until read: {first:.2f} ms in the first "
        f"second, {last:.2f} ms in the last; longest {max(delays) * 1e3:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    seconds = 3 if parser.parse_args().quick else 20
    gc.disable()  # here, not in the nodes: the results pile up, and collecting them takes long
    compare(seconds)
    sustain(seconds)


if __name__ == "__main__":
    main()
