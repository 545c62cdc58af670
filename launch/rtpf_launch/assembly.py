"""Building what a rig file describes."""

import importlib
import inspect
import runpy
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rtpf import Model, ParticleFilter, rules
from rtpf.functions import explain
from rtpf_launch.rig import Rig
from rtpf_nodes.calibrating import Calibrating
from rtpf_nodes.filtering import Filtering
from rtpf_nodes.results import Results
from rtpf_nodes.tally import Tally
from rtpf_sims.simulation import Simulation

_MODELS = {
    "growth": "rtpf.models.growth:model",
    "radar": "rtpf.models.radar:model",
    "beacons": "rtpf.models.beacons:model",
    "terrain": "rtpf_sims.terrain:model",
}


def build_model(rig: Rig) -> Model:
    if ":" not in rig.model and rig.model not in _MODELS:
        raise rig.error("model", f"{rig.model!r} must be 'file.py:name' or one of {list(_MODELS)}")
    model = _find(rig, "model", _MODELS.get(rig.model, rig.model))
    if callable(model):
        with _blame(rig, f"model: {rig.model}"):
            model = model(**rig.options)
    elif rig.options:
        raise rig.error("options", f"{rig.model} is not a function, and takes none")
    if not isinstance(model, Model):
        raise rig.error("model", f"{rig.model} is a {type(model).__name__}, not a Model")
    threadpool_limits(1)  # the matrices are small, and a second thread would only spin
    return model


def build_filtering(rig: Rig, model: Model, deadline: float | None) -> Filtering:
    table = rig.filter
    rule = _all_of(rig, "filter.rule", table.rule, rules.AllOf) if table.rule else None
    proposal: Any = table.proposal
    if isinstance(proposal, dict):
        proposal = {name: _find(rig, f"filter.proposal.{name}", f) for name, f in proposal.items()}
    with _blame(rig, "filter"):
        pf = ParticleFilter(
            model,
            rule,
            seed=rig.seed,
            proposal=proposal,
            marginalise=table.marginalise,
            lag=table.lag,
            n_min=table.n_min,
            n_delta=table.n_delta,
            n_max=table.n_max,
            gate=table.gate,
            regularise=table.regularise,
        )
    return Filtering(pf, deadline, Tally("filter"))


def build_calibrating(rig: Rig, model: Model) -> Calibrating:
    with _blame(rig, "calibrator.sensors"):
        return Calibrating(model, rig.calibrator.sensors, Tally("calibrator"))


def build_simulation(rig: Rig, model: Model) -> Simulation:
    table = rig.simulator
    if table is None:
        raise rig.error("simulator", "the table is missing")
    script = _find(rig, "simulator.script", table.script) if table.script else None
    seed = next(seed for seed in (table.seed, rig.seed, secrets.randbits(63)) if seed is not None)
    with _blame(rig, "simulator"):
        return Simulation(
            model,
            table.rates,
            seed=seed,
            script=script,
            start=table.start,
            parameters=table.parameters,
        )


def build_results(model: Model, table: Any) -> Results:
    return Results(model.names, [name for name, s in model.state.items() if s.angle], table)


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
    """The object that 'file.py:name' or 'package.module:name' refers to."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise rig.error(key, f"{reference!r} must be like 'file.py:name'")
    path = rig.path.parent / source
    if source.endswith(".py") and not path.is_file():
        raise rig.error(key, f"there is no file {path}")
    with _blame(rig, f"{key}: {source}"):
        names = run_file(path) if source.endswith(".py") else vars(importlib.import_module(source))
    if name not in names:
        raise rig.error(key, f"{source} defines no {name!r}")
    return names[name]


@cache
def run_file(path: Path) -> dict[str, Any]:
    sys.path.append(str(path.parent))  # so that a model can import the files beside it
    return runpy.run_path(str(path))


@contextmanager
def _blame(rig: Rig, key: str) -> Iterator[None]:
    """Turn a failure in the user's code or values into a message that names the rig's key."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise rig.error(key, explain(error).removeprefix(":").strip()) from None
