"""Rig files: reading one, applying the command line's changes, and checking the result."""

import difflib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import BaseModel, ValidationError

from rtpf_launch.changes import apply_change, parse
from rtpf_launch.rig_tables import (
    AccessTable,
    CalibratorTable,
    CampaignTable,
    FilterTable,
    FleetTable,
    MapTable,
    NodeTable,
    OriginTable,
    OutputTable,
    PlayerTable,
    RecorderTable,
    RelayTable,
    SensorTable,
    SimulatorTable,
    SourceTable,
    SupervisorTable,
    Table,
    ViewTable,
)
from rtpf_nodes.errors import UsageError, shortened

if TYPE_CHECKING:
    from rtpf_nodes.access import Access

READY_MADE = Path(__file__).parent / "rigs"
_LARGEST = 1 << 20  # bytes
_MOST_ERRORS = 5  # that are described


class Rig(Table):
    format: Literal[1] = 1
    model: str | None = None
    options: dict[str, Any] = {}
    calibration: dict[str, str] = {}
    seed: int | None = None
    insecure: bool = False
    access: AccessTable = AccessTable()
    filter: FilterTable = FilterTable()
    calibrator: CalibratorTable = CalibratorTable()
    fleet: FleetTable = FleetTable()
    simulator: SimulatorTable | None = None
    player: PlayerTable | None = None
    source: SourceTable | None = None
    origin: OriginTable | None = None
    map: list[MapTable] = []
    output: list[OutputTable] = []
    relay: RelayTable = RelayTable()
    recorder: RecorderTable = RecorderTable()
    supervisor: SupervisorTable = SupervisorTable()
    view: ViewTable = ViewTable()
    campaign: CampaignTable = CampaignTable()

    _path: Path
    _changes: Sequence[str]

    @property
    def path(self) -> Path:
        """The file. Paths in it are relative to its folder."""
        return self._path

    @property
    def changes(self) -> Sequence[str]:
        """What the command line has made of the file."""
        return self._changes

    @property
    def sender(self) -> str | None:
        """The node that sends readings: the first of these that the rig has."""
        return next((n for n in ("player", "source", "simulator") if getattr(self, n)), None)

    @property
    def outside(self) -> list[str]:
        """The endpoints of sources that are not the rig's own nodes."""
        return self.filter.subscribe + self.calibrator.subscribe

    def origin_for(self, model: object) -> tuple[float, float] | None:
        """Latitude and longitude (rad). A model with a map has an `origin` of its own."""
        return self.origin.radians if self.origin else getattr(model, "origin", None)

    def load_access(self) -> "Access":
        """Reads the key files."""
        from rtpf_nodes.access import Access

        table, beside = self.access, self.path.parent.joinpath
        try:
            return Access(
                None if table.key is None else beside(table.key),
                clients=list(map(beside, table.clients)),
                operators=list(map(beside, table.operators)),
                publishers={name: beside(file) for name, file in table.publishers.items()},
                insecure=self.insecure,
                open_commands=table.open_commands,
            )
        except UsageError as error:
            raise self.error("access", error) from None

    def place(self, key: str) -> str:
        return f"{self.path.name}: {key}"

    def error(self, key: str, problem: object) -> UsageError:
        return UsageError(f"{self.place(key)}: {problem}")


def load_rig(name: str, changes: Sequence[str] = ()) -> Rig:
    """`name` is a file, a folder with a rig.toml, or ready-made. Changes are `dotted.key=value`."""
    path, ready = Path(name), sorted(each.stem for each in READY_MADE.glob("*.toml"))
    if name in ready and not path.is_file():
        path = READY_MADE / f"{name}.toml"
    elif os.path.isfile(path / "rig.toml"):
        path /= "rig.toml"
    elif path.suffix in (".py", ".mcap", ".jsonl", ".csv"):
        raise UsageError(f"{shortened(name)} is not a rig, a TOML file such as `rtpf init` writes")
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
            raise UsageError(f"the rig {name} must be an ordinary file of at most 1 MiB")
        tables = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        near = sorted(map(str, [*Path().glob("*.toml"), *Path().glob("*/rig.toml")]))
        near = difflib.get_close_matches(name, near, n=1, cutoff=0.5)
        hint = f"did you mean {near[0]}?" if near else f"the ready-made ones are {ready}"
        raise UsageError(
            f"cannot read the rig {shortened(name)}: {error.strerror}; {hint}"
        ) from None
    except ValueError as error:
        raise UsageError(f"{path.name} is not valid TOML: {shortened(error)}") from None
    for change in changes:
        apply_change(tables, change)
    try:
        rig = Rig.model_validate(tables)
    except ValidationError as error:
        problems = [shortened(_describe(each), 300) for each in error.errors()[:_MOST_ERRORS]]
        raise UsageError(f"{path.name}: {'; '.join(problems)}") from None
    rig._path, rig._changes = path.resolve(), changes
    if rig.model is None and not rig.calibrator.sensors:
        raise UsageError(f"{path.name}: model is missing")
    return rig


def _describe(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] != "extra_forbidden":
        expected = error["msg"].replace("Input should", "should")
        expected = "should be a table" if error["type"] in ("model_type", "dict_type") else expected
        if key == "filter.rule":
            expected += " such as { effective_size = 1000, kld = true }"
        return f"{key}: {expected}, not {error['input']!r}"
    known = list(_keys(Rig))
    if error["loc"][:2] == ("calibrator", "sensors"):
        return f"{key} is not one of the keys {', '.join(SensorTable.model_fields)}"
    if len(error["loc"]) > 1 and error["loc"][0] in ("map", "output"):
        table: type[Table] = MapTable if error["loc"][0] == "map" else OutputTable
        return f"{key} is not one of the keys {', '.join(table.model_fields)}"
    elsewhere = [each for each in known if each.split(".")[-1] == error["loc"][-1]]
    close = elsewhere or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.7)
    return f"{key} is not a known key" + (f" (did you mean {close[0]}?)" if close else "")


def _keys(table: type[BaseModel]) -> Iterator[str]:
    for name, field in table.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            tables = (*Table.__subclasses__(), *NodeTable.__subclasses__())
            if kind in tables and kind not in (SensorTable, MapTable, OutputTable):
                yield from (f"{name}.{key}" for key in _keys(kind))
