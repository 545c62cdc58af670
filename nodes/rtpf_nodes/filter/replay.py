"""Doing again, bit for bit, what a journal says that a filter did."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgpack

from rtpf import Refused
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.journal import VERSION
from rtpf_nodes.filter.steps import Pace, complete
from rtpf_nodes.wire import Fields

_LARGEST_CALL = 2**31 - 1  # bytes; the first holds the whole state


class Unrepeatable(Exception):
    """The text says why a journal cannot be followed."""


class Replay:
    """Of one node. `build` is given the recorded setup, and may raise `Unrepeatable`.

    After a part that the recording lacks, nothing is replayed until the next whole state.
    """

    def __init__(self, build: Callable[[Fields], Filtering]) -> None:
        self._build, self._setup = build, Fields()
        self.filtering: Filtering | None = None
        self._stream: Any = None
        self._next: object = None
        self.gaps = 0

    def take(self, fields: Fields) -> None:
        """A `journal/` message. Raises `Unrepeatable`."""
        seq = fields.get("seq")
        if fields.get("begins"):
            self._stream = msgpack.Unpacker(max_buffer_size=_LARGEST_CALL)
        elif self._stream and seq != self._next:
            self._stream, self.gaps = None, self.gaps + 1
        self._next = seq + 1 if type(seq) is int else None
        if self._stream is None:
            return
        try:
            self._stream.feed(fields["part"])
            for call in self._stream:
                (self._begin if call[0] == "begin" else self._repeat)(*call)
        except (ValueError, LookupError, TypeError, AssertionError, RuntimeError) as error:
            raise Unrepeatable(f"its journal does not fit ({error})") from None
        except (AttributeError, StopIteration, msgpack.UnpackException):
            raise Unrepeatable("its journal is damaged") from None

    def _begin(self, _: str, version: int, setup: Fields, tracks: Fields) -> None:
        if version != VERSION:
            raise Unrepeatable(
                f"its journal has version {version!r}, and this rtpf reads {VERSION}"
            )
        if self.filtering is None or setup != self._setup:
            self.filtering, self._setup = self._build(setup), setup
        self.filtering.load(tracks)
        self.filtering.answers.checksum = 0

    def _repeat(self, call: str, checksum: int, timing: Any, *arguments: Any) -> None:
        filtering = self.filtering
        assert filtering
        deadline, strained, chunks = timing or (None, False, ())
        pace = Pace(deadline, None, strained, iter(chunks))
        if call == "take":
            complete(filtering.take(arguments[0], arguments[1], filtering.clock(), pace))
        elif call == "mend":
            complete(filtering.mend(pace))
        elif call == "settle":
            filtering.settle(arguments[0], arguments[1], pace)
        elif call in ("prepare", "rewind", "expire", "obey"):
            with contextlib.suppress(Refused):  # as it was then
                getattr(filtering, call)(*arguments)
        else:
            raise Unrepeatable("its journal is damaged")
        if filtering.answers.checksum != checksum:
            raise Unrepeatable(
                f"the estimate at t = {filtering.answers.t} comes out otherwise, so the model, "
                "rtpf or the computer is another"
            )
