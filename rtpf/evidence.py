"""What a sensor's last few residuals say: a jump, a bias, a lost track or just more noise."""

from __future__ import annotations

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.belief import Numbers

WINDOW = 20
RUN = 5  # readings that must agree on a jump
_HALF = WINDOW // 2
_MOST_WILD = 14  # of the window; noise three times the declared does that once in 2,000 windows
_FAR = 3.0  # deviations


class Evidence:
    """Rows are readings, oldest first, and columns channels. One that is missing counts as 0."""

    def __init__(self, recent: tuple[Numbers, ...], channels: int) -> None:
        table = np.array(recent)
        self.times, self.residuals = table[:, 0], table[:, 1 : 1 + channels]
        self.deviations = table[:, 1 + channels : 1 + 2 * channels]
        self.scores = self.residuals / self.deviations
        self._sizes = np.abs(self.scores)

    @property
    def far(self) -> Flags:
        """The channels that have lately been off, or else the worst."""
        sizes = self._sizes[-RUN:].mean(axis=0)
        return np.asarray(sizes >= min(_FAR, sizes.max()))

    def beyond(self, deviations: float = _FAR, count: int = 1) -> bool:
        """Whether each of the last `count` readings was so far out."""
        last = self._sizes[-count:]
        return len(last) == count and bool(last.max(axis=1).min() > deviations)

    def trend(self, count: int = RUN) -> tuple[Floats, Floats, Floats]:
        """By channel, the last readings' slope in time and its error; then each one's misfit."""
        times, residuals = self.times[-count:], self.residuals[-count:]
        times = times - times.mean()
        span = float(times @ times) or np.inf
        slope = times @ residuals / span
        misfit = residuals - residuals.mean(axis=0) - times[:, None] * slope
        return slope, self.deviations[-1] / np.sqrt(span), misfit

    def jumped(self, deviations: float, count: int = RUN) -> bool:
        """Whether the last readings were far out and on one line, as spikes are not."""
        if not self.beyond(deviations, count):
            return False
        residuals, misfit = self.residuals[-count:], self.trend(count)[2]
        allowed = 3.5 * self.deviations[-count:] + 0.02 * np.abs(residuals).min(axis=0)
        sided = np.abs(np.sign(residuals).sum(axis=0)) == count
        return bool((sided & self.far).any() and (np.abs(misfit) <= allowed).all())

    def steady(self, seconds: float) -> Flags:
        """The channels whose residuals have kept one value, within noise, for so long."""
        last = self.residuals[self.times >= self.times[-1] - seconds]
        return np.asarray((last.std(axis=0) < 2 * self.deviations[-1]) & (len(last) > 1))

    def astray(self, tolerance: float) -> bool:
        """Whether the window is mostly far out, or steadily to one side.

        Residuals that look like white noise must be `tolerance` times as far out.
        """
        scores = self.scores
        if len(scores) < _HALF:
            return False
        steps = np.diff(scores, axis=0)
        white = np.mean(steps * steps) > np.mean(scores * scores)
        if (self._sizes > _FAR * (tolerance if white else 1.0)).sum(axis=0).max() >= _MOST_WILD:
            return True
        for count, least in ((_HALF, 2.5), (WINDOW, 1.8)):
            if len(last := scores[-count:]) == count and self._sizes[-count:].max() < 10:
                bias = np.abs(last.mean(axis=0))
                if ((bias > least) & (bias > 2 * last.std(axis=0))).any():
                    return True
        return False

    def power(self) -> float:
        """The worst channel's mean square, spikes aside: 1 if all is as declared, 0 if unknown."""
        tame = self.scores[self._sizes.max(axis=1) < 2 * _FAR]
        return float(np.mean(tame * tame, axis=0).max()) if len(tame) >= _HALF else 0.0

    def noisy(self) -> bool:
        """Whether the noise is more than declared. Spikes leave fewer rows to judge by."""
        spikes = np.count_nonzero(self._sizes.max(axis=1) >= 2 * _FAR)
        return self.power() > (1.8 if spikes <= 2 else 4.0)

    def agrees(self, channel: int) -> bool:
        """Whether a channel that was off is back. After a slight offset that takes a run."""
        sizes = self._sizes[:, channel]
        back = abs(self.scores[-RUN:, channel].mean()) < 1.5 and sizes[-RUN:].max() < 2 * _FAR
        return bool(0 < sizes[-1] < _FAR and (back or np.median(sizes) > 2 * _FAR))
