"""A node in a process of its own, spoken to as any outside program would."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import msgpack
import zmq

from rtpf import Model
from rtpf_nodes.endpoints import free_endpoints
from rtpf_sims.simulation import Simulation

RTPF = [sys.executable, "-m", "rtpf_launch"]


@dataclass
class Link:
    out: zmq.Socket
    back: zmq.Socket
    seconds_to_ready: float

    def send(self, topic: str, fields: dict[str, Any]) -> None:
        self.out.send_multipart([topic.encode(), msgpack.packb(fields)])

    def estimate(self) -> dict[str, Any]:
        while (frames := self.back.recv_multipart())[0] != b"estimate":
            pass
        return msgpack.unpackb(frames[1])


def readings(model: Model, count: int, rate: float) -> list[tuple[str, dict[str, Any]]]:
    """Numbered messages from a model with one sensor."""
    simulation = Simulation(model, dict.fromkeys(model.sensors, rate), seed=1)
    kept = [message for message in simulation.messages(count / rate) if message[0] != "truth"]
    return [(topic, fields | {"seq": seq}) for seq, (topic, fields) in enumerate(kept[:count])]


def filter_node(
    rig: str, *options: str, env: dict[str, str] | None = None
) -> AbstractContextManager[Link]:
    return node([*RTPF, "filter", rig, *options], env)


@contextmanager
def node(command: list[str], env: dict[str, str] | None = None) -> Iterator[Link]:
    source, sink = free_endpoints(2)
    with zmq.Context() as context, context.socket(zmq.XPUB) as out, context.socket(zmq.SUB) as back:
        out.linger, out.rcvtimeo, back.rcvtimeo = 0, 300_000, 120_000
        out.sndhwm, back.rcvhwm, back.reconnect_ivl = 0, 0, 10
        out.bind(source)
        back.subscribe("estimate")
        back.subscribe("status/")
        back.connect(sink)
        began = time.perf_counter()
        command = [*command, "--subscribe", source, "--publish", sink]
        with subprocess.Popen(command, env=env) as process:
            try:
                while out.recv() != b"\x01~node/filter":
                    pass
                ready = time.perf_counter() - began
                back.recv_multipart()
                back.unsubscribe("status/")
                yield Link(out, back, ready)
            finally:
                process.terminate()
