"""The `simulate` command."""

import json
import math
import random
import secrets
from collections.abc import Iterator
from pathlib import Path

from rtpf import Model, ModelError
from rtpf_launch import assembly, sources
from rtpf_launch.rig import Rig
from rtpf_launch.rig_tables import SimulatorTable
from rtpf_nodes import topics
from rtpf_nodes.errors import UsageError
from rtpf_nodes.source_node import Playing
from rtpf_nodes.wire import Message
from rtpf_sims.fleet import fleet_messages
from rtpf_sims.schedule import in_order
from rtpf_sims.simulation import Simulation


def simulate(
    rig: Rig,
    playing: Playing,
    publish: str | None,
    output: Path | None,
    supervised: bool,
    truths: Path | None = None,
) -> None:
    """`truths` is a file with the last `truth` of each vehicle, from which it goes on."""
    if (table := rig.simulator) is None:
        raise rig.error("simulator", "the table is missing")
    seed = next(seed for seed in (table.seed, rig.seed, secrets.randbits(63)) if seed is not None)
    model, injector = assembly.build_model(rig), sources.build_injector(table.inject, seed)
    vehicles = _vehicles(rig, table, model, seed)
    for name, truth in json.loads(truths.read_text()).items() if truths else ():
        vehicles[name].resume(truth)
    try:
        injector.check(_channels(model, table, list(vehicles)))
    except ValueError as error:
        raise UsageError(f"cannot inject {error}") from None
    cues = in_order(_messages(rig, table, vehicles))
    sources.deliver(rig, table, playing, cues, injector, publish, output, supervised)


def _vehicles(rig: Rig, table: SimulatorTable, model: Model, seed: int) -> dict[str, Simulation]:
    """A vehicle's seed depends on its name, and not on which others there are."""
    if (given := table.vehicles) is None:
        return {"": assembly.build_simulation(rig, model, seed)}
    names = [f"uav{number + 1}" for number in range(given)] if isinstance(given, int) else given
    for name in names:
        if not name or "/" in name or name[0] == "~" or name in topics.KINDS:
            raise rig.error("simulator.vehicles", f"{name!r} cannot start a topic")
    if len(set(names)) < len(names):
        raise rig.error("simulator.vehicles", "a name is given twice")
    seeds = {name: random.Random(f"{seed} {name}").getrandbits(63) for name in names}
    return {name: assembly.build_simulation(rig, model, own) for name, own in seeds.items()}


def _channels(model: Model, table: SimulatorTable, vehicles: list[str]) -> dict[str, list[str]]:
    sent = {f"input/{n}": [*each.channels] for n, each in model.inputs.items() if n in table.rates}
    for name, sensor in model.sensors.items():
        if name in table.rates:
            sent[f"meas/{name}"] = [*sensor.channels, *sensor.context]
    return {topics.of(v, topic): [*each, "t"] for v in vehicles for topic, each in sent.items()}


def _messages(
    rig: Rig, table: SimulatorTable, vehicles: dict[str, Simulation]
) -> Iterator[Message]:
    duration = table.duration or math.inf
    try:
        if "" in vehicles:
            yield from vehicles[""].messages(duration)
        else:
            yield from fleet_messages(vehicles, 1 / max(table.rates.values()), duration)
    except ModelError as error:
        raise rig.error("simulator", error) from None
