"""A table over two coordinates, such as terrain elevation, for use in a model's functions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.errors import ModelError
from rtpf.kernels.lookup import bilinear
from rtpf.tracing import Traced, chain, untraced


class Grid:
    """`values[i, j]` lies at `origin + (i, j) * spacing`; `grid(a, b)` interpolates bilinearly.

    Beyond its edges the grid keeps the edge's value.
    """

    def __init__(
        self, values: ArrayLike, origin: tuple[float, float], spacing: tuple[float, float]
    ) -> None:
        self.values = np.array(values, dtype=float, order="C")
        if self.values.ndim != 2 or min(self.values.shape) < 2:
            raise ModelError(f"a grid needs at least 2 x 2 values, not {self.values.shape}")
        if not (np.isfinite(self.values).all() and all(spacing)):
            raise ModelError("a grid needs finite values and spacings that are not zero")
        self.origin, self.spacing = origin, spacing
        self._frame = np.column_stack((origin, 1 / np.array(spacing, dtype=float)))

    def __call__(self, first: ArrayLike, second: ArrayLike) -> Floats:
        if Traced in (type(first), type(second)):
            traced: Floats = self._traced(first, second)
            return traced
        a, b = np.array(first, dtype=float), np.array(second, dtype=float)
        if a.shape != b.shape:
            a, b = (np.array(each) for each in np.broadcast_arrays(a, b))
        return bilinear(self.values, self._frame, a.ravel(), b.ravel()).reshape(a.shape)

    def _traced(self, first: Any, second: Any) -> Any:
        # Within a cell the surface is straight along each axis, so a short step is exact.
        a, b, (down, across) = untraced(first), untraced(second), 1e-4 * np.array(self.spacing)
        value = self(a, b)
        slopes = (self(a + down, b) - value) / down, (self(a, b + across) - value) / across
        return chain(value, list(zip((first, second), slopes, strict=True)))
