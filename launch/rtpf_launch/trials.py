"""The work of a study that a worker does: simulated runs through a rig's own estimators."""

import itertools
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from rtpf import Model, ModelError, Refused
from rtpf.arrays import Floats
from rtpf.bounds import Bounds
from rtpf_launch import assembly, finding
from rtpf_launch.rig import Rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.steps import Pace, complete
from rtpf_nodes.offline import Collector, Offline
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields
from rtpf_sims.campaign import Lost, Scorer, Track
from rtpf_sims.simulation import Message, Simulation

Seeds = tuple[int, int]  # of one run's truth and filter


@dataclass(unsafe_hash=True)
class Trials:
    """Runs of `duration` (s) on a rig. Workers are sent this, and build the model themselves.

    A `size` is a fixed number of particles, or None for the rig's own rule. With a `lag` or
    `ahead`, in steps, the errors are those of smoothing or of prediction.
    """

    rig: Rig = field(compare=False)
    duration: float
    deadline: float | None = None
    lag: int = 0
    ahead: int = 0
    _study: str = field(default_factory=secrets.token_hex)

    @property
    def model(self) -> Model:
        return _model(self)

    def check(self) -> None:
        """Build everything once, so that a mistake in the rig shows before workers start."""
        self._lost()
        self._filtering(0, None, Collector(assembly.build_results(self.model, None)))
        assembly.build_calibrating(self.rig, self.model)
        start, shift = self._simulation(0).messages(self.duration), self.lag + self.ahead
        if self.rig.simulator and self.rig.simulator.rates.keys().isdisjoint(self.model.sensors):
            raise self.rig.error("simulator.rates", "no sensor sends, so there is nothing to score")
        with self._blame():
            steps = len(list(itertools.islice(_instants(start), shift + 1)))
        if steps <= shift:
            raise UsageError(f"a run has {steps} steps, too few for a --lag or --ahead of {shift}")

    def tracks(self, sizes: Sequence[int | None], runs: Sequence[Seeds]) -> list[list[Track]]:
        """By run, then by size."""
        tracks = []
        for truth_seed, seed in runs:
            with self._blame():
                simulation = self._simulation(truth_seed)
                messages = list(simulation.messages(self.duration))
            tracks.append([self._track(simulation, messages, seed, n) for n in sizes])
        return tracks

    def bounds(self, runs: Sequence[Seeds]) -> Bounds:
        with self._blame("model"):
            return Bounds(
                self.model, [self._simulation(seed).trajectory(self.duration) for seed, _ in runs]
            )

    def least_deviations(self, runs: Sequence[Seeds]) -> Floats | None:
        """The filtering bound (steps, d), if the model has one."""
        if self.model.orientations:
            return None
        try:
            bound = self.bounds(runs).filtering
        except UsageError:
            return None
        return np.sqrt(np.abs(bound.diagonal(axis1=1, axis2=2)))

    def step_times(self, size: int, runs: Iterable[Seeds]) -> Iterator[float]:
        """Seconds from each reading to its message, with idle work done as the node does it."""
        for truth_seed, seed in runs:
            collector = Collector(assembly.build_results(self.model, None))
            filtering = self._filtering(seed, size, collector)
            filtering.warm_up()
            with self._blame("model"):
                for topic, fields in self._simulation(truth_seed).messages(self.duration):
                    if filtering.admits(topic, fields):
                        began = time.perf_counter()
                        complete(filtering.take(topic, fields, began, Pace(self.deadline)))
                        if topic.startswith("meas/"):
                            yield time.perf_counter() - began
                        filtering.prepare()

    def _track(
        self, simulation: Simulation, messages: Sequence[Message], seed: int, size: int | None
    ) -> Track:
        calibrating = assembly.build_calibrating(self.rig, self.model)
        results, scorer = assembly.build_results(self.model, None), Scorer(self.model, self._lost())
        collector = Collector(results, needed=calibrating.wants)
        filtering = self._filtering(seed, size, collector)
        pf, times = filtering.pf, list(_instants(messages))
        later = dict(zip(times, times[self.ahead :], strict=False)) if self.ahead else {}

        def lines() -> Iterator[tuple[int, str, Fields]]:
            for number, (topic, fields) in enumerate(messages, 1):
                yield number, topic, fields
                if topic == "truth":
                    scorer.truth(fields)
                    if self.lag:
                        scorer.instead(pf.smoothed())
                    elif fields["t"] in later:
                        scorer.instead(pf.forecast(later[fields["t"]]))
                elif topic.startswith("meas/") and results.latest:
                    scorer.estimate(results.latest)

        if self.deadline:
            pf.warm_up()
        with self._blame("model"):
            Offline(filtering, calibrating, collector).run(lines(), "a simulated log")
        for name in calibrating.sensors:
            fitted = calibrating.calibration(f"calibration/{name}")
            prior = self.model.priors.get(name)
            if prior and set(prior.names) == set(fitted.names):
                scorer.calibration(name, fitted, simulation.parameters[name]._asdict())
        return scorer.track()

    def _simulation(self, seed: int) -> Simulation:
        fresh = {"seed": seed, "start": {}, "parameters": {}}
        table = self.rig.simulator and self.rig.simulator.model_copy(update=fresh)
        rig = self.rig.model_copy(update={"simulator": table})
        return assembly.build_simulation(rig, self.model)

    def _filtering(self, seed: int, size: int | None, collector: Collector) -> Filtering:
        fixed: dict[str, object] = {"rule": {"fixed": size}, "n_max": size} if size else {}
        fixed |= {"window": 0.0, "delays": {}}  # a simulated reading is never late
        table = self.rig.filter.model_copy(update=fixed | ({"lag": self.lag} if self.lag else {}))
        rig = self.rig.model_copy(update={"seed": seed, "filter": table})
        return assembly.build_filtering(rig, self.model, self.deadline, collector, _Strict(rig))

    def _lost(self) -> Lost | None:
        table, names = self.rig.campaign.lost, self.model.estimated
        if table is None:
            return None
        for name in table.states:
            if name not in names:
                raise self.rig.error(
                    "campaign.lost.states", f"{name!r} is not one of {list(names)}"
                )
        return Lost(sorted({names.index(name) for name in table.states}), table.distance)

    @contextmanager
    def _blame(self, key: str = "simulator") -> Iterator[None]:
        try:
            yield
        except (ModelError, Refused) as error:
            raise self.rig.error(key, error) from None


def _instants(messages: Iterable[Message]) -> Iterator[float]:
    """The times that have readings."""
    times = (fields["t"] for topic, fields in messages if topic.startswith("meas/"))
    return (t for t, _ in itertools.groupby(times))


@lru_cache(maxsize=1)
def _model(trials: Trials) -> Model:
    # A cluster's workers outlive a study, and the model's file may be edited before the next.
    finding.run_file.cache_clear()
    return assembly.build_model(trials.rig)


class _Strict(Tally):
    """The model made these messages itself, so one that is refused shows a fault in the model."""

    def __init__(self, rig: Rig) -> None:
        super().__init__("filter")
        self._rig = rig

    def refuse(self, error: Refused | ModelError, place: str) -> None:
        raise self._rig.error("model", f"{error} (at {place})") from None
