"""A small equally weighted sample of the present, for everything that is not a full update."""

from __future__ import annotations

from rtpf.arrays import Floats
from rtpf.cloud import Cloud
from rtpf.glimpse import Glimpse
from rtpf.legs import Legs
from rtpf.sampler import Sampler

SIZE, _FEWEST = 1024, 64


class Predictor:
    """Keeps its last sample, so that a run of inputs costs one leg each."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self.glimpse = sampler, Glimpse(sampler)
        self._sample, self.expect = sampler.new_cloud(SIZE), sampler.expect
        self._copies = None if sampler.draws else sampler.new_cloud(_FEWEST)

    def points(self, origin: Cloud | None, legs: Legs) -> Floats:
        return self._sampler.points(self.sample(origin, legs))

    def forget(self) -> None:
        self._sample.n = 0

    def sample(self, origin: Cloud | None, legs: Legs) -> Cloud:
        """The particles at the end of `legs` from `origin`, valid until the next call."""
        if self._copies and origin and origin.n == 1:
            # A plain Kalman filter. Its particles would stay alike, so only one is moved; `points`
            # needs the copies to draw from.
            self._sampler.copy_into(self._copies, self._moved(origin, legs, 1), _FEWEST)
            return self._copies
        # No more than the last update drew, which is what its deadline could afford.
        return self._moved(origin, legs, min(max(origin.n, _FEWEST), SIZE) if origin else SIZE)

    def _moved(self, origin: Cloud | None, legs: Legs, size: int) -> Cloud:
        sample, done = self._sample, len(self._sample.legs)
        # Negative keys are the predictions' own, so asking for one changes no other result.
        key = -1 - (origin.serial if origin else 0)
        same_start = sample.n and sample.key == key and done <= len(legs)
        try:
            if same_start and (not done or sample.legs[-1] is legs[done - 1]):
                self._sampler.extend(sample, legs)
            else:
                sample.begin(key, origin, legs, (), key)
                self._sampler.draw_into(sample, size, resample=True)
        except BaseException:
            self.forget()
            raise
        return sample
