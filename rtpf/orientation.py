"""Unit quaternions as a kind of state: four ordinary states, which are kept on the sphere."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from rtpf import rotations
from rtpf.distributions import Gaussian
from rtpf.errors import ModelError

_OFF_CENTRE = 0.01  # keeps the mean of a prior that knows nothing from being no rotation at all


@dataclass(frozen=True)
class Orientation:
    """A unit quaternion, which functions read and return as (w, x, y, z).

    The prior is `std` about each axis from the given angles (rad); without `std` it is uniform.
    """

    roll: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0
    _: KW_ONLY
    std: float | None = None
    resolution: float | None = None

    def priors(self) -> list[Gaussian]:
        """Of the components, before they are brought to unit length."""
        centre = [float(x) for x in rotations.from_euler(self.roll, self.pitch, self.yaw)]
        if self.std is None:
            return [Gaussian(_OFF_CENTRE * x, 1) for x in centre]
        if not 0 <= self.std < math.inf:
            raise ModelError(f"an orientation's std must be finite and not negative: {self.std}")
        return [Gaussian(x, self.std / 2) for x in centre]


class Names(NamedTuple):
    """What an orientation is called in functions, among the states, and in estimates."""

    name: str
    parts: tuple[str, ...]
    angles: tuple[str, ...]

    @classmethod
    def of(cls, name: str) -> Names:
        prefix = "" if name == "q" else f"{name}_"
        parts = tuple(f"{prefix}q{axis}" for axis in "wxyz")
        return cls(name, parts, tuple(prefix + angle for angle in ("roll", "pitch", "yaw")))

    def given(self, values: Mapping[str, Any]) -> rotations.Quaternion | None:
        """The unit quaternion that a map holds, as its components or as its angles."""
        if all(part in values for part in self.parts):
            q = [values[part] for part in self.parts]
            return rotations.normalised(q) if np.all(rotations.dot(q, q) > 0) else None
        if all(angle in values for angle in self.angles):
            return rotations.from_euler(*(values[angle] for angle in self.angles))
        return None

    def errors(self, estimate: Mapping[str, Any], truth: Mapping[str, Any]) -> dict[str, Any]:
        """By name: the angles from truth to estimate about the estimate's level axes, and the
        components' differences. Nothing, unless both have the orientation."""
        q, true = self.given(estimate), self.given(truth)
        if q is None or true is None:
            return {}
        turn = rotations.to_rotation_vector(rotations.product(q, rotations.inverse(true)))
        angles = rotations.unrotate_euler((0.0, 0.0, rotations.to_euler(q)[2]), turn)
        sign = np.where(rotations.dot(q, true) < 0, -1.0, 1.0)
        gaps = [a - sign * b for a, b in zip(q, true, strict=True)]
        return dict(zip(self.angles + self.parts, (*angles, *gaps), strict=True))


def with_quaternions(kind: Any, orientations: Sequence[Names]) -> Any:
    """The record of states, in which each orientation's name gives its unit quaternion."""

    def unit(parts: Sequence[str]) -> property:
        return property(lambda x: rotations.normalised([getattr(x, part) for part in parts]))

    members = {each.name: unit(each.parts) for each in orientations}
    return type(kind.__name__, (kind,), {"__slots__": (), **members})


def on_the_sphere(move: Callable[..., Any], orientations: Sequence[Names]) -> Callable[..., Any]:
    """A motion that returns quaternions, as one that returns their components."""

    @functools.wraps(move)
    def moved(*arguments: Any) -> Any:
        if not isinstance(result := move(*arguments), Mapping):
            return result
        result = dict(result)
        for name, parts, _ in orientations:
            if name not in result or len(q := result.pop(name)) != len(parts):
                raise ModelError(f"it must return {name!r} as (w, x, y, z)")
            result.update(zip(parts, rotations.normalised(q), strict=True))
        return result

    return moved
