"""The anytime particle filter."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rtpf import restart
from rtpf.acquisition import Acquisition, Progress
from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.cloud import Particles
from rtpf.engine import Engine
from rtpf.errors import ModelError, Refused
from rtpf.estimate import Estimate
from rtpf.fields import LARGEST, Fields, number
from rtpf.gate import USUAL, Gates
from rtpf.innovation import Innovation
from rtpf.mending import mend
from rtpf.model import Model
from rtpf.outlook import forecast, smoothed
from rtpf.proposals import Guide
from rtpf.rules import Fixed, Rule, default_rule
from rtpf.snapshot import Snapshot, set_aside
from rtpf.update import Update
from rtpf.warmup import warm_up

_MOST_PARTICLES = 100_000_000
_MOST_LAG = 1000
_MOST_THREADS = 256


class ParticleFilter:
    """Estimates a model's state from readings, sampling until a rule or a deadline stops it.

    A step draws `n_min` particles, then chunks of `n_delta` (by default, as many as the rule
    still seems to need), up to `n_max`. `gate` is in deviations, for all sensors or by sensor;
    None fuses every reading that is possible.
    `regularise` keeps particles distinct where the motion has too little noise.
    `proposal` is "prior", "auxiliary", "linearised", "optimal", "adapted", or functions of your
    own by sensor. `marginalise` names states that enter linearly, for Kalman filters to carry.
    `lag` is the number of updates by which `smoothed` looks back.
    `quasi` asks for quasi-random or plain random draws; by default the model's size decides.
    Unless `fuse`, the model's functions run in NumPy. `threads` share large chunks.

    Deadlines are in seconds of `clock`. A message that is not fit raises `Refused` and
    a fault in the model's functions `ModelError`; either costs just that message.
    """

    def __init__(
        self,
        model: Model,
        rule: Rule | None = None,
        *,
        seed: int | None = None,
        proposal: str | Mapping[str, Guide] = "prior",
        marginalise: Sequence[str] = (),
        lag: int = 0,
        n_min: int = 64,
        n_delta: int | None = None,
        n_max: int | None = None,
        gate: Gates = USUAL,
        regularise: bool = True,
        quasi: bool | None = None,
        fuse: bool = True,
        threads: int = 1,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        if rule is None:
            rule = default_rule(model)
        elif not isinstance(rule, Rule):
            raise TypeError(f"rule must be a Rule, such as Fixed(1000), not {rule!r}")
        if lag not in range(_MOST_LAG + 1):
            raise ValueError(f"lag must be a whole number from 0 to {_MOST_LAG}, not {lag}")
        if threads not in range(1, _MOST_THREADS + 1):
            raise ValueError(f"threads must be from 1 to {_MOST_THREADS}, not {threads}")
        lag, threads = int(lag), int(threads)
        marginalise = [marginalise] if isinstance(marginalise, str) else marginalise
        parts = {each.name: each.parts for each in model.orientations}
        marginalise = [part for name in marginalise for part in parts.get(name, [name])]
        n_max = _size("n_max", rule.most if n_max is None else n_max)
        self.model, self._layout = model, (frozenset(marginalise), lag)
        build = partial(
            Engine,
            seed=secrets.randbits(63) if seed is None else int(seed) % 2**63,
            marginalise=marginalise,
            lag=lag,
            n_min=_size("n_min", n_min),
            n_delta=None if n_delta is None else _size("n_delta", n_delta),
            n_max=min(n_max, rule.most) if isinstance(rule, Fixed) else n_max,
            gate=gate,
            regularise=regularise,
            quasi=quasi,
            fuse=fuse,
            threads=threads,
            clock=clock,
        )
        self._engine = self._tracking = build(model, rule, proposal=proposal)
        self._acquisition = Acquisition.if_needed(self._tracking, build, rule, proposal)
        if self._acquisition:
            self._engine = self._acquisition.engine
        self._last: Update | None = None

    def _settled(self) -> Engine:
        """The engine for the next message."""
        if self._engine is not self._tracking and self._acquisition and self._acquisition.settle():
            self._engine = self._tracking
        return self._engine

    def update(
        self,
        sensor: str,
        fields: Fields | None = None,
        /,
        *,
        t: float,
        deadline: float | None = None,
        **values: Any,
    ) -> Estimate:
        """Fuse a reading, given as keywords or as a dict in which unknown fields are ignored."""
        return self._begin(sensor, fields, values, t, deadline, self._engine.clock()).complete()

    def begin(
        self,
        sensor: str,
        fields: Fields | None = None,
        /,
        *,
        t: float,
        deadline: float | None = None,
        arrived: float | None = None,
        **values: Any,
    ) -> Update:
        """Like `update`, but the caller draws the chunks. The deadline runs from `arrived`."""
        arrived = self._engine.clock() if arrived is None else arrived
        return self._begin(sensor, fields, values, t, deadline, arrived)

    def _begin(
        self,
        name: str,
        fields: Fields | None,
        values: Fields,
        t: float,
        deadline: float | None,
        arrived: float,
    ) -> Update:
        if deadline is not None and not 0 <= deadline < LARGEST:
            raise ValueError(f"deadline must be a number of seconds, not {deadline}")
        engine = self._settled() if self._acquisition else self._engine
        sensor = engine.model.sensors.get(name) or engine.model.sensor(name)
        if values or fields is None:
            fields = _merged(fields, values, sensor.fields)
        timeline, steps = engine.belief.timeline.reach(self.model, number(t, "t"))
        self._last = update = Update(engine, timeline, steps, arrived)
        update.read(name, sensor, fields, deadline)
        return update

    def input(
        self, name: str, fields: Fields | None = None, /, *, t: float, **values: Any
    ) -> Estimate:
        """Take an input's values, and return the prediction for its time."""
        engine, source = self._settled(), self.model.input(name)
        arrived, fields = engine.clock(), _merged(fields, values, source.channels)
        timeline, steps = engine.belief.timeline.apply(self.model, source, number(t, "t"), fields)
        update = Update(engine, timeline, steps, arrived)
        update.allow_for_dropouts(name, fields)
        return update.finish()

    def predict(self, t: float) -> Estimate:
        """Move on to time `t` without a reading."""
        engine = self._settled()
        timeline, steps = engine.belief.timeline.reach(self.model, number(t, "t"))
        update = Update(engine, timeline, steps, engine.clock())
        update.allow_for_dropouts()
        return update.finish()

    def forecast(self, t: float, step: float | None = None) -> Estimate:
        """The prediction for time `t`, with the inputs held. The filter stays where it is.

        The motion runs in steps of at most `step` (s); by default, the last gap between messages.
        """
        return forecast(self._engine, number(t, "t"), step)

    def smoothed(self) -> Estimate | None:
        """The state `lag` updates ago, given every reading since; None until there are so many.

        It leaves out marginalised states.
        """
        if not self._engine.lag:
            raise ValueError("smoothing needs a filter with a lag")
        return smoothed(self._engine)

    def calibrate(self, sensor: str, calibration: Calibration) -> bool:
        """Use new values for a sensor's parameters, or those of the "motion", from the next
        step that moves time on.

        Returns False, and changes nothing, unless its version is newer than the one held.
        """
        engine = self._tracking
        held = engine.calibrations
        if sensor not in held:
            self.model.sensor(sensor)
            raise Refused("unknown_parameter", f"the sensor {sensor!r} has no parameters")
        if not calibration.supersedes(held[sensor]):
            return False
        if calibration.cov.any() and not engine.belief.parameters.sensitivity:
            raise Refused(
                "unknown_parameter",
                f"give the parameters of {sensor!r} priors, if they are to be uncertain",
            )
        engine.calibrations = {**held, sensor: held[sensor].updated(calibration)}
        return True

    def reset(
        self,
        state: Mapping[str, float] | None = None,
        std: Mapping[str, float] | None = None,
        *,
        time: bool = False,
    ) -> None:
        """Start again: the next message finds the named states at Gaussians, others at the prior.

        A mean or deviation that is left out is the prior's. With `time`, the next message may
        have any stamp, and held inputs are forgotten. Calibrations are kept.
        """
        engine = self._settled()
        engine.believe(restart.reset(engine, state, std, time))
        if self._acquisition and engine is not self._tracking:
            self._acquisition.progress = Progress()

    def suspect(self) -> None:
        """Allow for motion that has gone unseen, as when inputs were lost."""
        engine = self._settled()
        engine.believe(restart.suspect(engine))

    def dismiss(self, sensor: str) -> None:
        """Forget a sensor that has been switched off, so that its past weighs on no `health`."""
        self.model.sensor(sensor)
        engine = self._settled()
        engine.believe(restart.dismiss(engine.belief, sensor))

    def prepare(self) -> None:
        """Do now what the next message would otherwise start with. Call it in idle time."""
        engine = self._settled()
        try:
            engine.prepare()
        except ModelError as error:
            mend(engine, (), error)
            raise

    def warm_up(self) -> None:
        """Load or compile the kernels and map the buffers, so that no deadline pays for it."""
        before = self.snapshot()
        for engine in {self._engine, self._tracking}:
            warm_up(engine)
        self.restore(before)

    @property
    def unfused(self) -> list[str]:
        """Why parts of the steps so far have run in NumPy rather than in a kernel."""
        engines = {self._engine, self._tracking}
        return sorted({cause for each in engines for cause in each.sampler.composer.unfused})

    @property
    def cloud(self) -> Particles:
        """A copy of the particles behind the latest estimate."""
        belief = self._engine.belief
        cloud = self._engine.present(belief.cloud, belief.legs)
        states = cloud.particles[: len(self.model.names), : cloud.n].copy()
        return Particles(dict(zip(self.model.names, states, strict=True)), cloud.weights())

    def sample(self, most: int) -> dict[str, Floats]:
        """Up to `most` equally weighted draws of the latest estimate, by state; at most 1,024.

        Unlike `cloud`, it takes little time however many particles there are.
        """
        belief, names = self._engine.belief, self.model.names
        points = self._engine.predictor.points(belief.cloud, belief.legs)
        thinned = points[: len(names), :: math.ceil(points.shape[1] / most)]
        return dict(zip(names, thinned.copy(), strict=True))

    def innovation(self) -> Innovation | None:
        """How the latest message's reading compared with the prediction from before it.

        None if it had no reading, or its sensor is a `Likelihood`.
        """
        innovation = self._last.innovation() if self._last else None
        if innovation and self._acquisition and self._last and not self._last.lost:
            sampled = self._acquisition.sampled()
            return replace(innovation, sampled=sampled) if sampled else innovation
        return innovation

    def snapshot(self) -> Snapshot:
        """Everything needed to go on from here. It costs a copy of a cloud that has none yet."""
        engine, belief = self._engine, set_aside(self._engine.belief)
        seed, calibrations = engine.sampler.seed, self._tracking.calibrations
        progress = self._acquisition.progress if self._acquisition else None
        joint = self._acquisition.engine.model if self._acquisition else self.model
        return Snapshot(self.model, joint, self._layout, seed, belief, calibrations, progress)

    def state(self, snapshot: Snapshot | None = None) -> dict[str, Any]:
        """A snapshot, by default of now, as dicts, lists, numbers, text, None and bytes."""
        from rtpf.snapshot_forms import state_of

        return state_of(snapshot or self.snapshot())

    def load(self, state: Any) -> Snapshot:
        """The snapshot that `state` gave. `ValueError` if it is damaged or of another model."""
        from rtpf.snapshot_loading import loaded

        acquiring = self._acquisition.engine if self._acquisition else None
        return loaded(state, self._layout, self._tracking, acquiring)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. The same messages then give the same estimates."""
        engine, cloud = self._tracking, snapshot.belief.cloud
        if snapshot.model is not self.model or snapshot.layout != self._layout:
            raise ValueError("the snapshot is of a filter with another model, marginalise or lag")
        if cloud and cloud.n > engine.n_max:
            raise ValueError(f"the snapshot has {cloud.n} particles, above n_max = {engine.n_max}")
        engine.calibrations, self._last = snapshot.calibrations, None
        if self._acquisition:
            self._acquisition.progress = snapshot.progress or Progress(over=True)
            if not self._acquisition.progress.over:
                engine = self._acquisition.engine
                engine.calibrations = snapshot.belief.parameters.calibrations
        self._engine, engine.sampler.seed = engine, snapshot.seed
        engine.believe(snapshot.belief)


def _size(name: str, value: float) -> int:
    if not (1 <= value <= _MOST_PARTICLES and value == int(value)):
        raise ValueError(f"{name} must be a whole number from 1 to {_MOST_PARTICLES}, not {value}")
    return int(value)


def _merged(fields: Fields | None, keywords: Fields, known: tuple[str, ...]) -> Fields:
    for name in keywords:
        if name not in known:
            raise Refused("unknown_field", f"there is no field {name!r} among {list(known)}")
    return {**fields, **keywords} if fields else keywords
