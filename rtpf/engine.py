"""The parts of a filter that its updates share: settings, buffers and the current belief."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from rtpf.belief import Belief
from rtpf.cloud import Cloud
from rtpf.functions import Step
from rtpf.gate import Gate, Gates
from rtpf.legs import Legs
from rtpf.marginal import MarginalMover
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.movers import Mover
from rtpf.oriented import fold
from rtpf.pacing import Pacer
from rtpf.parameters import Parameters
from rtpf.prediction import Predictor
from rtpf.proposals import Guide, proposal_for
from rtpf.regularisation import Regulariser, Wear
from rtpf.rules import Rule
from rtpf.sampler import Sampler
from rtpf.timeline import Timeline
from rtpf.watch import Watch

_MOST_LEGS = 32  # that each chunk replays; beyond this the cloud itself is moved on
_QUASI_STATES = 12  # the gain falls with each state, while sorting costs more


class Engine:
    def __init__(
        self,
        model: Model,
        rule: Rule,
        *,
        seed: int,
        proposal: str | Mapping[str, Guide],
        marginalise: Sequence[str],
        lag: int,
        n_min: int,
        n_delta: int | None,
        n_max: int,
        gate: Gates,
        regularise: bool,
        quasi: bool | None,
        fuse: bool,
        threads: int,
        clock: Callable[[], float],
        nearly: Sequence[str] = (),
        breadth: float = 1.0,
    ) -> None:
        if marginalise and rule.whole_states:
            raise ValueError("Entropy, Localisation and DensityQuality need every state sampled")
        if lag and set(marginalise) >= set(model.names):
            raise ValueError("only sampled states are smoothed, and all are marginalised")
        self.model, self.rule, self.clock = model, rule.bind(model, n_max), clock
        self.lag, self.n_delta, self.n_max = lag, n_delta, n_max
        self.first_goal = min(n_min if n_delta else max(n_min, rule.least), n_max)
        mover = MarginalMover(model, marginalise, nearly) if marginalise or nearly else Mover(model)
        if quasi is None:
            quasi = len(model.names) <= _QUASI_STATES and not isinstance(model.motion, Transition)
        self.sampler = Sampler(mover, proposal_for(mover, proposal), seed, fuse, quasi, threads)
        self.regulariser = Regulariser(self.sampler, n_max, breadth) if regularise else None
        self.predictor = Predictor(self.sampler)
        self.gate = Gate(model, self.predictor, gate)
        self.watch = Watch(model, self.gate)
        self.pacer = Pacer(clock)
        # The latest cloud, the one it came from, and the one being drawn.
        self.clouds = [self.sampler.new_cloud(n_max, lag > 0) for _ in range(3)]
        self.belief = Belief(
            Timeline.begin(model), None, (), Parameters.begin(model, fuse), {}, Wear(), 0
        )
        self.calibrations = self.belief.parameters.calibrations
        """The newest that have been handed in. The belief adopts them when it next moves."""
        self.names = model.names
        """The states that estimates show; any after them are sampled parameters."""
        self._renewed: tuple[Belief | None, tuple[Wear, Legs]] = None, (Wear(), ())
        self.ticket = 0
        """Rises when an update begins or ends, so that a stale one can tell."""

    def believe(self, belief: Belief) -> None:
        """Take a belief that no update has led to. Any update under way is then over."""
        self.belief = belief
        self.ticket += 1
        self.predictor.forget()

    @property
    def cloud_size(self) -> int:
        """How many particles stand for the belief when it is moved on without a reading."""
        return min(self.belief.cloud.n if self.belief.cloud else Rule.most, self.n_max)

    def free_cloud(self) -> Cloud:
        """One that the belief does not need. Any update under way is then over."""
        latest = self.belief.cloud
        former = latest and latest.origin
        for cloud in self.clouds:
            if cloud is not latest and cloud is not former:
                break
        self.ticket += 1
        return cloud

    def advance(self, steps: tuple[Step, ...]) -> tuple[Legs, Parameters, Wear]:
        """The belief's legs, parameters and wear after `steps` of motion."""
        if len(self.belief.legs) >= _MOST_LEGS:
            self.shorten_legs()
        belief = self.belief
        cloud, legs, parameters, wear = belief.cloud, belief.legs, belief.parameters, belief.wear
        if steps and cloud and not legs and self.regulariser:
            ready = self._renewed[0] is belief
            wear, legs = self._renewed[1] if ready else self.regulariser.renew(cloud, wear, steps)
        if parameters.calibrations is not self.calibrations and (steps or not cloud):
            parameters, shift = parameters.adopt(self.model, self.calibrations)
            legs += shift
        if parameters.sensitivity:
            parameters, steps = parameters.moved(steps)
        return legs + steps, parameters, wear

    def prepare(self) -> None:
        """Do what the next message would otherwise start with."""
        self.shorten_legs()
        belief = self.belief
        if cloud := belief.cloud:
            if self.regulariser and not belief.legs and Step in map(type, cloud.legs):
                self._renewed = belief, self.regulariser.renew(cloud, belief.wear, ())
            self.sampler.prepare(cloud)
            if self.lag:
                cloud.history(self.lag)

    def shorten_legs(self, most: int = _MOST_LEGS) -> None:
        """Move the whole cloud to the present, if so many legs have piled up."""
        old = self.belief
        if len(old.legs) < most:
            return
        cloud, serial = self.free_cloud(), old.serial + 1
        cloud.begin(serial, old.cloud, old.legs, (), serial)
        self.sampler.draw_into(cloud, self.cloud_size)
        fold(cloud, self.model.names, self.model.orientations)
        self.remember(cloud, old.timeline.t)
        self.belief = replace(old, cloud=cloud, legs=(), serial=serial)

    def remember(self, cloud: Cloud, t: float) -> None:
        """Give a new cloud what the smoother needs."""
        if self.lag:
            cloud.t, cloud.past = t, cloud.origin.history(self.lag) if cloud.origin else ()

    def present(self, cloud: Cloud | None, legs: Legs) -> Cloud:
        """The particles that stand for the end of `legs`."""
        return cloud if cloud and not legs else self.predictor.sample(cloud, legs)
