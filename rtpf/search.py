"""Where to look for a lost track: a prior that covers both the old track and the new readings."""

from __future__ import annotations

import math

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.cloud import wrapped
from rtpf.evidence import Evidence
from rtpf.guidance import normals, residuals
from rtpf.sensors import Reading, Sensor
from rtpf.witnesses import View

_ESCALATION = (1.0, 1.0, 2.0, 1.0, 4.0, 1.0, 16.0)  # by attempt; a wide search is also a thin one
_WIDENINGS, _WIDEST = 4, 1e3  # passes, and the factor of each
_UNPROVEN = 5.0  # the most that rates are widened for a drift which noise could hide
_POINTS = 128
_SCALES = 4.0 ** np.arange(-1, 7)


class Region:
    """Independent Gaussians, but the model's own prior for the states that are `anew`, and the
    old track for those that are `kept`. States from `own` on are parameters."""

    def __init__(self, view: View, own: int, seen: Flags, kept: Flags) -> None:
        model, prior = view.model, view.model.prior
        self._view, self._kept, self._own = view, kept, np.arange(len(seen)) < own
        self._seen = seen & self._own
        away = wrapped(view.mean - prior.mean, model.angles)
        near = np.abs(away) <= 3 * prior.std
        self.anew = ~kept & (near | ~self._own)
        self.anew[[row for row in prior.gaussian if row < own]] = False
        # A state that the sensor does not see may be as it was, or back at its prior.
        apart = np.where(near, away / 2, np.where(seen, 0.0, away))
        std = np.sqrt(prior.std**2 + 4 * view.std**2 + apart**2)
        self.mean = np.where(self.anew, prior.mean, view.mean - near * ~kept * away / 2)
        self.std = np.where(self.anew, prior.std, np.where(kept, view.std, std))
        if not self.std[self._seen].any():
            self.std[self._seen] = 1.0

    @property
    def cov(self) -> Floats:
        return np.where(np.outer(self._kept, self._kept), self._view.cov, np.diag(self.std**2))

    @property
    def doubt(self) -> Floats:
        """Each state's mean square error, beyond its variance, if the truth is in here."""
        away = wrapped(self.mean - self._view.mean, self._view.model.angles)
        return np.where(self._kept, 0.0, self.std**2 + away**2)[self._own]

    @property
    def nudges(self) -> Floats:
        """For differences in here."""
        own = 1e-3 * self.std + 1e-8 * np.abs(self.mean) + 1e-12
        return np.asarray(np.minimum(self._view.nudges, own))

    def _widen(self, rows: Flags, factor: float) -> None:
        if factor > 1:
            angles, std = self._view.model.angles, self.std * min(factor, _WIDEST)
            self.std = np.where(rows, np.where(angles, np.minimum(std, math.pi), std), self.std)
            self.anew &= ~rows

    def escalate(self, attempts: int) -> None:
        self._widen(self._seen, _ESCALATION[attempts % len(_ESCALATION)])

    def cover(self, reading: Reading, evidence: Evidence, slopes: Floats) -> None:
        """Widen what the sensor sees to the size of the residuals, and its rates to their drift."""
        view, sensor, rows = self._view, reading.sensor, reading.present
        assert isinstance(sensor, Sensor)
        angles, far = np.array(sensor.angles)[rows], evidence.far[rows]
        typical = np.median(np.abs(evidence.residuals[-5:, rows]), axis=0)
        prior = view.model.prior
        from_start = np.abs(residuals(view.model, reading, prior.mean[:, None]))[:, 0]
        if (from_start < 1e-3 * typical)[far].all():
            # Back at the start: the old track, which wild readings may have led away, says nothing.
            self.mean = np.where(self._kept, self.mean, prior.mean)
            self.std = np.where(self._kept | (prior.std == 0), self.std, prior.std)
            typical = 0 * typical
        for _ in range(_WIDENINGS):
            points = self.mean[:, None] + self.std[:, None] * normals(len(self.std), _POINTS)
            gaps = residuals(view.model, reading, points)
            gaps = gaps[:, np.isfinite(gaps).all(axis=0)]
            if not gaps.size:
                break
            needed = np.abs(gaps.mean(axis=1)) / 2.5
            if not self.anew[self._seen].all():
                needed = np.maximum(needed, typical)
            needed = np.where(angles, np.minimum(needed, 0.7), needed)
            factor = float(np.max(far * needed / (gaps.std(axis=1) + 1e-300)))
            if factor < 1.2:
                break
            self._widen(self._seen, factor)
        drift, error, _ = evidence.trend()
        movers = (slopes @ view.rates) * (self._own & ~self._seen & ~self._kept)
        for row in rows:
            if reach := float(np.linalg.norm(movers[row] * self.std)):
                likely = min(math.hypot(drift[row], error[row]) / reach, _UNPROVEN)
                proven = (abs(drift[row]) - 2 * error[row]) / reach
                self._widen((movers[row] != 0) & ~view.model.angles, max(likely, proven))

    def climb(self, reading: Reading, enough: float) -> None:
        """For a `Likelihood`: move to the likeliest of points at many scales, if none is here."""
        model, size = self._view.model, len(self.std)
        pattern = (self.std * (self._own & ~self._kept))[:, None] * normals(size, _POINTS)
        if model.log_likelihood(reading, self.mean[:, None] + pattern).max() > enough:
            return
        offsets, best = np.hstack([pattern * scale for scale in _SCALES]), self.mean
        for _ in range(_WIDENINGS):
            levels = model.log_likelihood(reading, best[:, None] + offsets)
            levels[np.isnan(levels)] = -math.inf
            if (peak := levels.max()) > -math.inf:
                best = best + offsets[:, levels.argmax()]
            if peak > enough:
                break
        # States that make no difference there stay where they were.
        back = np.where(np.eye(size, dtype=bool), self.mean[:, None], best[:, None])
        moved = model.log_likelihood(reading, back) != model.log_likelihood(reading, best[:, None])
        self.mean, self.anew = np.where(moved, best, self.mean), self.anew & ~moved
