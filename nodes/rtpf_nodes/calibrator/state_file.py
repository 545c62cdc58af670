"""The calibrator's state on disk."""

import json
from pathlib import Path

from rtpf_nodes.calibrator.fleet import Calibrators
from rtpf_nodes.errors import UsageError
from rtpf_nodes.stored import STATE, claim
from rtpf_nodes.wire import Fields

# A killed node had published versions that it never saved, and a filter may still hold one.
_LEAP = 10**9


class StateFile:
    """Resumes `calibrators` from `path`, if that exists. Raises `UsageError`."""

    def __init__(self, path: Path, calibrators: Calibrators) -> None:
        self._path, self._calibrators = path, calibrators
        self._identity = json.loads(json.dumps(calibrators.identity, default=str))
        claim(path, self)
        if path.exists():
            try:
                self._resume(STATE.read(path))
            except UsageError as error:
                raise UsageError(f"{error}. It is kept; move it away to start afresh") from None
        # At once, so that a second kill cannot repeat a version and a bad folder shows now.
        self.write(self.snapshot())

    def _resume(self, saved: Fields) -> None:
        try:
            for part, own in self._identity.items():
                theirs = saved["belongs_to"][part]
                for name in sorted(own.keys() | theirs.keys()):
                    if own.get(name) != theirs.get(name):
                        raise UsageError(
                            f"{self._path} was saved for other {part}: {name} had "
                            f"{theirs.get(name, 'no entry')!s:.200}, and now has "
                            f"{own.get(name, 'none')!s:.200}"
                        )
            self._calibrators.restore(saved["state"], 0 if saved["stopped"] else _LEAP)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise UsageError(f"{self._path} does not fit this calibrator: {error}") from None

    def snapshot(self, stopped: bool = False) -> Fields:
        """`stopped` promises that no later version will be published."""
        state = self._calibrators.state()
        return {"belongs_to": self._identity, "stopped": stopped, "state": state}

    def write(self, snapshot: Fields) -> None:
        """Any thread may call this."""
        STATE.write(self._path, snapshot)
