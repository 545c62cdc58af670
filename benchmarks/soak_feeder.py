"""Two sensors behind a bad link, which knows exactly what it has sent."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field

import msgpack
import numpy as np
import zmq
from scipy.signal import lfilter

from soak_model import BIAS, MEMORY, NOISE

RATE = 1000  # Hz
TOPIC, CALIBRATED = b"meas/probe", b"meas/gauge"
THINNING = 10  # readings for each one of the gauge, and for each sample of the truth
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
    numbers: dict[bytes, list[int]] = field(default_factory=dict)  # first, highest, how many

    def note(self, topic: bytes, seq: int) -> None:
        first, highest, count = self.numbers.get(topic, (seq, seq, 0))
        self.numbers[topic] = [first, max(highest, seq), count + (seq >= first)]

    def balance(self, status: dict) -> dict[str, tuple[int, int]]:
        """Pairs of numbers that must be equal once the filter is idle."""
        counters, refused = status["counters"], status["refused"]

        def total(*keys: str) -> int:
            return sum(counters.get(key, 0) for key in keys)

        garbage = sum(refused.get(reason, 0) for reason in GARBAGE)
        outcomes = total(*OUTCOMES, *UNANSWERED) + sum(refused.values()) - garbage
        missing = sum(last + 1 - first - count for first, last, count in self.numbers.values())
        return {
            "sent = received": (self.sent, total("received")),
            "received = outcomes": (total("received"), outcomes),
            "missing = lost": (missing, total("lost")),
            "garbage = refused": (self.garbage, garbage),
            "estimates = counted": (self.estimates, total(*OUTCOMES)),
        }


class Feeder:
    """Readings that fall due while it is not `open` are never made."""

    def __init__(self, socket: zmq.Socket, truth: np.ndarray, rng: np.random.Generator) -> None:
        self.socket, self.ledger, self.open = socket, Ledger(), False
        self._made = self._index = 0
        self._seq = Counter()
        self._rng, self._delayed = rng, []
        self._readings = truth + rng.normal(0, NOISE, truth.shape)
        self._fates = rng.choice(
            [*CHANCES, ""], len(truth), p=[*CHANCES.values(), 1 - sum(CHANCES.values())]
        )

    def feed(self, until: float) -> None:
        while self._index <= until * RATE:
            if self.open:
                self._send_next()
            self._index += 1

    def _send_next(self) -> None:
        index, rng, ledger = self._index, self._rng, self.ledger
        (a, b), fate = self._readings[index].tolist(), self._fates[index]
        topic, a = (TOPIC, a) if index % THINNING else (CALIBRATED, a + BIAS)
        fields = {"t": index / RATE, "seq": self._seq[topic], "b": b}
        body = msgpack.packb(fields | {"a": math.nan if fate == "NaN" else a})
        if fate != "lost":
            # The filter's window is a second.
            due = self._made + {"late": rng.integers(2, 21), "too late": 1500}.get(fate, 0)
            heapq.heappush(self._delayed, (due, topic, fields["seq"], body, 1 + (fate == "twice")))
        self._seq[topic] += 1
        while self._delayed and self._delayed[0][0] <= self._made:
            _, topic, seq, body, copies = heapq.heappop(self._delayed)
            ledger.note(topic, seq)
            for _ in range(copies):
                self.socket.send_multipart([topic, body])
                ledger.sent += 1
        if self._made % 100 == 50:
            self.socket.send_multipart(list(GARBAGE.values())[rng.integers(len(GARBAGE))])
            ledger.garbage += 1
        self._made += 1
