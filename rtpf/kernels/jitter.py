"""The matrices of `rtpf.regularisation`."""

import math

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import kernel
from rtpf.kernels.matrices import capped, product, root, transposed, whitener


@kernel
def _scaled(cov: Floats, times: float, other: Floats, more: float) -> Floats:
    out = np.empty(cov.shape)
    for row in range(len(out)):
        for column in range(len(out)):
            out[row, column] = times * cov[row, column] + more * other[row, column]
    return out


@kernel
def wanted(cov: Floats, bandwidth: float, widest: Floats, free: Flags) -> tuple[Floats, float]:
    """The kernel's covariance, and the share to which `widest` holds it back.

    Each mode has values of its own in the `free` states too, so they are held back as much.
    """
    whole, limits, share = _scaled(cov, bandwidth, cov, 0.0), widest.copy(), 1.0
    for row in range(len(cov)):
        share = min(share, widest[row] ** 2 / max(whole[row, row], 1e-300))
    for row in range(len(cov)):
        if free[row] and share < 1:
            limits[row] = math.sqrt(max(whole[row, row], 1e-300) * share)
    return capped(whole, limits), share


@kernel
def exceeds(cov: Floats, other: Floats) -> bool:
    """Whether `cov` is the larger in every direction in which `other` has any variance."""
    lower, larger = root(_scaled(cov, 1.0, other, -1.0)), True
    for row in range(len(cov)):
        larger &= other[row, row] <= 0 or lower[row, row] != 0
    return larger


@kernel
def _unsupplied(cov: Floats, noise: Floats) -> Floats:
    """All of `cov` where the noise is much smaller, and little where it is larger."""
    part = product(whitener(_scaled(cov, 1.0, noise, 1.0)), cov)
    return product(transposed(part), part)


@kernel
def pull_and_spread(
    cov: Floats,
    kernel: Floats,
    supplied: Floats,
    blunder: float,
    prior_std: Floats,
    free: Flags,
    share: float,
) -> tuple[Floats, Floats]:
    """A jitter by `kernel` that keeps `cov`, and adds `blunder` times it."""
    # Only up to the prior's width, or too few particles would drive the cloud apart without end.
    room = np.empty(len(cov))
    for row in range(len(cov)):
        room[row] = math.sqrt(max(prior_std[row] ** 2 - cov[row, row], 0.0))
        room[row] *= share if free[row] else 1.0
    spread, white = _unsupplied(kernel, supplied), whitener(cov)
    owed = _unsupplied(capped(_scaled(cov, blunder, cov, 0.0), room), supplied)
    part = product(white, spread)
    pull, pulled = product(transposed(part), white), product(transposed(part), part)
    spread = _scaled(_scaled(spread, 1.0, owed, 1.0), 1.0, pulled, -0.25)
    return _scaled(pull, -0.5, pull, 0.0), root(spread)
