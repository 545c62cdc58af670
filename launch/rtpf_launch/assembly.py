"""Building what a rig file describes."""

import inspect
import re
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from rtpf import Model, ParticleFilter, rules
from rtpf.instruments import Function
from rtpf_launch import finding
from rtpf_launch.rig import Rig
from rtpf_launch.rig_tables import SensorTable
from rtpf_launch.saved import with_saved
from rtpf_launch.scenery import scene_of
from rtpf_nodes.calibrator.calibrating import Calibrating
from rtpf_nodes.calibrator.fleet import Calibrators
from rtpf_nodes.calibrator.job import Plan, Timing
from rtpf_nodes.calibrator.state_file import StateFile
from rtpf_nodes.filter.answers import Outlet
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.position import Position
from rtpf_nodes.filter.settings import Settings
from rtpf_nodes.results import Results
from rtpf_nodes.tally import Tally
from rtpf_sims.simulation import Simulation

_MODELS = {
    "growth": "rtpf.models.growth:model",
    "radar": "rtpf.models.radar:model",
    "beacons": "rtpf.models.beacons:model",
    "attitude": "rtpf.models.attitude:model",
    "mavlink": "rtpf.models.monitor:model",
    "terrain": "rtpf_launch.terrain:model",
    "airdata": "rtpf.models.airdata:model",
}


def build_model(rig: Rig) -> Model:
    if rig.model is None:
        raise rig.error("model", "it is missing, and only the calibrator works without one")
    if ":" not in rig.model and rig.model not in _MODELS:
        raise rig.error("model", f"{rig.model!r} must be 'file.py:name' or one of {list(_MODELS)}")
    model = _find(rig, "model", _MODELS.get(rig.model, rig.model))
    if callable(model):
        with _blame(rig, f"model: {rig.model}"):
            # The terrain alone reads files, which lie beside the rig.
            build = partial(model, rig) if rig.model == "terrain" else model
            model = build(**rig.options)
    elif rig.options:
        raise rig.error("options", f"{rig.model} is not a function, and takes none")
    if not isinstance(model, Model):
        raise rig.error("model", f"{rig.model} is a {type(model).__name__}, not a Model")
    for name, file in rig.calibration.items():
        with _blame(rig, f"calibration.{name}"):
            model = with_saved(model, name, rig.path.parent / file)
    threadpool_limits(1)  # the matrices are small, and a second thread would only spin
    return model


def model_if_any(rig: Rig) -> Model | None:
    if rig.model is None and not rig.calibration:
        threadpool_limits(1)
        return None
    return build_model(rig)


def build_filter(
    rig: Rig, model: Model, clock: Callable[[], float] = time.perf_counter
) -> ParticleFilter:
    table = rig.filter
    rule = _all_of(rig, "filter.rule", table.rule, rules.AllOf) if table.rule else None
    proposal: Any = table.proposal
    if isinstance(proposal, dict):
        proposal = {name: _find(rig, f"filter.proposal.{name}", f) for name, f in proposal.items()}
    with _blame(rig, "filter"):
        return ParticleFilter(
            model,
            rule,
            seed=rig.seed,
            proposal=proposal,
            marginalise=model.names if table.marginalise == "all" else table.marginalise,
            lag=table.lag,
            n_min=table.n_min,
            n_delta=table.n_delta,
            n_max=table.n_max,
            gate=table.gate,
            regularise=table.regularise,
            quasi=table.quasi,
            fuse=table.fuse,
            threads=table.threads,
            clock=clock,
        )


def build_filtering(
    rig: Rig, model: Model, deadline: float | None, outlet: Outlet, tally: Tally | None = None
) -> Filtering:
    table, fleet, sensors = rig.filter, rig.fleet, rig.calibrator.sensors
    if (
        strangers := table.delays.keys()
        - model.sensors.keys()
        - model.inputs.keys()
        - sensors.keys()
    ):
        known = [*model.sensors, *model.inputs]
        raise rig.error("filter.delays", f"{min(strangers)!r} is not one of {known}")
    ready_made = {name for name, each in sensors.items() if each.kind}
    passing = {f"meas/{name}" for name in ready_made} | {str(s.reference) for s in sensors.values()}
    passing -= {f"meas/{name}" for name in model.sensors} | {f"input/{n}" for n in model.inputs}
    with _blame(rig, "filter.position"):
        position = Position(table.position.model_dump(), model) if table.position else None
    settings = Settings(
        deadline=deadline,
        window=table.window,
        delays=table.delays,
        lag=table.lag,
        horizon=table.horizon,
        vehicles=fleet.vehicles,
        most=fleet.most,
        expire=fleet.expire,
        passing=passing,
        ready_made=ready_made,
        position=position,
        origin=rig.origin_for(model),
        map_origin=getattr(model, "origin", None),
        sporadic={name for name, each in model.inputs.items() if each.sporadic},
        landmarks=rig.view.landmarks or (),
        scene=scene_of(rig, model, deadline, position),
    )
    return Filtering(partial(build_filter, rig, model), settings, outlet, tally or Tally("filter"))


