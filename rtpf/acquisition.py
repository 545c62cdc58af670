"""The start of a filter that knows neither where it is nor its parameters.

`sensitivity.py` follows one linearisation, which a ring or a scatter of modes does not have:
each mode would need other parameters, and a wrong choice is never undone. So until the cloud is
narrow enough to linearise, every particle has parameters of its own: in a Kalman filter where the
noise is Gaussian (Storvik 2002), and otherwise sampled (Liu and West 2001). Their moments then
become the calibration, and their regression on the state the sensitivity.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.layout import Layout
from rtpf.calibration.result import Calibration
from rtpf.cloud import Cloud, wrapped
from rtpf.distributions import normal
from rtpf.engine import Engine
from rtpf.errors import ModelError
from rtpf.innovation import Sampled
from rtpf.joint import joint_model, kalman_parameters
from rtpf.kernels import random
from rtpf.kernels.blocks import STREAMS
from rtpf.kernels.matrices import root, whitener
from rtpf.legs import Shift
from rtpf.linearise import linearise_sensor
from rtpf.model import Model
from rtpf.parameters import Parameters
from rtpf.rules import Rule, default_rule
from rtpf.sensors import BaseSensor, Reading, Sensor
from rtpf.vector.algebra import Matrix, dot, triangularise

_CURVED = 0.25  # of the noise's deviation: the error of linearising that can be ignored
_TURNED = 0.3  # rad; an angle that is less certain will bend the motion
_CALM = 10  # readings in a row with a narrow cloud, as their context, such as a beacon, varies
_FEIGNED = 2.0  # at 0, the intervals of a weakly observed bias held in 89% of runs, not 96%
_BREADTH = 4.0  # of the jitter, if parameters are sampled; at 2, such a bias held in 79% of runs
_POINTS = 512


class Progress(NamedTuple):
    """`serial` is of the last cloud looked at. `thin` is high if lately few particles counted."""

    over: bool = False
    serial: int = 0
    calm: int = 0
    thin: float = 0.0
    heard: Mapping[BaseSensor, Reading] = {}
    sampled: Sampled | None = None


class Acquisition:
    """An engine on the joint model, which stands in for `tracking` until it has settled."""

    def __init__(self, tracking: Engine, engine: Engine) -> None:
        self._tracking, self.engine, self.progress = tracking, engine, Progress()
        self._layout, self._priors = Layout(tracking.model), tracking.belief.parameters
        engine.names, engine.calibrations = tracking.names, tracking.calibrations
        engine.belief.parameters = self._priors._replace(sensitivity=None)

    @classmethod
    def if_needed(
        cls, tracking: Engine, build: Callable[..., Engine], rule: Rule, proposal: Any
    ) -> Acquisition | None:
        model = tracking.model
        if not tracking.belief.parameters.sensitivity:
            return None
        points = np.empty((len(model.names), _POINTS))
        model.prior.draw(points, 0, 0, 0, 0)
        if _narrow(model, points, model.prior.mean, model.prior.std, model.trial.readings):
            return None
        joint = joint_model(model)
        rule = default_rule(joint) if rule.whole_states else rule
        proposal = proposal if proposal in ("prior", "auxiliary") else "linearised"
        carried = kalman_parameters(model, joint)
        sampled = len(joint.names) - len(model.names) - len(carried)
        build = partial(build, nearly=carried, breadth=_BREADTH if sampled else 1.0)
        try:
            return cls(tracking, build(joint, rule, proposal=proposal))
        except ModelError:  # the model's noises are not fit for linearising
            return cls(tracking, build(joint, rule, proposal="prior"))

    def sampled(self) -> Sampled | None:
        """What the particles have shown of the parameters, until a calibrator has taken over."""
        self._look()
        own = all(map(_is_echo, self._tracking.calibrations.values()))
        return self.progress.sampled if own else None

    def settle(self) -> bool:
        """Hand over to the tracking engine, if the time has come."""
        self._look()
        held = self._tracking.calibrations
        told = held is not self._priors.calibrations and not all(map(_is_echo, held.values()))
        if told or self.progress.calm >= _CALM:
            self._hand_over()
            self.progress = self.progress._replace(over=True)
        elif held is not self.engine.calibrations:
            self.engine.calibrations = held
            versions = {name: each.version for name, each in held.items()}
            belief = self.engine.belief
            parameters = belief.parameters._replace(calibrations=held, versions=versions)
            self.engine.belief = replace(belief, parameters=parameters)
        return self.progress.over

    def _look(self) -> None:
        engine, before, cloud = self.engine, self.progress, self.engine.belief.cloud
        if before.over or not cloud or not cloud.readings or cloud.serial == before.serial:
            return
        summary, heard = cloud.summary(), {**before.heard, **{r.sensor: r for r in cloud.readings}}
        std = np.sqrt(summary.diagonal(-2))
        narrow = _narrow(engine.model, engine.predictor.points(cloud, ()), summary[0], std, heard)
        thin = max(0.9 * before.thin, len(std) / cloud.ess)
        count = before.sampled.readings + 1 if before.sampled else 1
        sampled = Sampled(count, *self._parameters(summary, thin))
        calm = before.calm + 1 if narrow else 0
        self.progress = Progress(False, cloud.serial, calm, thin, heard, sampled)

    def _parameters(self, summary: Floats, thin: float) -> tuple[Floats, Floats]:
        """Their mean and covariance, widened towards the prior's if the cloud is thin."""
        own, layout = len(self.engine.names), self._layout
        shares, axes = np.linalg.eigh(layout.white @ summary[2 + own :, own:] @ layout.white.T)
        shares = np.clip(shares, 0.0, 1 - 1e-9)
        # The readings' information, in that of the prior. Sampling alone feigns a little.
        gained = 1 / (shares * (1 + 4 * thin) + thin**2 + 1e-12) - 1
        widened = 1 / (1 + np.maximum(gained - _FEIGNED, 0.0))
        moved, axes = axes.T @ layout.white @ (summary[0, own:] - layout.mean), layout.root @ axes
        return layout.mean + axes @ (moved * (1 - widened) / (1 - shares)), axes * widened @ axes.T

    def _hand_over(self) -> None:
        engine, tracking, own = self.engine, self._tracking, len(self.engine.names)
        engine.shorten_legs(most=1)
        belief, parameters, cloud = engine.belief, self._priors, None
        if belief.cloud:
            cloud = tracking.free_cloud()
            parameters = self._condition(belief.cloud, cloud)
            if all(map(_is_echo, tracking.calibrations.values())):
                tracking.calibrations = parameters.calibrations
        # A leg that does nothing, so that a reading at this instant does not ask for ancestors.
        legs = (Shift(np.zeros(own)),) if cloud else ()
        wear = replace(belief.wear, noise=None)
        belief = replace(belief, cloud=cloud, legs=legs, parameters=parameters, wear=wear)
        tracking.sampler.seed = engine.sampler.seed
        tracking.believe(belief)

    def _condition(self, joint: Cloud, cloud: Cloud) -> Parameters:
        """Fill `cloud` with the particles as they would be with the parameters at their mean."""
        own, summary, n = len(self.engine.names), joint.summary(), joint.n
        cov, white = summary[2:], whitener(summary[2 + own :, own:].copy())
        slope = cov[:own, own:] @ white.T @ white
        mean, unknown = self._parameters(summary, self.progress.thin)
        states, lower = _with_parameters_drawn(joint, own, self.engine.sampler.seed)
        cloud.begin(joint.serial, None, (), joint.readings, joint.key)
        cloud.t, cloud.past, cloud.root = joint.t, joint.past, lower
        cloud.parents[:n] = joint.parents[:n]
        cloud.append(states[:own] - slope @ (states[own:] - mean[:, None]), joint.log_weights[:n])

        layout, sensitivity = self._layout, self._priors.sensitivity
        version = max(each.version for each in self.engine.calibrations.values())
        fitted = layout.calibrations(version, mean, root(unknown), sampled=True)
        calibrations = {**self._priors.calibrations, **fitted}
        assert sensitivity
        conditional = cloud.summary()
        sensitivity = sensitivity.recalibrated(calibrations)[0].begun(
            conditional[0], conditional[2:], layout.spread(slope.T).T
        )
        return Parameters.of(self._tracking.model, calibrations, sensitivity)


