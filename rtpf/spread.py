"""The Kalman covariances that a cloud's particles have for their marginalised states."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from rtpf.arrays import Floats, Table


class Spread:
    """Square roots, (linear, linear, particles), with a single one if it is `shared`."""

    def __init__(self, rows: list[int], states: int, capacity: int, shared: bool) -> None:
        self.rows, self._shared = rows, shared
        self._roots = np.zeros((len(rows), len(rows), 1 if shared else capacity))
        self._embedding = np.eye(states)[:, rows]

    def put(self, start: int, stop: int, roots: Floats) -> None:
        if self._shared:
            self._roots = roots
        else:
            self._roots[:, :, start:stop] = roots

    def take(self, particles: Table | slice) -> Floats:
        return self._roots if self._shared else self._roots[:, :, particles].copy()

    def mean_cov(self, weights: Callable[[], Floats]) -> Floats:
        """The weighted mean of the covariances, among all states: (states, states)."""
        if self._shared:
            root = self._embedding @ self._roots[:, :, 0]
            return np.asarray(root @ root.T)
        shares = weights()
        scaled = (self._roots[:, :, : len(shares)] * np.sqrt(shares)).reshape(len(self.rows), -1)
        return np.asarray(self._embedding @ (scaled @ scaled.T) @ self._embedding.T)

    def copy(self, n: int) -> Spread:
        twin = copy.copy(self)
        twin._roots = self._roots[:, :, :n].copy()
        return twin
