"""Online calibration of a model's sensors and motion."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration import comparisons
from rtpf.calibration.ageing import Ageing
from rtpf.calibration.comparisons import Comparison
from rtpf.calibration.layout import Layout
from rtpf.calibration.observability import Observability
from rtpf.calibration.recursive import RecursiveMAP
from rtpf.calibration.result import Calibration, matrix
from rtpf.calibration.status import Status
from rtpf.calibration.surprise import Surprise
from rtpf.derivatives import differentiate
from rtpf.errors import Refused
from rtpf.fields import Fields, number
from rtpf.innovation import Innovation, Sampled
from rtpf.kernels import kalman
from rtpf.model import MOTION, Model

_PATIENCE = 20  # readings in a row that the prior would explain and the fit does not
_RESTART = 10.0  # s by which a sensor's stamp must fall to show that time has begun again


class Calibrator:
    """Fits every parameter that has a prior, by recursive MAP.

    They are fitted together, since one sensor's error can look like another's. Each method returns
    the new calibrations by sensor, or raises `Refused` if the reading was of no use. A reading
    beyond `gate` deviations of its prediction is left out. Readings are forgotten with the time
    constant `memory` (s), and `drift` says, by sensor and name, how far a parameter wanders in a
    root second. A silence counts for at most a quarter of `memory`.
    """

    def __init__(
        self,
        model: Model,
        *,
        gate: float = 5.0,
        memory: float | None = None,
        drift: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        self.model, self._layout, self._gate, self._memory = model, Layout(model), gate, memory
        self._status = Status(self._layout)
        self._drift = self._layout.vector(drift or {}, "drift")
        self.version, self._t, self._ageing = 0, -math.inf, Ageing(memory)
        self._sampled: int | None = 0  # the filter's readings so far; None once it fits its own
        kalman.load()
        self._start_afresh()
        self.calibrations = self._results()

    def _start_afresh(self) -> None:
        self._fit, self._observability = self._new_fit(), Observability(len(self._drift))
        self._surprises: dict[str, Surprise] = {}
        self._times: dict[str, float] = {}

    def _new_fit(self) -> RecursiveMAP:
        layout = self._layout
        cov = layout.root @ layout.root.T
        return RecursiveMAP(layout.mean, cov, memory=self._memory, drift=self._drift)

    def reset(self, sensors: Collection[str] | None = None) -> dict[str, Calibration]:
        """Go back to the prior, for these sensors or all, under a new version."""
        layout, mean, cov = self._layout, self._fit.mean.copy(), self._fit.cov.copy()
        if sensors is None:
            self._start_afresh()
            self._sampled = 0
        else:
            rows = [row for name in sensors for row in layout.rows[name]]
            mean[rows], cov[rows], cov[:, rows] = layout.mean[rows], 0.0, 0.0
            cov[np.ix_(rows, rows)] = layout.root[rows] @ layout.root[rows].T
            self._lead_to(mean, cov)
            self._observability = Observability(len(mean))
            self._surprises = {k: each for k, each in self._surprises.items() if k not in sensors}
        return self._publish(self.version)

    def against_reference(
        self,
        name: str,
        fields: Fields,
        state: Fields,
        *,
        t: float,
        inputs: Mapping[str, float] | None = None,
    ) -> dict[str, Calibration]:
        """Take a reading with the true state at its time. States it does not need may be absent."""
        t, inputs = number(t, "t"), inputs or {}
        made = comparisons.of_reading(self._layout, name, fields, state, t, inputs, self._gate)
        return self._compare(name, made, t)

    def restart_time(self) -> None:
        """The next reading may have any stamp, and no time passes until then."""
        self._t, self._times = -math.inf, {}

    def against_motion(
        self,
        before: Fields,
        after: Fields,
        *,
        t: float,
        dt: float,
        inputs: Mapping[str, float] | None = None,
    ) -> dict[str, Calibration]:
        """Take two true states, `dt` apart with the second at `t`, for the motion's parameters."""
        t, states, mean = number(t, "t"), (before, after), self._fit.mean
        made = comparisons.of_move(self._layout, states, t, dt, inputs or {}, self._gate, mean)
        return self._compare(MOTION, made, t)

    def _compare(self, name: str, comparison: Comparison, t: float) -> dict[str, Calibration]:
        observed, expect, cov, reach = comparison
        root = self._fit.root
        gap, slopes = comparison.linearised(self._fit.mean, self._gate * root)
        scale = 0.1 * np.sqrt(root.dot(root.T).diagonal())
        self._admit(name, t, gap, slopes, cov, np.where(gap > 0, reach[1], reach[0]))
        self._fit.update_nonlinear(
            observed,
            lambda at: expect(at[:, None]),
            cov,
            lambda at: differentiate(expect, at, scale, ())[1],
        )
        return self._publish(self.version)

    def against_filter(self, innovation: Innovation) -> dict[str, Calibration]:
        """Take any sensor's innovation, from `ParticleFilter.innovation`."""
        if not innovation.fused:
            raise Refused("gated", "the filter did not fuse the reading")
        news = innovation.sampled is not None and self._adopt(innovation.sampled)
        if innovation.sensitivity is not None:
            free, cov = self._layout.free, innovation.cov
            slopes = innovation.sensitivity.take(free, axis=1)
            observed = innovation.residual + slopes.dot(innovation.parameters[free])
            # Heavy-tailed noise passes the filter's gate, yet must not drag a Gaussian fit along.
            gap = observed - slopes.dot(self._fit.mean)
            reach = self._gate * np.sqrt(np.abs(cov.diagonal()))
            self._admit(innovation.sensor, innovation.t, gap, slopes, cov, reach)
            self._fit.update(observed, slopes, cov)
            if self._surprises[innovation.sensor].excess > 1 and self._beyond_the_prior():
                self._start_afresh()  # such values explain a lost filter, not a sensor
        elif not news:
            raise Refused("held", "the filter's cloud has not narrowed to one mode")
        return self._publish(max(self.version, innovation.version))

    def _beyond_the_prior(self) -> bool:
        layout = self._layout
        return bool(np.any(np.abs(self._fit.mean - layout.mean) > self._gate * layout.std))

    def _adopt(self, sampled: Sampled) -> bool:
        """Follow the filter's particles, as one reading that leads from the prior to them."""
        if self._sampled is None or sampled.readings <= self._sampled:
            return False
        self._sampled = sampled.readings
        self._lead_to(sampled.mean, sampled.cov)
        return True

    def _lead_to(self, mean: Floats, cov: Floats) -> None:
        layout, self._fit = self._layout, self._new_fit()
        shares, axes = np.linalg.eigh(layout.white @ cov @ layout.white.T)
        for share, row in zip(shares, axes.T @ layout.white, strict=True):
            if 0 < share < 1 - 1e-6:
                observed = row @ (layout.mean + (mean - layout.mean) / (1 - share))
                self._fit.update(observed, row, share / (1 - share))

    def _admit(
        self, name: str, t: float, gap: Floats, slopes: Floats, cov: Floats, reach: Floats
    ) -> None:
        """Bring the fit to time `t` and note how a reading compares with it, or refuse that."""
        if t < self._times.get(name, t) - _RESTART:
            self.restart_time()
        if t > self._t > -math.inf:
            self._fit.elapse(self._ageing.counted(t - self._t))
        self._t, layout = max(self._t, t), self._layout
        surprise = self._surprises.get(name) or self._surprises.setdefault(name, Surprise())
        slopes, cov = np.ascontiguousarray(slopes), np.ascontiguousarray(cov)
        roots = self._fit.root, layout.root
        proper, scores, unknown, information = kalman.scored(gap, slopes, cov, *roots)
        if not proper:
            raise Refused("out_of_range", "'cov' is not a covariance matrix")
        before = self._times.get(name, t)
        since, self._times[name] = max(t - before, 0.0), max(t, before)
        kept = math.exp(-since / self._memory) if self._memory else 1.0

        variance, gate = surprise.variance, self._gate

        def beyond(gap: Floats, unknown: Floats, times: float) -> bool:
            channels = zip(gap.tolist(), reach.tolist(), unknown.tolist(), strict=True)
            return any(x * x > variance * r * r + gate * gate * times * u for x, r, u in channels)

        if not beyond(gap, unknown, variance):
            surprise.add(scores.tolist(), kept)
            surprise.refused, self._sampled = 0, None
            return self._observability.add(information)
        at_first = np.sum((slopes @ layout.root) ** 2, axis=1)
        if not beyond(gap + slopes @ (self._fit.mean - layout.mean), at_first, 1.0):
            surprise.refused += 1
        if surprise.refused >= _PATIENCE:  # the sensor has changed, or the fit went astray
            self._start_afresh()
        raise Refused("gated", f"the reading is {np.abs(gap).max():.3g} from its prediction")

    def _publish(self, after: int) -> dict[str, Calibration]:
        self.version = after + 1
        self.calibrations = self._results()
        return self.calibrations

    def _results(self) -> dict[str, Calibration]:
        layout = self._layout
        root = layout.white.dot(self._fit.root)
        unobserved = self._observability.unobserved(root)
        excess = max((each.excess for each in self._surprises.values()), default=1.0)
        if excess > 1:  # the readings' share of the error grows by so much; the prior's does not
            axes, widths, _ = np.linalg.svd(root)
            root = axes * widths * np.sqrt(excess - (excess - 1) * np.minimum(widths, 1.0) ** 2)
        root = layout.root.dot(root)
        results = layout.calibrations(self.version, self._fit.mean, root, bool(self._sampled))
        self._status.mark(results, root, unobserved)
        for name, result in results.items():
            if name in self._surprises:
                result.details["noise_ratio"] = self._surprises[name].variance ** 0.5
        return results

    def state(self) -> dict[str, Any]:
        """Plain data for `restore`."""
        return {
            "version": self.version,
            "fit": self._fit.state(),
            "readings": self._observability.count,
            "recent": self._observability.recent.tolist(),
            "surprises": {name: asdict(each) for name, each in self._surprises.items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state`. Raises ValueError, and changes nothing, if it does not fit."""
        fit, observability = self._new_fit(), Observability(len(self._drift))
        try:
            fit.restore(state["fit"])
            version, observability.count = int(state["version"]), int(state["readings"])
            observability.recent = matrix(state["recent"], "recent", *observability.recent.shape)
            surprises = {name: Surprise(**each) for name, each in state["surprises"].items()}
        except (AttributeError, KeyError, TypeError, Refused) as error:
            raise ValueError(f"the saved calibrator is damaged: {error}") from None
        self._fit, self._observability, self._surprises = fit, observability, surprises
        self.version, self._sampled = version, None if version else 0
        self.restart_time()
        self.calibrations = self._results()
