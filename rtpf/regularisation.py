"""Keeping particles distinct where the motion's own noise is too weak to.

Resampling copies some particles and drops others. In a direction with little noise the copies
stay together, and in time the cloud is a few wrong values with a tiny spread. So once resampling
has worn it, the cloud is jittered with a kernel (Musso, Oudjane and Le Gland 2001) and pulled in
by as much, which keeps its mean and covariance (Liu and West 2001).
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.functions import Step
from rtpf.kernels.affine import capped, exceeds, scatter
from rtpf.legs import Jitter, Legs
from rtpf.sampler import Sampler

# Since the cloud was last looked at: the share of particles that resampling has replaced by
# copies, and the number of steps. Then the number of steps that may pass before the next look.
Wear: TypeAlias = tuple[float, int, int]
FRESH: Wear = (0.0, 0, 1)

_WORN = 0.5
_GRACE = 6  # times that a cloud may wear before the motion must have spread it
_WIDEST = 0.5  # of a state's resolution
_LONGEST_REST = 64
_PROBES = 64


def renew(
    sampler: Sampler, cloud: Cloud, wear: Wear, coming: tuple[Step, ...]
) -> tuple[Wear, Legs]:
    """The jitter, if any, that `cloud` needs before it takes the `coming` steps."""
    copied, count, rest = wear
    copied, count = copied + 0.4 * abs(cloud.n / cloud.ess - 1) ** 0.5, count + 1
    if cloud.origin:
        copied += abs(1 - cloud.origin.n / cloud.n)
    if copied < _WORN or count < rest:
        return (copied, count, rest), ()

    summary, angles = cloud.summary(), sampler.model.angles
    mean, cov = summary[0], summary[2:]
    bandwidth = (4 / ((len(mean) + 2) * cloud.ess)) ** (2 / (len(mean) + 4))  # Silverman 1986
    # A kernel wider than a state's resolution would blur modes that the user wants kept apart.
    widest = _WIDEST * sampler.model.resolutions
    wanted = capped(cov * bandwidth, widest)
    steps = tuple(leg for leg in cloud.legs if isinstance(leg, Step)) or coming
    span = max(count * _WORN / copied, 1.0) * _GRACE
    # Noise may need several steps to reach a state, as it does to pass from velocity to position.
    for repeats in (1, _GRACE) if len(steps) <= _GRACE else (1,):
        noise = scatter(sampler.scatter(mean, steps * repeats, _PROBES), angles) * (span / repeats)
        if exceeds(noise, wanted):
            break
    else:
        if jitter := _kernel(mean, cov, noise, bandwidth, widest):
            return FRESH, (jitter,)
    return (0.0, 0, min(8 * rest, _LONGEST_REST)), ()


def _kernel(
    mean: Floats, cov: Floats, noise: Floats, bandwidth: float, widest: Floats
) -> Jitter | None:
    """`bandwidth` is the kernel's variance as a share of the cloud's."""
    scale = np.sqrt(cov.diagonal())
    if not (np.isfinite(noise).all() and scale.any()):
        return None
    scale[scale == 0] = 1.0
    spreads, axes = np.linalg.eigh(cov / scale / scale[:, None])
    axes, spreads = axes[:, spreads > 1e-12], np.sqrt(spreads[spreads > 1e-12])
    colour, whiten = scale[:, None] * axes * spreads, (axes / spreads).T / scale

    supplied, directions = np.linalg.eigh(whiten @ noise @ whiten.T)
    directions = directions[:, supplied < bandwidth]
    if not directions.size:
        return None
    blur = colour @ directions / widest[:, None]
    precisions, turn = np.linalg.eigh(np.eye(blur.shape[1]) / bandwidth + blur.T @ blur)
    directions, variances = directions @ turn, np.minimum(1 / precisions, 1.0)
    outward = colour @ directions
    pull = (outward * (np.sqrt(1 - variances) - 1)) @ directions.T @ whiten
    return Jitter(mean, np.ascontiguousarray(pull), np.ascontiguousarray(outward * variances**0.5))
