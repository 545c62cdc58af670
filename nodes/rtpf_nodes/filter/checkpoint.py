"""The file from which a filter that is started again goes on."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from rtpf import Refused
from rtpf_nodes import stored
from rtpf_nodes.errors import UsageError
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.wire import Fields

_EVERY = 0.5  # s
_SHARE = 0.05  # of the time, at most, that saving may take


class Checkpoint:
    """Resumes from `path` if that exists. Raises `UsageError`.

    States are gathered a vehicle at a time, between messages, and a thread writes them.
    """

    def __init__(self, path: Path, filtering: Filtering) -> None:
        self._path, self._filtering = path, filtering
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[float] | None = None
        self._gathering: Iterator[bool] | None = None
        self._saved, self._cost, self.unsaved = -math.inf, 0.0, False
        stored.claim(path, self)
        if path.exists():
            try:
                filtering.resume(stored.CHECKPOINT.read(path).get("tracks", {}))
            except ValueError as error:
                raise UsageError(f"cannot resume from {path}: {error}") from None

    def consider(self, now: float) -> None:
        """Begin to save, if it is time."""
        if self._gathering or (self._writing and not self._writing.done()):
            return
        self._count_writing()
        if self.unsaved and now - self._saved >= max(_EVERY, self._cost / _SHARE):
            self._saved, self._cost, self.unsaved = now, 0.0, False
            self._gathering = self._gather()

    def advance(self) -> bool:
        """Returns whether there was anything to do."""
        if not self._gathering:
            return False
        began = self._filtering.clock()
        if not next(self._gathering, False):
            self._gathering = None
        self._cost += self._filtering.clock() - began
        return True

    def save(self) -> None:
        """At once, and wait for it. Raises `UsageError`."""
        self._write_now().result()

    def try_to_save(self) -> None:
        """Like `save`, but a failure is counted, and tried again later."""
        self._write_now()
        self._count_writing()

    def _write_now(self) -> Future[float]:
        self._gathering = self._gather()
        while self.advance():
            pass
        assert self._writing
        return self._writing

    def _count_writing(self) -> None:
        writing, self._writing, tally = self._writing, None, self._filtering.tally
        if not writing:
            return
        try:
            self._cost += writing.result()
            tally.counts["saved"] += 1
        except UsageError as error:
            self.unsaved = True
            tally.refuse(Refused("not_saved", str(error)), "the checkpoint")

    def _gather(self) -> Iterator[bool]:
        fleet, tracks = self._filtering.fleet, Fields()
        for vehicle in list(fleet.tracks):
            if track := fleet.tracks.get(vehicle):
                tracks[vehicle] = fleet.state(track, whole=False)
                yield True
        self._writing = self._writer.submit(self._write, tracks)

    def _write(self, tracks: Fields) -> float:
        """Returns the processor time that it took; waiting for the disk costs the node nothing."""
        began = time.thread_time()
        stored.CHECKPOINT.write(self._path, {"tracks": tracks})
        return time.thread_time() - began
