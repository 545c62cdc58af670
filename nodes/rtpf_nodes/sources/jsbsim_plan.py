"""What a rig says of a flight in JSBSim. Places, headings and banks are in degrees."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Deviation = Annotated[float, Field(ge=0, le=1e9)]
Size = Annotated[float, Field(ge=-1e9, le=1e9)]
Pair = Annotated[list[Size], Field(min_length=2, max_length=2)]
Triple = Annotated[list[Size], Field(min_length=3, max_length=3)]
Height = Annotated[float, Field(gt=0, le=30_000)]

_HOME = math.radians(45), math.radians(0)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Start(_Table):
    """`height` is above sea level, `speed` is calibrated airspeed, and `heading` is true."""

    latitude: Annotated[float, Field(ge=-89, le=89)] | None = None
    longitude: Annotated[float, Field(ge=-180, le=360)] | None = None
    height: Height | None = None
    speed: Annotated[float, Field(gt=0, le=1000)] = 51.0
    heading: Size = 0.0

    def place(self, usual: tuple[float, float] = _HOME) -> tuple[float, float]:
        """Latitude and longitude (rad)."""
        pairs = zip((self.latitude, self.longitude), usual, strict=True)
        latitude, longitude = (other if own is None else math.radians(own) for own, other in pairs)
        return latitude, longitude


class Leg(_Table):
    """A positive `bank` turns right. Without a `height`, the one before is kept."""

    duration: Annotated[float, Field(ge=0.1)]
    bank: Annotated[float, Field(ge=-60, le=60)] = 0.0
    height: Height | None = None


class Mount(_Table):
    """A sensor's place from the centre of gravity (forward, right, down), and its roll, pitch
    and yaw (rad)."""

    lever_arm: Triple = [0.0, 0.0, 0.0]
    mounting: Triple | None = None


class Inertial(_Table):
    """True less inertial position (north, east) and its rate; their walks are per root second."""

    error: Pair = [0.0, 0.0]
    drift: Pair = [0.0, 0.0]
    walk: Deviation = 0.0
    drift_walk: Deviation = 0.0


class ChannelError(_Table):
    """reading = scale * true + bias + drift * t + a random walk + white noise.

    `truth` is a name under which `truth` messages carry the bias, drift and walk together.
    """

    noise: Deviation = 0.0
    bias: Size = 0.0
    scale: Size = 1.0
    drift: Size = 0.0
    walk: Deviation = 0.0
    truth: str | None = None


class Flight(_Table):
    """The `plan` repeats. `wind` and the magnetic `field` (T) point north, east and down."""

    aircraft: str = "c172p"
    start: Start = Start()
    plan: list[Leg] = []
    wind: Triple = [0.0, 0.0, 0.0]
    rate: Annotated[float, Field(ge=0.1, le=1000)] = 50.0
    field: Triple = [22e-6, 0.0, 45e-6]
    grid: str | list[str] | None = None
    grid_unit: str | None = None
    imu: Mount = Mount()
    radar: Mount = Mount()
    inertial: Inertial = Inertial()
    errors: dict[str, dict[str, ChannelError]] = {}


def checked(options: dict[str, Any]) -> Flight:
    """Raises ValueError."""
    try:
        return Flight.model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        key, unknown = ".".join(map(str, first["loc"])), first["type"] == "extra_forbidden"
        problem = (
            first["msg"].replace("Input should", "should").replace("Field required", "missing")
        )
        raise ValueError(f"{key} is not a known key" if unknown else f"{key}: {problem}") from None
