"""Which changes of the parameters a stream of readings has stopped telling anything about."""

from __future__ import annotations

import numpy as np

from rtpf.arrays import Floats

CONVERGED = 0.1  # of the prior's deviation
_ENOUGH = 32  # readings, before anything is called unobserved
_STALLED = 0.1  # the share of what is known that the later readings must have brought


class Observability:
    """Keeps the information in the later half to three quarters of the readings.

    Parameters are whitened by their prior.
    """

    def __init__(self, size: int) -> None:
        self.count, self.recent = 0, np.zeros((2, size, size))

    def add(self, slopes: Floats) -> None:
        """A reading's whitened Jacobian."""
        self.count += 1
        if self.count.bit_count() == 1:
            self.recent = np.array([np.zeros_like(self.recent[0]), self.recent[0]])
        self.recent[0] += slopes.T @ slopes

    def unobserved(self, root: Floats) -> Floats:
        """Unit rows: where the covariance, root @ root.T, is still wide and no longer shrinks."""
        if self.count < _ENOUGH or np.sum(root**2) < CONVERGED**2:
            return root[:0]
        shares, axes = np.linalg.eigh(root.T @ self.recent.sum(axis=0) @ root)
        directions, widths, _ = np.linalg.svd(root @ axes[:, shares < _STALLED], False)
        return np.asarray(directions.T[widths > CONVERGED])
