"""The tables of a rig file."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

Positive = Annotated[float, Field(gt=0)]
Deviations = Annotated[float, Field(gt=0, allow_inf_nan=True)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]
Count = Annotated[int, Field(ge=1, le=100_000_000)]
Speed = Annotated[float, Field(ge=0)]
Vehicles = Annotated[int, Field(ge=1, le=10_000)] | Annotated[list[str], Field(min_length=1)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class NodeTable(Table):
    core: Annotated[int, Field(ge=0)] | None = None


class PositionTable(Table):
    north: str
    east: str


class FilterTable(NodeTable):
    deadline: Positive | None = None
    rule: dict[str, Any] | None = None
    proposal: str | dict[str, str] = "prior"
    marginalise: list[str] | Literal["all"] = []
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


class SensorTable(Table):
    kind: str | None = None
    options: dict[str, Any] = {}
    columns: dict[str, str] = {}
    reference: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"reference": given} if isinstance(given, str) else given


class CalibratorTable(NodeTable):
    sensors: dict[str, SensorTable] = {}
    memory: Positive | None = None
    drift: dict[str, dict[str, Annotated[float, Field(ge=0)]]] = {}
    state: str | None = None
    publish: str | None = None
    subscribe: list[str] = []


class SimulatorTable(NodeTable):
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


class PlayerTable(NodeTable):
    log: str
    lockstep: bool = False
    inject: list[str] = []
    speed: Speed = 1.0
    publish: str | None = None


class SourceTable(NodeTable):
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


class OriginTable(Table):
    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=360)]

    @property
    def radians(self) -> tuple[float, float]:
        return math.radians(self.latitude), math.radians(self.longitude)


class MapTable(Table):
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


class OutputTable(Table):
    to: str
    fields: Annotated[list[Any], Field(min_length=1)]
    topic: Literal["estimate", "present", "forecast", "smoothed"] = "estimate"
    vehicle: str = ""
    format: Literal["text", "struct"] = "text"
    separator: Annotated[str, Field(min_length=1)] = ","
    terminator: str = "\n"
    byte_order: Literal["little", "big"] | None = None
    aligned: bool = False


class RelayTable(NodeTable):
    publish: str | None = None


class FleetTable(Table):
    vehicles: list[str] = []
    split: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    most: Annotated[int, Field(ge=1, le=100_000)] = 1000
    expire: Annotated[float, Field(gt=0, allow_inf_nan=True)] = 60.0


class RecorderTable(NodeTable):
    output: str | None = None
    publish: str | None = None


class ViewTable(Table):
    track: Pair | None = None
    landmarks: Pair | None = None
    ground: str | None = None


class SupervisorTable(Table):
    patience: Annotated[float, Field(ge=1, allow_inf_nan=True)] = 60.0


class AccessTable(Table):
    key: str | None = None
    clients: list[str] = []
    operators: list[str] = []
    publishers: dict[str, str] = {}
    open_commands: bool = False


class LostTable(Table):
    states: Annotated[list[str], Field(min_length=1)]
    distance: Positive


class CampaignTable(Table):
    duration: Positive | None = None
    lost: LostTable | None = None
