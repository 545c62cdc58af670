"""The format "jsbsim": a rig's [source] as a flight."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rtpf.models.terrain import Terrain
from rtpf_nodes.elevation.ground import read_ground
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.sources.entries import POSITION, Entry
from rtpf_nodes.sources.jsbsim_errors import SensorErrors
from rtpf_nodes.sources.jsbsim_flight import NAME, fly
from rtpf_nodes.sources.jsbsim_plan import Mount, checked
from rtpf_nodes.sources.records import Record
from rtpf_nodes.wire import Message


class Flown:
    """Iterating over it flies. The ground and the radar's mount are the model's, unless stated."""

    def __init__(
        self,
        seed: int | None,
        folder: Path,
        origin: tuple[float, float] | None = None,
        model: Any = None,
        entries: Sequence[Entry] = (),
        **options: Any,
    ) -> None:
        flight, seed = checked(options), secrets.randbits(63) if seed is None else seed
        entries = [each for each in entries if NAME in (each.records or [NAME])]
        self._errors = SensorErrors(flight.errors, seed)
        if entries:
            self._errors.check(_mapped(entries))
        if flight.aircraft.endswith(".xml"):
            flight.aircraft = str(folder / flight.aircraft)
        frame, ground = LocalFrame(*origin) if origin else None, None
        if isinstance(model, Terrain):
            ground = model.ground
            if "radar" not in options:
                arm, mounting = [*(model.lever_arm or (0, 0, 0))], model.mounting
                flight.radar = Mount(lever_arm=arm, mounting=[*mounting] if mounting else None)
        if flight.grid:
            ground, _, frame = read_ground(
                flight.grid, origin, flight.grid_unit, near=flight.start.place(), folder=folder
            )
        names = [name for each in entries if not each.optional for name in each.names]
        names = [name.removeprefix(f"{NAME}.") for name in names]
        wished = [name for each in entries if each.optional for name in each.names]
        records = fly(flight, names, seed, frame, ground, wished)
        self._records = itertools.chain([next(records)], records)  # a mistake shows at once

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def disturb(self, messages: Iterable[Message]) -> Iterator[Message]:
        return self._errors.apply(messages)


def _mapped(entries: Sequence[Entry]) -> dict[str, set[str] | None]:
    mapped: dict[str, set[str] | None] = {}
    for entry in entries:
        renamed, before = dict(zip(POSITION, entry.local, strict=True)), mapped.get(entry.topic, ())
        fields = {renamed.get(name, name) for name in entry.values}
        mapped[entry.topic] = None if entry.function or before is None else {*before, *fields}
    return mapped
