"""A rig's map, and the logs and sources that are read through it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtpf_launch import finding
from rtpf_launch.rig import Rig
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import Timed, read_arrivals
from rtpf_nodes.sources import formats
from rtpf_nodes.sources.entries import Entry
from rtpf_nodes.sources.mapping import Mapper
from rtpf_nodes.tally import Tally

if TYPE_CHECKING:
    from rtpf import Model


def build_mapper(rig: Rig, model: "Model | None", tally: Tally) -> Mapper:
    if not rig.map:
        raise rig.error("map", "there is none; `rtpf inspect` prints one to start from")
    sensors, entries = rig.calibrator.sensors, []
    passing = {f"meas/{name}" for name, each in sensors.items() if each.kind or each.columns}
    passing |= {each.reference for each in sensors.values() if each.reference}
    for number, table in enumerate(rig.map, 1):
        place, given = f"map {number} ({table.topic})", table.model_dump()
        if table.function:
            given["function"] = finding.find(table.function, rig.path.parent, rig.place(place))
        try:
            entries.append(entry := Entry(given, place))
            if model:
                entry.fit(model, passing)
        except ValueError as error:
            raise rig.error(place, error) from None
    return Mapper(entries, tally, rig.origin_for(model))


def read_any(rig: Rig, model: "Model | None", log: Path, tally: Tally) -> Iterator[Timed]:
    """A log's messages. Those of an outside format are made by the rig's map."""
    if not formats.reader_of(log):
        return read_arrivals(log, rig.calibrator.sensors)
    mapper = build_mapper(rig, model, tally)
    system = getattr(rig.source, "system", None)
    records = formats.read_records(log, tally, mapper.wanted, system)
    everything = formats.read_records(log, tally)
    return ((*line, None) for line in mapper.read(records, log.name, everything))


def build_format(rig: Rig, model: "Model | None", tally: Tally) -> Any:
    """The decoder of the rig's [source], or the records that it generates."""
    if (table := rig.source) is None:
        raise rig.error("source", "the table is missing")
    seed = rig.seed if table.seed is None else table.seed
    offered: dict[str, Any] = {
        "folder": rig.path.parent,
        "origin": rig.origin_for(model),
        "model": model,
        "serial": (table.listen or "").startswith("serial:"),
    }
    if table.format in formats.GENERATED and table.listen:
        raise rig.error("source.listen", f"{table.format} is flown here, and listens to nothing")
    if table.format in formats.GENERATED and rig.map:
        offered["entries"] = build_mapper(rig, model, tally).entries
    try:
        options = table.model_extra or {}
        return formats.build(table.format, options, tally=tally, seed=seed, **offered)
    except (ValueError, UsageError) as error:
        raise rig.error("source", error) from None
