"""The Kalman covariances that a cloud's particles have for their marginalised states."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from rtpf.arrays import Floats, Table


class Spread:
    """Square roots, (linear, linear, particles): a single one for as long as all share it."""

    def __init__(self, rows: list[int], states: int, capacity: int) -> None:
        self.rows, self._capacity, self._shared = rows, capacity, True
        self._roots = self._each = np.zeros((len(rows), len(rows), 0))
        self._embedding = np.eye(states)[:, rows]

    def put(self, start: int, stop: int, roots: Floats) -> None:
        if not start and roots.shape[2] == 1:
            self._roots, self._shared = roots, True
            return
        if self._shared:
            if start and (roots is self._roots or np.array_equal(roots, self._roots)):
                return
            if not self._each.size:
                self._each = np.zeros((len(self.rows), len(self.rows), self._capacity))
            if start:
                self._each[:, :, :start] = self._roots
            self._roots, self._shared = self._each, False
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
        twin._roots = twin._each = self._roots[:, :, :n].copy()
        return twin
