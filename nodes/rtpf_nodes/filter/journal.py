"""The record from which a run is replayed: its state, then every call that changed it.

It is one stream of msgpack arrays, cut into messages of a size that the wire allows.
"""

import msgpack

from rtpf_nodes.filter.answers import Answers
from rtpf_nodes.filter.steps import Pace
from rtpf_nodes.wire import LARGEST_MESSAGE, Fields

VERSION = 1
_PART = LARGEST_MESSAGE // 2
_BATCH = 64  # calls, after which a node that is never idle sends them


class Journal:
    """`setup` has the settings that a replay must share, and `tracks` every vehicle's state."""

    def __init__(self, node: str, answers: Answers, setup: Fields, tracks: Fields) -> None:
        self._topic, self._answers, self._begins = f"journal/{node}", answers, True
        self._pack = msgpack.Packer(default=repr, unicode_errors="replace").pack
        self._calls = [self._pack(["begin", VERSION, setup, tracks])]
        answers.checksum = 0
        self.flush()

    def add(self, call: str, pace: Pace | None, *arguments: object) -> None:
        timing = pace and (pace.deadline, pace.strained, pace.chunks)
        self._calls.append(self._pack([call, self._answers.checksum, timing, *arguments]))
        if len(self._calls) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        stream, self._calls = b"".join(self._calls), []
        for start in range(0, len(stream), _PART):
            part = {
                "t": self._answers.t,
                "begins": self._begins,
                "part": stream[start : start + _PART],
            }
            self._answers.outlet.send(self._topic, part)
            self._begins = False
