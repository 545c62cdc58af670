"""Unit quaternions as a kind of reading."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from rtpf import rotations
from rtpf.distributions import Gaussian
from rtpf.errors import Refused
from rtpf.fields import Fields
from rtpf.functions import Step
from rtpf.orientation import Names
from rtpf.sensors import Reading, Sensor
from rtpf.vector.algebra import Vector
from rtpf.vector.values import where

_CHANNELS = Names.of("q").parts


class OrientationSensor(Sensor):
    """`function(x, step)` returns a unit quaternion, which is read with `std` (rad) about any axis.

    The channels are `qw`, `qx`, `qy` and `qz`, of either sign. `options` are those of `Sensor`.
    """

    def __init__(
        self, function: Callable[[Any, Step], Sequence[Any]], std: float, **options: Any
    ) -> None:
        @functools.wraps(function)
        def components(x: Any, step: Step) -> dict[str, Any]:
            return dict(zip(_CHANNELS, function(x, step), strict=True))

        super().__init__(components, dict.fromkeys(_CHANNELS, Gaussian(0, std / 2)), **options)
        self.adapts = True

    def read(self, fields: Fields, t: float, inputs: Any, parameters: Any) -> Reading:
        reading = super().read(fields, t, inputs, parameters)
        if 0 < len(reading.present) < len(_CHANNELS):
            raise Refused("missing_field", f"an orientation needs all of {list(_CHANNELS)}")
        if (length := math.hypot(*reading.values)) == 0:
            raise Refused("out_of_range", "a quaternion cannot be zero")
        reading.values = [each / length for each in reading.values]
        return reading

    def adapt(self, reading: Reading, fields: Fields, x: Any) -> None:
        """It also gets the sign of what is expected, for residuals that are taken as a whole."""
        super().adapt(reading, fields, x)
        if rotations.dot([*self.function(x, reading.step).values()], reading.values) < 0:
            reading.values = [-each for each in reading.values]

    def _residual(self, row: int, expected: Vector, values: Vector) -> Any:
        return where(rotations.dot(expected, values) < 0, -1.0, 1.0) * values[row] - expected[row]
