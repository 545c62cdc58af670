"""Noise levels and weights in every shape that they are given in."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats


class Whitener(NamedTuple):
    """Multiplies readings by a root of their weight, or of the inverse of their covariance.

    `root` is (n, channels) or (n, channels, channels), with 1 for a length along which it is
    constant; or (n, n) if it acts `across` the readings of a single channel.
    """

    root: Floats
    across: bool = False

    def __call__(self, values: Floats) -> Floats:
        """`values` is (n, channels) or (n, channels, columns)."""
        if values.ndim == 2:
            return self(values[:, :, None])[:, :, 0]
        if self.across:
            return (self.root @ values[:, 0])[:, None]
        return self.root @ values if self.root.ndim == 3 else self.root[:, :, None] * values

    def transposed(self) -> Whitener:
        matrix = self.across or self.root.ndim == 3
        return Whitener(self.root.swapaxes(-1, -2), self.across) if matrix else self

    def inverted(self) -> Whitener:
        matrix = self.across or self.root.ndim == 3
        root = np.linalg.inv(self.root) if matrix else 1 / self.root
        return Whitener(np.asarray(root, dtype=float), self.across)

    def deviations(self) -> Floats:
        """The root mean square of the noise that this whitens, by channel."""
        squares = self.inverted().root ** 2
        variances = squares.sum(axis=-1) if self.across or squares.ndim == 3 else squares
        return np.asarray(np.sqrt(variances.mean(axis=0)))

    def counted(self, shape: tuple[int, ...]) -> Floats:
        """1 for each whitened value, or 0 where it has no weight."""
        used = self.root != 0
        if self.across or used.ndim == 3:
            used = np.reshape(used.any(axis=-1), (len(used), -1))
        return np.broadcast_to(used, shape).astype(float)


UNIT = Whitener(np.ones((1, 1)))


def finite(values: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be an array of numbers") from None
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name} must be finite" + (f", and is not at {place}" if place else ""))
    return array


def whitener(
    values: ArrayLike, name: Literal["noise_std", "noise_cov", "weights"], shape: tuple[int, ...]
) -> Whitener:
    """For readings of `shape`, (n,) or (n, channels). A shape with two meanings is refused."""
    array, n, channels = finite(values, name), shape[0], shape[1] if len(shape) > 1 else 1
    given, matrices = array.shape, name != "noise_std"
    if n == channels > 1 and (given == (n,) or (matrices and given == (n, n))):
        raise ValueError(
            f"{name} of shape {given} is ambiguous for {n} readings of {n} channels: give (1, {n}) "
            f"by channel, ({n}, 1) by reading, or matrices as (1, {n}, {n}) or ({n}, {n}, {n})"
        )
    square = (channels, channels)
    if matrices and channels > 1 and given in (square, (1, *square), (n, *square)):
        return Whitener(_matrix_root(array.reshape(-1, *square), name, name == "weights"))
    if matrices and channels == 1 < n and given == (n, n):
        return Whitener(_matrix_root(array, name, name == "weights"), across=True)
    if given in ((n,), (n, 1), (n, 1, 1), (n, channels)):
        array = array.reshape(n, -1)
    elif array.size == 1 or given in ((channels,), (1, channels)):
        array = array.reshape(1, -1)
    else:
        raise ValueError(f"{name} of shape {given} does not fit readings of shape {shape}")
    if name == "weights":
        if (array < 0).any():
            raise ValueError("weights must not be negative")
        return Whitener(np.sqrt(array))
    if (array <= 0).any():
        raise ValueError(f"{name} must be positive")
    return Whitener(1 / (array if name == "noise_std" else np.sqrt(array)))


def _matrix_root(matrices: Floats, name: str, weight: bool = False) -> Floats:
    """W with W.T @ W equal to a `weight`, which may be singular, or to a covariance's inverse."""
    scale = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))[..., None, :]
    scale = np.where(scale > 0, scale, 1.0)
    unit = matrices / scale / scale.swapaxes(-1, -2)
    if (np.abs(unit - unit.swapaxes(-1, -2)) <= 1e-8 + 1e-5 * np.abs(unit)).all():
        try:
            lower = np.linalg.cholesky(matrices)
            return np.asarray(lower.swapaxes(-1, -2) if weight else np.linalg.inv(lower), float)
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(unit)
            if weight and values.min() > -1e-12:
                lengths = np.sqrt(np.where(values > 1e-12, values, 0.0))
                return np.asarray(lengths[..., None] * vectors.swapaxes(-1, -2) * scale)
    raise ValueError(f"{name} must be symmetric and positive definite")


def prior_rows(cov: ArrayLike, size: int) -> Floats:
    """Rows A with A.T @ A the prior's information: one for each parameter of finite variance."""
    matrix = np.asarray(cov, dtype=float)
    if matrix.shape not in ((), (1,), (size,), (size, size)):
        raise ValueError(f"the prior's cov must be {size} variances or a {size} x {size} matrix")
    if matrix.ndim < 2:
        matrix = np.diag(np.broadcast_to(matrix, size))
    known = matrix.diagonal() != np.inf
    rows = np.zeros((known.sum(), size))
    block = finite(matrix[np.ix_(known, known)], "the prior's cov")
    rows[:, known] = _matrix_root(block, "the prior's cov")
    return rows