def build_calibrating(rig: Rig, model: Model | None) -> Calibrators:
    table = rig.calibrator
    plans = {name: _plan(rig, name, each) for name, each in table.sensors.items()}
    timing = Timing(table.memory, table.drift, rig.filter.window, rig.filter.delays)
    build = partial(Calibrating, model, plans, Tally("calibrator"), timing)
    with _blame(rig, "calibrator.sensors"):
        return Calibrators(build, rig.fleet.most, rig.fleet.expire, rig.fleet.vehicles)


def fleet_of(rig: Rig) -> list[str] | None:
    """Patterns for the vehicles: none if they may have any name, and None without a fleet."""
    split = [pattern for patterns in rig.fleet.split.values() for pattern in patterns]
    named = rig.fleet.model_fields_set or getattr(rig.simulator, "vehicles", None)
    return rig.fleet.vehicles or split if named else None


def _plan(rig: Rig, name: str, table: SensorTable) -> Plan:
    key, reference = f"calibrator.sensors.{name}", table.reference
    if reference is None and table.kind is None:
        raise rig.error(key, "needs a `reference` or a `kind`")
    if reference is not None and not re.fullmatch(r"truth|filter|(meas|input)/.+", reference):
        forms = "'truth', 'filter', a topic such as 'meas/gnss', or a table with a `kind`"
        raise rig.error(key, f"the reference should be {forms}, not {reference!r}")
    if reference == f"meas/{name}":
        raise rig.error(key, "a sensor cannot be its own reference")
    if reference == "filter" and (table.kind or table.columns):
        raise rig.error(key, "against the filter, the model's own sensor is fitted as it is")
    if table.options and not table.kind:
        raise rig.error(key, "`options` need a `kind`")
    instrument, place = None, rig.place(key)
    if table.kind:
        instrument = finding.build_instrument(table.kind, table.options, rig.path.parent, place)
    identity = table.model_dump(exclude_defaults=True)
    if isinstance(instrument, Function):  # its file may have changed under the same name
        identity["priors"] = instrument.priors
    return Plan(reference, table.columns, instrument, identity)


def open_state(rig: Rig, calibrating: Calibrators) -> StateFile | None:
    """Resume from the rig's state file, if it names one."""
    if rig.calibrator.state is None:
        return None
    if not calibrating.sensors:
        raise rig.error("calibrator.state", "no sensor is calibrated, so there is nothing to save")
    return StateFile(rig.path.parent / rig.calibrator.state, calibrating)


def build_simulation(rig: Rig, model: Model, seed: int | None = None) -> Simulation:
    table = rig.simulator
    if table is None:
        raise rig.error("simulator", "the table is missing")
    script = _find(rig, "simulator.script", table.script) if table.script else None
    seed = next(s for s in (seed, table.seed, rig.seed, secrets.randbits(63)) if s is not None)
    with _blame(rig, "simulator"):
        return Simulation(
            model,
            table.rates,
            seed=seed,
            script=script,
            start=table.start,
            parameters=table.parameters,
        )


def build_results(model: Model | None, table: Any) -> Results:
    if model is None:
        return Results([], [])
    return Results(list(model.units), model.wrapping, table, model.orientations)


def _all_of(rig: Rig, key: str, table: Any, combine: type[rules.AllOf]) -> rules.Rule:
    if not isinstance(table, dict) or not table:
        raise rig.error(key, "should be a table of rules")
    parts = [_rule(rig, f"{key}.{name}", name, settings) for name, settings in table.items()]
    return parts[0] if len(parts) == 1 else combine(*parts)


def _rule(rig: Rig, key: str, name: str, settings: Any) -> rules.Rule:
    """`settings` is a table of arguments, the first argument alone, or true for the defaults."""
    if name in ("all", "any"):
        return _all_of(rig, key, settings, rules.AllOf if name == "all" else rules.AnyOf)
    kind = _find(rig, key, name) if ":" in name else rules.BY_NAME.get(name)
    if kind is None:
        raise rig.error(key, f"there is no such rule; there are {[*rules.BY_NAME, 'all', 'any']}")
    try:
        if isinstance(settings, dict):
            return kind(**settings)
        if settings is False:
            raise TypeError
        return kind() if settings is True else kind(settings)
    except TypeError:
        takes = ", ".join(inspect.signature(kind).parameters) or "true"
        raise rig.error(key, f"{settings!r} does not fit; the rule takes {takes}") from None
    except ValueError as error:
        raise rig.error(key, error) from None


def _find(rig: Rig, key: str, reference: str) -> Any:
    return finding.find(reference, rig.path.parent, rig.place(key))


def _blame(rig: Rig, key: str) -> AbstractContextManager[None]:
    return finding.blame(rig.place(key))