def _with_parameters_drawn(joint: Cloud, own: int, seed: int) -> tuple[Floats, Matrix]:
    """The particles, and the root of the model's own marginalised states given the draws."""
    states = joint.particles[:, : joint.n].copy()
    roots = dict(zip(joint.linear, joint.root, strict=True))
    order, count = sorted(roots, key=lambda row: row < own), sum(row >= own for row in roots)
    lower, uniforms = triangularise([roots[row] for row in order]), np.empty((count, joint.n))
    random.fill(uniforms, seed, joint.key, -2 * STREAMS, 0)
    normals = list(normal(uniforms))
    for row, spread in zip(order, lower, strict=True):
        states[row] += dot(spread, normals)
    return states, [row[count:] for row in lower[count:]]


def _is_echo(calibration: Calibration) -> bool:
    """Whether it tells nothing but the prior, or what the filter has sampled itself."""
    blank = not calibration.version or calibration.status == "prior"
    return blank or bool(calibration.details.get("sampled"))


def _narrow(
    model: Model, points: Floats, mean: Floats, std: Floats, readings: Mapping[Any, Reading]
) -> bool:
    """Whether the sensors are close to linear over `points`, at the steps of their `readings`."""
    if np.any(std[model.angles] > _TURNED):
        return False
    gaps = wrapped(points - mean[:, None], model.angles)
    for sensor, reading in readings.items():
        if isinstance(sensor, Sensor):
            with np.errstate(all="ignore"):
                centre, slopes = linearise_sensor(model, sensor, mean, std, reading.step)
                errors = model.expect(sensor, points, reading.step) - centre[:, None]
                errors = wrapped(errors - slopes @ gaps, sensor.angles)
                allowed = _CURVED * sensor.noise.std * reading.stretch
                if not np.all(np.mean(errors**2, axis=1) <= allowed**2):
                    return False
    return True
