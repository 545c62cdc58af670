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
from rtpf.cloud import DEGENERATE, EVEN, Cloud
from rtpf.functions import Step
from rtpf.kernels.matrices import capped, root, scatter, whitener
from rtpf.legs import Jitter, Legs
from rtpf.sampler import Sampler

# The share of particles replaced by copies, and the steps taken, since the cloud was last looked
# at. Then the steps that must pass before the next look, and what is known of the motion's noise:
# its covariance a step, and the serial of the cloud at which that goes stale.
Wear: TypeAlias = tuple[float, int, int, tuple[Floats, int] | None]
FRESH: Wear = (0.0, 0, 1, None)

_WORN = 0.5
_MARGIN = 5.0  # on the sampling error; at 2, constants in a six-state model ended 3 deviations off
_GRACE = 12  # times that a cloud may wear before the motion must have spread it
_WIDEST = 0.5  # of a state's resolution
_LONGEST_REST = 64
_PROBES, _REPEATS = 64, 8


def renew(
    sampler: Sampler, cloud: Cloud, wear: Wear, coming: tuple[Step, ...]
) -> tuple[Wear, Legs]:
    """The jitter, if any, that `cloud` needs before it takes the `coming` steps."""
    copied, count, rest, known = wear
    count += 1
    if cloud.ess < EVEN * cloud.n:
        copied += (cloud.n / cloud.ess - 1) ** 0.5
    if cloud.origin and cloud.origin.n != cloud.n:
        copied += abs(1 - cloud.origin.n / cloud.n)
    if copied < _WORN or count < rest:
        return (copied, count, rest, known), ()

    summary, model = cloud.summary(kalman=0.0), sampler.model
    mean, cov = summary[0], summary[2:]
    bandwidth = (4 / ((len(mean) + 2) * cloud.ess)) ** (2 / (len(mean) + 4))  # Silverman 1986
    wanted, share = cov * min(bandwidth, 1.0), np.ones(len(mean))
    # A kernel wider than a state's resolution would blur modes that the user wants kept apart.
    # But the fewer particles survive, the wider are the gaps between them that it has to fill.
    widest = _WIDEST * (cloud.n / cloud.ess) ** 0.5 * model.resolutions
    if cloud.ess < DEGENERATE:  # its covariance is then a guess, which must not feed on itself
        widest = np.where(model.prior.std > 0, np.minimum(widest, model.prior.std), widest)
    if cloud.linear:
        # A Kalman mean fits only its own particle's place. So the kernel is narrower, which over
        # rough terrain loses a third as many tracks, and that of the means is held back as much.
        widest /= 2
        variances, rows = np.maximum(wanted.diagonal(), 1e-300), cloud.linear
        share[rows] = min(1.0, (widest**2 / variances).min())
        if share.min() < 1:
            widest[rows] = np.sqrt(variances * share)[rows]
    wanted = capped(wanted, widest)
    span = max(count * _WORN / copied, 1.0) * _GRACE
    if known is None or cloud.serial >= known[1]:
        steps = tuple(leg for leg in cloud.legs if isinstance(leg, Step)) or coming
        # Noise may need several steps to reach a state, as from velocity to position.
        for repeats in (1, _REPEATS) if len(steps) <= _REPEATS else (1,):
            noise = (
                scatter(sampler.scatter(cloud, mean, steps * repeats, _PROBES), model.angles)
                / repeats
            )
            if _exceeds(noise * span, wanted):
                break
        known = noise, cloud.serial + min(cloud.serial, _LONGEST_REST)
    supplied = known[0] * span
    if cloud.linear:
        supplied += cloud.summary(sampled=0.0)[2:]
    if _exceeds(supplied, wanted):
        return (0.0, 0, min(8 * rest, _LONGEST_REST), known), ()
    # Sampling has moved the mean by about this much, and no noise will come to cover that up.
    blunder = _MARGIN * (copied / cloud.n + 1 / cloud.ess)
    # Only up to the prior's width, or too few particles would drive the cloud apart without end.
    room = np.sqrt(np.maximum(model.prior.std**2 - cov.diagonal(), 0.0))
    owed = capped(cov * blunder, room * share)
    kernel, extra = (_unsupplied(each, supplied) for each in (wanted, owed))
    white = whitener(cov)
    half = 0.5 * white @ kernel
    jitter = Jitter(mean, -half.T @ white, root(kernel - half.T @ half + extra))
    return (0.0, 0, 1, known), (jitter,)


def _exceeds(cov: Floats, other: Floats) -> bool:
    """Whether `cov` is the larger in every direction in which `other` has any variance."""
    return bool(root(cov - other).diagonal()[other.diagonal() > 0].all())


def _unsupplied(wanted: Floats, noise: Floats) -> Floats:
    """All of `wanted` where the noise is much smaller, and little where it is larger."""
    part = whitener(wanted + noise) @ wanted
    return part.T @ part
