"""A table over two coordinates, such as terrain elevation, for use in a model's functions."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.duals import Dual, chain, primal
from rtpf.errors import ModelError
from rtpf.tape import Node
from rtpf.vector.elementwise import Elementwise
from rtpf.vector.symbols import elementwise
from rtpf.vector.values import INTEGER, Value, cast, fma, take, where


class Grid:
    """`values[i, j]` lies at `origin + (i, j) * spacing`; `grid(a, b)` interpolates bilinearly.

    Beyond its edges the grid keeps the edge's value. It holds a copy of the table, `values`,
    which may be changed in place.
    """

    def __init__(
        self, values: ArrayLike, origin: tuple[float, float], spacing: tuple[float, float]
    ) -> None:
        self._values = np.array(values, dtype=float, order="C")
        if self.values.ndim != 2 or min(self.values.shape) < 2:
            raise ModelError(f"a grid needs at least 2 x 2 values, not {self.values.shape}")
        for name, pair in ("origin", origin), ("spacing", spacing):
            if np.shape(pair) != (2,) or not np.isfinite(pair).all():
                raise ModelError(f"a grid's {name} must be two finite numbers, not {pair!r}")
        if not (np.isfinite(self.values).all() and all(spacing)):
            raise ModelError("a grid needs finite values and spacings that are not zero")
        self._origin, self._spacing = tuple(map(float, origin)), tuple(map(float, spacing))
        self._address = float(self._values.ctypes.data)

    @property
    def values(self) -> Floats:
        return self._values

    # Kernels hold these two, so they cannot be set.
    @property
    def origin(self) -> tuple[float, ...]:
        return self._origin

    @property
    def spacing(self) -> tuple[float, ...]:
        return self._spacing

    def __reduce__(self) -> tuple[Any, ...]:
        return Grid, (self._values, self.origin, self.spacing)

    def __call__(self, first: ArrayLike, second: ArrayLike) -> Any:
        operands: Any = (first, second, self._address)
        kinds, look_up = (type(first), type(second)), self._look_up
        if kinds == (Node, Node):
            (constants := operands[0].constants).append(self._address)
            return operands[0].then(look_up, (first, second, len(constants)))
        if any(type(each) is np.ndarray and each.dtype == object for each in operands):
            return elementwise(self, operands[:2])
        if Node in kinds:
            return operands[kinds.index(Node)].apply(look_up, operands)
        return look_up(*operands)

    def _look_up(self, first: Any, second: Any, address: Any) -> Any:
        if Dual in (type(first), type(second)):
            # Within a cell the surface is straight along each axis, so a short step is exact.
            a, b, (down, across) = primal(first), primal(second), 1e-4 * np.array(self.spacing)
            value, lower, further = (
                self._look_up(a + i * down, b + j * across, address)
                for i, j in ((0, 0), (1, 0), (0, 1))
            )
            return chain(
                value, [(first, (lower - value) / down), (second, (further - value) / across)]
            )
        if not isinstance(address, Value):
            return self._on_arrays([first, second], [self._address])
        (row, down), (column, across) = self._locate(first, 0), self._locate(second, 1)
        width = self._values.shape[1]
        corner = cast(fma(row, width, column), INTEGER)
        a, b, c, d = (take(address, corner, ahead) for ahead in (0, 1, width, width + 1))
        near, far = fma(across, b - a, a), fma(across, d - c, c)
        return fma(down, far - near, near)

    def _locate(self, coordinate: Any, axis: int) -> tuple[Any, Any]:
        """The cell and the fraction across it. Beyond the grid, its edge; a NaN stays one."""
        place = (cast(coordinate) - self.origin[axis]) * (1 / self.spacing[axis])
        last = self._values.shape[axis] - 1.0
        inside = where(place < 0.0, 0.0, where(place > last, last, place))
        cell = np.floor(where(inside < last, inside, last - 1.0))
        return cell, inside - cell

    @cached_property
    def _on_arrays(self) -> Elementwise:
        return Elementwise(self._look_up, 2, 1)
