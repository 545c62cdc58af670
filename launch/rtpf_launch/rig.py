"""Rig files: reading one, applying the command line's changes, and checking the result."""

import difflib
import math
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rtpf_launch.changes import apply_change, parse
from rtpf_nodes.errors import UsageError, shortened

if TYPE_CHECKING:
    from rtpf_nodes.access import Access

READY_MADE = Path(__file__).parent / "rigs"
_LARGEST = 1 << 20  # bytes
_MOST_ERRORS = 5  # that are described

Positive = Annotated[float, Field(gt=0)]
Deviations = Annotated[float, Field(gt=0, allow_inf_nan=True)]
Count = Annotated[int, Field(ge=1, le=100_000_000)]
Speed = Annotated[float, Field(ge=0)]
Vehicles = Annotated[int, Field(ge=1, le=10_000)] | Annotated[list[str], Field(min_length=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _NodeTable(_Table):
    core: Annotated[int, Field(ge=0)] | None = None


class PositionTable(_Table):
    north: str
    east: str


class FilterTable(_NodeTable):
    deadline: Positive | None = None
    rule: dict[str, Any] | None = None
    proposal: str | dict[str, str] = "prior"
    marginalise: list[str] = []
    lag: Annotated[int, Field(ge=0)] = 0
    horizon: Positive | None = None
    position: PositionTable | None = None
    n_min: Count = 64
    n_delta: Count | None = None
    n_max: Count | None = None
    gate: Deviations | dict[str, Deviations] = 5.0
    regularise: bool = True
    quasi: bool | None = None
    fuse: bool = True
    threads: Annotated[int, Field(ge=1)] = 1
    window: Annotated[float, Field(ge=0, le=3600)] = 1.0
    delays: dict[str, Annotated[float, Field(ge=0, le=3600)]] = {}
    max_age: Annotated[float, Field(ge=0.01, allow_inf_nan=True)] = 0.5
    rate: Annotated[float, Field(gt=0, le=1000)] | None = None
    state: str | None = None
    publish: str | None = None
    subscribe: list[str] = []


class SensorTable(_Table):
    kind: str | None = None
    options: dict[str, Any] = {}
    columns: dict[str, str] = {}
    reference: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"reference": given} if isinstance(given, str) else given


class CalibratorTable(_NodeTable):
    sensors: dict[str, SensorTable] = {}
    memory: Positive | None = None
    drift: dict[str, dict[str, Annotated[float, Field(ge=0)]]] = {}
    state: str | None = None
    publish: str | None = None
    subscribe: list[str] = []


class SimulatorTable(_NodeTable):
    rates: Annotated[dict[str, Annotated[float, Field(gt=0, le=1e6)]], Field(min_length=1)]
    duration: Positive | None = None
    speed: Speed = 1.0
    seed: int | None = None
    script: str | None = None
    start: dict[str, float] = {}
    parameters: dict[str, dict[str, float]] = {}
    vehicles: Vehicles | None = None
    lockstep: bool = False
    inject: list[str] = []
    publish: str | None = None


class PlayerTable(_NodeTable):
    log: str
    lockstep: bool = False
    inject: list[str] = []
    speed: Speed = 1.0
    publish: str | None = None


class SourceTable(_NodeTable):
    """Any other key belongs to the format."""

    model_config = ConfigDict(extra="allow")

    format: str
    listen: str | None = None
    silence: Positive | None = None
    duration: Positive | None = None
    speed: Speed = 1.0
    seed: int | None = None
    lockstep: bool = False
    inject: list[str] = []
    publish: str | None = None


class OriginTable(_Table):
    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=360)]

    @property
    def radians(self) -> tuple[float, float]:
        return math.radians(self.latitude), math.radians(self.longitude)


class MapTable(_Table):
    topic: str
    record: str | list[str] | None = None
    vehicle: str | dict[str, str] | None = None
    t: Any = None
    when: dict[str, Any] = {}
    every: Positive | None = None
    max_age: Annotated[float, Field(ge=0, allow_inf_nan=True)] = 1.0
    optional: bool = False
    local: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    function: str | None = None
    fields: dict[str, Any] = {}


class OutputTable(_Table):
    to: str
    fields: Annotated[list[Any], Field(min_length=1)]
    topic: Literal["estimate", "present", "forecast", "smoothed"] = "estimate"
    vehicle: str = ""
    format: Literal["text", "struct"] = "text"
    separator: Annotated[str, Field(min_length=1)] = ","
    terminator: str = "\n"
    byte_order: Literal["little", "big"] | None = None
    aligned: bool = False


class RelayTable(_NodeTable):
    publish: str | None = None


class FleetTable(_Table):
    vehicles: list[str] = []
    split: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    most: Annotated[int, Field(ge=1, le=100_000)] = 1000
    expire: Annotated[float, Field(gt=0, allow_inf_nan=True)] = 60.0


class RecorderTable(_NodeTable):
    output: str | None = None
    publish: str | None = None


class SupervisorTable(_Table):
    patience: Annotated[float, Field(ge=1, allow_inf_nan=True)] = 60.0


class AccessTable(_Table):
    key: str | None = None
    clients: list[str] = []
    operators: list[str] = []
    publishers: dict[str, str] = {}
    open_commands: bool = False


class LostTable(_Table):
    states: Annotated[list[str], Field(min_length=1)]
    distance: Positive


class CampaignTable(_Table):
    duration: Positive | None = None
    lost: LostTable | None = None


class Rig(_Table):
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
    """`name` is a file or a ready-made rig. Each change is `dotted.key=value`."""
    path, ready = Path(name), sorted(each.stem for each in READY_MADE.glob("*.toml"))
    if name in ready and not path.is_file():
        path = READY_MADE / f"{name}.toml"
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
            raise UsageError(f"the rig {name} must be an ordinary file of at most 1 MiB")
        tables = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(
            f"cannot read the rig {shortened(name)}: {error.strerror}; "
            f"the ready-made ones are {ready}"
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
        return f"{key}: {expected}, not {error['input']!r}"
    known = list(_keys(Rig))
    if error["loc"][:2] == ("calibrator", "sensors"):
        return f"{key} is not one of the keys {', '.join(SensorTable.model_fields)}"
    if len(error["loc"]) > 1 and error["loc"][0] in ("map", "output"):
        table: type[_Table] = MapTable if error["loc"][0] == "map" else OutputTable
        return f"{key} is not one of the keys {', '.join(table.model_fields)}"
    elsewhere = [each for each in known if each.split(".")[-1] == error["loc"][-1]]
    close = elsewhere or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.7)
    return f"{key} is not a known key" + (f" (did you mean {close[0]}?)" if close else "")


def _keys(table: type[BaseModel]) -> Iterator[str]:
    for name, field in table.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            tables = (*_Table.__subclasses__(), *_NodeTable.__subclasses__())
            if kind in tables and kind not in (SensorTable, MapTable, OutputTable):
                yield from (f"{name}.{key}" for key in _keys(kind))
