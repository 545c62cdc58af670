"""A real `rtpf launch`, fed and watched from outside.

Its player sends the truth, which is also the feeder's clock: no reading is made while it is down.
"""

import json
import math
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zmq

from link import RTPF
from rtpf_nodes.endpoints import free_endpoints
from soak_feeder import RATE, THINNING, Feeder, flight

COMMANDS = {"filter": "filter", "calibrator": "calibrator", "recorder": "record", "player": "play"}
_SPARE = 120  # s of log beyond the duration, for a slow machine
_RIG = """model = {model}
seed = 1
calibrator.sensors.gauge = "truth"
recorder.output = "soak.mcap"
player.log = "truth.jsonl"
filter.rule.fixed = 512
filter.deadline = 0.001
filter.subscribe = ["{feed}"]
"""


class Watched:
    """`memory` has (age of the process in s, resident bytes) by node and process."""

    def __init__(self, folder: Path, context: zmq.Context, duration: float) -> None:
        rng = np.random.default_rng(1)
        self.truth = flight(duration + _SPARE, rng)
        feed, *endpoints = free_endpoints(1 + len(COMMANDS))
        out, self._back = context.socket(zmq.XPUB), context.socket(zmq.SUB)
        out.sndhwm, self._back.rcvhwm, self._back.reconnect_ivl = 0, 0, 10
        out.bind(feed)
        for topic in ("estimate", "truth", "calibration/", "status/"):
            self._back.subscribe(topic)
        for endpoint in endpoints:
            self._back.connect(endpoint)
        self.feeder = Feeder(out, self.truth, rng)
        self.statuses: dict[str, dict] = {}
        self.latest: dict = {}
        self.memory = defaultdict(lambda: defaultdict(list))
        self.not_finite = self.falls = self.estimates = self._sampled = 0
        self.squares = np.zeros(2)
        self.t, self._heard, self.subscribed = -1.0, 0.0, False
        model = json.dumps(f"{Path(__file__).resolve().with_name('soak_model.py')}:model")
        rig = _RIG.format(model=model, feed=feed)
        rig += "".join(f'{n}.publish = "{e}"\n' for n, e in zip(COMMANDS, endpoints, strict=True))
        (folder / "soak.toml").write_text(rig)
        with (folder / "truth.jsonl").open("w") as log:
            for index in range(0, len(self.truth), THINNING):
                x, y = self.truth[index].tolist()
                print(json.dumps({"topic": "truth", "t": index / RATE, "x": x, "y": y}), file=log)
        with (folder / "said.txt").open("w") as said:
            command = [*RTPF, "launch", folder / "soak.toml", "--json"]
            self.launch = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=said)

    def processes(self) -> dict[str, psutil.Process]:
        found = {"supervisor": (supervisor := psutil.Process(self.launch.pid))}
        for child in supervisor.children():
            with suppress(psutil.Error):
                found |= {n: child for n, word in COMMANDS.items() if word in child.cmdline()}
        return found

    def until(self, condition: Callable[[], object], patience: float) -> bool:
        """Feed and listen until the condition holds, or for at most `patience` (s)."""
        began = time.monotonic()
        while not condition():
            if (now := time.monotonic()) > began + patience or self.launch.poll() is not None:
                return False
            if self._back.poll(1):
                topic, body = self._back.recv_multipart()
                self._hear(topic.decode(), msgpack.unpackb(body))
            while self.feeder.socket.poll(0):
                if (notice := self.feeder.socket.recv())[1:] == b"~node/filter":
                    self.subscribed = notice[0] == 1
            self.feeder.feed(self.t + min(now - self._heard, THINNING / RATE))
            if now > self._sampled + 1:
                self._sampled = now
                self._sample_memory()
        return True

    def _sample_memory(self) -> None:
        for name, process in self.processes().items():
            with suppress(psutil.Error):
                age, size = time.time() - process.create_time(), process.memory_info().rss
                self.memory[name][process.pid] += [(age, size)] * (size > 0)

    def _hear(self, topic: str, fields: dict) -> None:
        self.not_finite += not _finite(fields)
        if topic == "truth":
            self.t, self._heard = fields["t"], time.monotonic()
        elif topic.startswith("status/"):
            self.statuses[topic.removeprefix("status/")] = fields
        elif topic == "estimate":
            if self.latest and fields["t"] < self.latest["t"]:
                self.falls += fields["resets"] <= self.latest["resets"]
            self.latest, true = fields, self.truth[round(fields["t"] * RATE)]
            state, std = (np.array([fields[k]["x"], fields[k]["y"]]) for k in ("state", "std"))
            self.squares += ((state - true) / std) ** 2
            self.estimates += 1
            self.feeder.ledger.estimates += 1


def _finite(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
