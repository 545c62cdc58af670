"""The `scene` message as pages read it. Its defaults serve a stream that has none."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator


class Axis(BaseModel):
    """A coordinate of the track: a state or, with a `sign`, a part of an estimate's `position`."""

    name: str
    state: str
    sign: FiniteFloat | None = None


class Ground(BaseModel):
    """A `Grid` over the track's coordinates, with one byte for each height."""

    origin: tuple[FiniteFloat, FiniteFloat]
    spacing: tuple[FiniteFloat, FiniteFloat]
    shape: tuple[Annotated[int, Field(ge=2)], Annotated[int, Field(ge=2)]]
    shades: bytes

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.shades) != self.shape[0] * self.shape[1]:
            raise ValueError("the shades do not fill the shape")
        return self


class Scene(BaseModel):
    rig: str = ""
    units: dict[str, str] = {}
    angles: list[str] = []
    orientations: list[str] = []
    channels: dict[str, list[str]] = {}
    heavy_tailed: list[str] = []
    deadline: FiniteFloat | None = None
    track: Annotated[list[Axis], Field(max_length=2)] = []
    ground: Ground | None = None

    def titled(self, state: str, name: str = "") -> str:
        unit = self.units.get(state)
        return f"{name or state} ({unit})" if unit else name or state
