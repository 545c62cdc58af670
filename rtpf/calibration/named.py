"""Parameters and their errors, by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtpf.arrays import Floats


class Named:
    """For whatever has `names`, a `mean` and its error covariance `cov`."""

    names: tuple[str, ...]

    if TYPE_CHECKING:  # a subclass may have them as attributes or as properties

        @property
        def mean(self) -> Floats: ...

        @property
        def cov(self) -> Floats: ...

    @property
    def value(self) -> dict[str, float]:
        return dict(zip(self.names, self.mean.tolist(), strict=True))

    @property
    def std(self) -> dict[str, float]:
        return dict(zip(self.names, np.sqrt(self.cov.diagonal()).tolist(), strict=True))

    def _listed(self) -> str:
        std = self.std
        return ", ".join(f"{name}={x:.6g}±{std[name]:.2g}" for name, x in self.value.items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._listed()})"


def names_for(names: Sequence[str] | None, size: int) -> tuple[str, ...]:
    """Unnamed parameters are "p0", "p1" and so on."""
    if names is None:
        return tuple(f"p{index}" for index in range(size))
    if len(set(names)) != size or len(names) != size:
        raise ValueError(f"names must be {size} different words, not {names!r}")
    return tuple(names)
