"""The moves that take a particle from its ancestor to the present."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.functions import Step
from rtpf.kernels.matrices import root


class Jitter(NamedTuple):
    """x += pull @ (x - centre) + spread @ z, for standard normal z."""

    centre: Floats
    pull: Floats
    spread: Floats


class Shift(NamedTuple):
    """x += offset, after a new calibration."""

    offset: Floats


class Redraw(NamedTuple):
    """x = centre + scale * x + spread @ z. Kalman filters take their share of z, its last."""

    centre: Floats
    scale: Floats
    spread: Floats

    @classmethod
    def of(cls, centre: Floats, scale: Floats, cov: Floats, linear: Sequence[int]) -> Redraw:
        order = [row for row in range(len(cov)) if row not in linear] + list(linear)
        spread = np.empty(cov.shape)
        spread[order] = root(np.ascontiguousarray(cov[order][:, order]))
        return cls(centre, scale, spread)

    @classmethod
    def widening(cls, cov: Floats, linear: Sequence[int]) -> Redraw:
        """One that only adds noise of this covariance."""
        return cls.of(np.zeros(len(cov)), np.ones(len(cov)), cov, linear)


Legs: TypeAlias = tuple[Step | Jitter | Shift | Redraw, ...]
