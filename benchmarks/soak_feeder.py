"""A sensor behind a bad link, which knows exactly what it has sent."""

import heapq
import math
from dataclasses import dataclass

import msgpack
import numpy as np
import zmq
from scipy.signal import lfilter

from soak_model import BIAS, MEMORY, NOISE

RATE = 1000  # Hz
TOPIC = b"meas/probe"
CHANCES = {"lost": 0.02, "twice": 0.01, "late": 0.02, "too late": 0.002, "NaN": 0.002}
GARBAGE = {
    "not_msgpack": [TOPIC, b"\xc1\xff"],
    "not_a_map": [TOPIC, msgpack.packb([1, 2])],
    "frames": [TOPIC, *[b"\x80"] * 4],
    "topic": [b"meas/\xff", b"\x80"],
}
OUTCOMES = ("fused", "gated", "impossible", "empty", "inputs")
UNANSWERED = ("merged", "shed", "disabled", "passed")


def flight(seconds: float, rng: np.random.Generator) -> np.ndarray:
    """The true states (count, 2), one row for each reading."""
    kept = math.exp(-1 / RATE / MEMORY)
    noise = rng.normal(size=(round(seconds * RATE), 2))
    noise[1:] *= math.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], noise, axis=0)


@dataclass
class Ledger:
    """What one life of the filter has been sent, and the estimates that it has given."""

    sent: int = 0
    garbage: int = 0
    estimates: int = 0
    first: int = -1
    highest: int = -1
    distinct: int = 0  # from the first on

    def note(self, seq: int) -> None:
        self.first = seq if self.first < 0 else self.first
        self.highest = max(self.highest, seq)
        self.distinct += seq >= self.first

    def balance(self, status: dict) -> dict[str, tuple[int, int]]:
        """Pairs of numbers that must be equal once the filter is idle."""
        counters, refused = status["counters"], status["refused"]

        def total(*keys: str) -> int:
            return sum(counters.get(key, 0) for key in keys)

        garbage = sum(refused.get(reason, 0) for reason in GARBAGE)
        outcomes = total(*OUTCOMES, *UNANSWERED) + sum(refused.values()) - garbage
        return {
            "sent = received": (self.sent, total("received")),
            "received = outcomes": (total("received"), outcomes),
            "missing = lost": (self.highest + 1 - self.first - self.distinct, total("lost")),
            "garbage = refused": (self.garbage, garbage),
            "estimates = counted": (self.estimates, total(*OUTCOMES)),
        }


class Feeder:
    """Readings that fall due while it is not `open` are never made."""

    def __init__(self, socket: zmq.Socket, truth: np.ndarray, rng: np.random.Generator) -> None:
        self.socket, self.ledger, self.open = socket, Ledger(), False
        self.seq = self._index = 0
        self._rng, self._delayed = rng, []
        self._readings = truth + np.array([BIAS, 0]) + rng.normal(0, NOISE, truth.shape)
        self._fates = rng.choice(
            [*CHANCES, ""], len(truth), p=[*CHANCES.values(), 1 - sum(CHANCES.values())]
        )

    def feed(self, until: float) -> None:
        while self._index <= until * RATE:
            if self.open:
                self._send_next()
            self._index += 1

    def _send_next(self) -> None:
        (a, b), fate, rng = (
            self._readings[self._index].tolist(),
            self._fates[self._index],
            self._rng,
        )
        fields = {"t": self._index / RATE, "seq": self.seq, "b": b}
        body = msgpack.packb(fields | {"a": math.nan if fate == "NaN" else a})
        if fate != "lost":
            # The filter's window is a second.
            delay = {"late": rng.integers(2, 50), "too late": 1500}.get(fate, 0)
            heapq.heappush(self._delayed, (self.seq + delay, self.seq, body, 1 + (fate == "twice")))
        while self._delayed and self._delayed[0][0] <= self.seq:
            _, seq, body, copies = heapq.heappop(self._delayed)
            self.ledger.note(seq)
            for _ in range(copies):
                self.socket.send_multipart([TOPIC, body])
                self.ledger.sent += 1
        if self.seq % 100 == 50:
            self.socket.send_multipart(list(GARBAGE.values())[rng.integers(len(GARBAGE))])
            self.ledger.garbage += 1
        self.seq += 1
