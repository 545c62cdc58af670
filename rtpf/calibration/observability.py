"""Which changes of the parameters a stream of readings has stopped telling anything about."""

from __future__ import annotations

import numpy as np

from rtpf.arrays import Floats
from rtpf.kernels.kalman import definite

CONVERGED = 0.1  # of the prior's deviation
_ENOUGH = 32  # readings, before anything is called unobserved
_STALLED = 0.1  # the share of what is known that the later readings must have brought


class Observability:
    """Keeps the information in the later half to three quarters of the readings.

    Parameters are whitened by their prior.
    """

    def __init__(self, size: int) -> None:
        self.count, self.recent = 0, np.zeros((2, size, size))

    def add(self, information: Floats) -> None:
        """That of one reading."""
        self.count += 1
        if self.count.bit_count() == 1:
            self.recent = np.array([np.zeros_like(self.recent[0]), self.recent[0]])
        self.recent[0] += information

    def unobserved(self, root: Floats) -> Floats:
        """Unit rows: where the covariance, root @ root.T, is still wide and no longer shrinks."""
        if self.count < _ENOUGH or np.vdot(root, root) < CONVERGED**2:
            return root[:0]
        gained = root.T.dot(self.recent[0] + self.recent[1]).dot(root)
        if definite(gained, _STALLED):  # as is usual, and much quicker to tell
            return root[:0]
        shares, axes = np.linalg.eigh(gained)
        directions, widths, _ = np.linalg.svd(root @ axes[:, shares < _STALLED], False)
        return np.asarray(directions.T[widths > CONVERGED])
