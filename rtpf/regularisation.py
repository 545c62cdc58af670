"""Keeping particles distinct where the motion's own noise is too weak to.

Resampling copies some particles and drops others. In a direction with little noise the copies
stay together, and in time the cloud is a few wrong values with a tiny spread. So once resampling
has worn it, the cloud is jittered with a kernel (Musso, Oudjane and Le Gland 2001) and pulled in
by as much, which keeps its mean and covariance (Liu and West 2001).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rtpf.arrays import Floats
from rtpf.cells import Cells
from rtpf.cloud import DEGENERATE, Cloud
from rtpf.functions import Step
from rtpf.kernels import jitter
from rtpf.kernels.matrices import scatter
from rtpf.legs import Jitter, Legs
from rtpf.sampler import Sampler

_WORN = 0.5
_MARGIN = 5.0  # on the sampling error; at 2, constants in a six-state model ended 3 deviations off
_GRACE = 12  # times that a cloud may wear before the motion must have spread it
_WIDEST = 0.5  # of the distance between particles
_LONGEST_REST = 64
_PROBES, _REPEATS = 64, 8


@dataclass(slots=True)
class Wear:
    """The share of particles replaced by copies, and the steps, since the cloud was looked at.

    `rest` steps must pass before the next look. `noise` is the motion's covariance a step, until
    the cloud whose serial is `stale`.
    """

    copied: float = 0.0
    steps: int = 0
    rest: int = 1
    noise: Floats | None = None
    stale: int = 0


class Regulariser:
    """`breadth` scales the widest kernel."""

    def __init__(self, sampler: Sampler, n_max: int, breadth: float) -> None:
        self._sampler, self._model = sampler, sampler.model
        # A Kalman mean fits only its own particle's place, so with those the kernel is narrower.
        self._widest = breadth * _WIDEST * self._model.resolutions / (2 if sampler.linear else 1)
        rows = np.flatnonzero(np.isfinite(self._widest)).tolist()
        self._unresolved = np.isinf(self._widest)
        self._cells = Cells(rows, self._model.resolutions[rows], self._model.angles, n_max)
        self._prior_width = np.where(self._model.prior.std > 0, self._model.prior.std, np.inf)

    def renew(self, cloud: Cloud, wear: Wear, coming: tuple[Step, ...]) -> tuple[Wear, Legs]:
        """The jitter, if any, that `cloud` needs before it takes the `coming` steps."""
        copied, n, origin = wear.copied, cloud.n, cloud.origin
        if not cloud.even:
            copied += (n / cloud.ess - 1) ** 0.5
        if origin and origin.n != n:
            copied += abs(1 - origin.n / n)
        wear = Wear(copied, wear.steps + 1, wear.rest, wear.noise, wear.stale)
        if copied < _WORN or wear.steps < wear.rest:
            return wear, ()
        return self._look(cloud, wear, coming)

    def _look(self, cloud: Cloud, wear: Wear, coming: tuple[Step, ...]) -> tuple[Wear, Legs]:
        summary, noise, stale = cloud.summary(kalman=0.0), wear.noise, wear.stale
        mean, cov = summary[0], summary[2:]
        wanted, share = self._kernel(cloud, cov, cloud.n)
        span = max(wear.steps * _WORN / wear.copied, 1.0) * _GRACE
        if noise is None or cloud.serial >= stale:
            noise = self._motion_noise(cloud, mean, coming, wanted / span)
            stale = cloud.serial + min(cloud.serial, _LONGEST_REST)
        supplied = noise * span + cloud.summary(sampled=0.0)[2:] if cloud.linear else noise * span
        if len(self._cells.grid) and not jitter.exceeds(supplied, wanted):  # counting takes long
            wanted, share = self._kernel(cloud, cov, self._cells.count(cloud.particles, 0, cloud.n))
        if jitter.exceeds(supplied, wanted):
            return Wear(0.0, 0, min(8 * wear.rest, _LONGEST_REST), noise, stale), ()
        # Sampling has moved the mean by about this much, and no noise will come to cover that up.
        blunder = _MARGIN * (wear.copied / cloud.n + 1 / cloud.ess)
        matrices = jitter.pull_and_spread(
            cov, wanted, supplied, blunder, self._model.prior.std, self._unresolved, share
        )
        return Wear(0.0, 0, 1, noise, stale), (Jitter(mean, *matrices),)

    def _kernel(self, cloud: Cloud, cov: Floats, cells: int) -> tuple[Floats, float]:
        """For a cloud that fills so many cells of the states' resolutions."""
        bandwidth = (4 / ((len(cov) + 2) * cloud.ess)) ** (2 / (len(cov) + 4))  # Silverman 1986
        # That would blur separate modes however many particles there are. Where the cloud's volume
        # can be counted, the kernel only fills the gaps between the survivors.
        widest = self._widest * (cells / cloud.ess) ** (1 / max(len(self._cells.grid), 1))
        if cloud.ess < DEGENERATE:  # its covariance is then a guess, which must not feed on itself
            widest = np.minimum(widest, self._prior_width)
        return jitter.wanted(cov, min(bandwidth, 1.0), widest, self._unresolved)

    def _motion_noise(
        self, cloud: Cloud, state: Floats, coming: tuple[Step, ...], enough: Floats
    ) -> Floats:
        steps = tuple([leg for leg in cloud.legs if type(leg) is Step]) or coming
        # Noise may need several steps to reach a state, as from velocity to position.
        for repeats in (1, _REPEATS) if len(steps) <= _REPEATS else (1,):
            probes = self._sampler.scatter(cloud, state, steps * repeats, _PROBES)
            noise = scatter(probes, self._model.angles) / repeats
            if jitter.exceeds(noise, enough):
                break
        return noise

    def warm_up(self) -> None:
        cov, std, flags = np.eye(len(self._widest)), self._model.prior.std, self._unresolved
        self._cells.count(self._sampler.new_cloud(1).particles, 0, 1)
        jitter.exceeds(scatter(cov, flags), jitter.wanted(cov, 1.0, std, flags)[0])
        jitter.pull_and_spread(cov, cov, cov, 1.0, std, flags, 1.0)
