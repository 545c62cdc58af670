"""Least squares from a triangular factor, which may be of deficient rank."""

from __future__ import annotations

import copy

import numpy as np

from rtpf.arrays import Flags, Floats

_BLOCK = 1024  # rows that are factored at once, so that they stay in cache
# With columns of equal length, rounding leaves singular values up to about 1e-13, while a
# polynomial of the tenth degree, which can still be solved, has 2e-10.
_ROUNDING = 1e-12
BOUNDLESS = 1e140  # stands for the root of infinite information, which no factoring could take


def triangle(*stacks: Floats) -> Floats:
    """The square upper triangular R with R.T @ R = A.T @ A, where A is the stacks together."""
    size, parts = stacks[0].shape[1], []
    for stack in stacks:
        whole = len(stack) - len(stack) % _BLOCK
        if whole:
            blocks = np.linalg.qr(stack[:whole].reshape(-1, _BLOCK, size), mode="r")
            parts.append(np.reshape(blocks, (-1, size)))
        parts.append(stack[whole:])
    return np.asarray(np.linalg.qr(np.vstack([*parts, np.zeros((size, size))]), mode="r"))


class Factor:
    """What an upper triangular root of an information matrix determines, and what it leaves open.

    `error` is each column's relative error. `root @ root.T` is the covariance within the
    determined directions, and each row of `unobserved` is a unit vector along another.
    """

    def __init__(self, upper: Floats, error: Floats | float = 0.0) -> None:
        self.upper, lengths = upper, np.linalg.norm(upper, axis=0)
        self._lengths = np.where(lengths > 0, lengths, 1.0)
        left, values, right = np.linalg.svd(upper / self._lengths)
        kept = values > _ROUNDING + 4 * np.linalg.norm(right * error, axis=1)
        self.rank, self._null = int(kept.sum()), right[~kept]
        self.open = np.linalg.norm(self._null, axis=0) > 1e-7
        self._null = self._null * self.open
        directions = self._null / self._lengths
        self.unobserved = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        if kept.all():
            self.root = np.asarray(np.linalg.inv(upper), dtype=float)
        else:
            self.root = (right[kept] / values[kept, None] / self._lengths).T @ left[:, kept].T

    def solve(self, target: Floats) -> Floats:
        """The x that brings upper @ x nearest to `target`, and has no unobserved part."""
        if self.rank == len(target):
            return np.asarray(np.linalg.solve(self.upper, target), dtype=float)
        return np.asarray(self.root @ target)

    def scaled(self, by: float) -> Factor:
        """As if `upper` had been multiplied `by` a number."""
        other = copy.copy(self)
        other.upper, other.root = self.upper * by, self.root / by
        return other

    def blind_to(self, rows: Floats) -> Flags:
        """Whether each row of regressors reaches into an unobserved direction."""
        reach, most = np.abs(rows @ self.unobserved.T), np.abs(rows) @ np.abs(self.unobserved.T)
        return np.asarray((reach > 1e-6 * most).any(axis=-1))

    def unobserved_part(self, change: Floats) -> Floats:
        return np.asarray(self._null.T @ (self._null @ (change * self._lengths)) / self._lengths)

    def cov(self, excess: Floats | None = None) -> Floats:
        """The inverse P of the information, plus P @ excess @ P. Open variances are infinite."""
        cov: Floats = self.root @ self.root.T
        if excess is not None:
            cov = cov + cov @ excess @ cov
        cov[self.open, self.open] = np.inf
        return cov


def least_squares(*stacks: Floats, error: Floats | float = 0.0) -> tuple[Floats, Factor]:
    """Solve rows of [regressors, reading]."""
    top = triangle(*stacks)[:-1]
    factor = Factor(top[:, :-1], error)
    return factor.solve(top[:, -1]), factor


def information_rows(information: Floats) -> Floats:
    """A with A.T @ A the given matrix, which may be singular or infinite on its diagonal."""
    finite = np.isfinite(information.diagonal())
    rows, block = np.diag(np.where(finite, 0.0, BOUNDLESS)), np.ix_(finite, finite)
    if finite.any():
        scale = np.sqrt(np.maximum(information[block].diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(information[block] / scale / scale[:, None])
        rows[block] = np.sqrt(np.where(values > _ROUNDING, values, 0))[:, None] * vectors.T * scale
    return rows
