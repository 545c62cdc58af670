"""What is left of each row of a file once its calibration is taken into account."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from rtpf import Calibration
from rtpf.arrays import Floats
from rtpf.instruments import (
    Accelerometer,
    Barometer,
    Compass,
    Function,
    Instrument,
    Magnetometer,
    Pitot,
    Polynomial,
)
from rtpf.instruments.base import Data, parameters
from rtpf.instruments.poses import still_stretches
from rtpf.instruments.triad import AXES, OFFSETS, REFERENCES, Triad, vectors
from rtpf.rotations import unrotate_euler

_LESS_FIT = "Each reading less what the calibration expects."


class Misfit(NamedTuple):
    """`residuals` are by channel, with NaN in rows that have none.

    A sensor of one channel also has the name and values of the `reference` that it should read.
    """

    meaning: str
    residuals: dict[str, Floats]
    reference: tuple[str, Floats] | None = None


def misfit(instrument: Instrument, result: Calibration, data: Data) -> Misfit:
    if isinstance(instrument, Triad):
        return _of_triad(instrument, result, data)
    p, name = parameters(result), "reference"
    if isinstance(instrument, Pitot):
        airspeed = data.get("reference")
        if airspeed is None:
            north, east = data["velocity_north"] - p.wind_north, data["velocity_east"] - p.wind_east
            airspeed = np.hypot(np.hypot(north, east), data.get("velocity_down", 0.0))
        name, expected = f"true {instrument.reads}", instrument.expected(p, airspeed)
        reference = instrument.expected(SimpleNamespace(scale=1.0, bias=0.0), airspeed)
    elif isinstance(instrument, Polynomial):
        if isinstance(instrument, Barometer) and "reference" not in data:
            data = data | {"reference": instrument.pressure(data["altitude"])}
        reference = data["reference"]
        expected = instrument.expected(p, **{k: data[k] for k in instrument.degrees if k in data})
    elif isinstance(instrument, Function):
        inputs = {each.name: data.get(each.name) for each in instrument.columns[1:]}
        name, expected = next(iter(inputs)), instrument.expected(p, **inputs)
        if name not in data or data[name].dtype != float:
            return Misfit(_LESS_FIT, {"reading": data["reading"] - expected})
        reference = data[name]
    else:
        return Misfit("", {})
    return Misfit(_LESS_FIT, {"reading": data["reading"] - expected}, (name, reference))


def _of_triad(triad: Triad, result: Calibration, data: Data) -> Misfit:
    p, truth = parameters(result), [data[name] for name in REFERENCES if name in data]
    if isinstance(triad, Compass):
        angles = data["roll"], data["pitch"], data["yaw"]
        body = unrotate_euler(angles, (p.field_north, p.field_east, p.field_down))
        truth = list(unrotate_euler(triad.mounting, body))
    if truth:
        expected = triad.expected(p, *truth)
        return Misfit(_LESS_FIT, {axis: data[axis] - expected[axis] for axis in AXES})

    readings = vectors(data)
    centred = readings - [result.value[name] for name in OFFSETS]
    true = centred @ np.linalg.pinv(triad.matrix(p)).T
    length = np.linalg.norm(true, axis=1)
    if isinstance(triad, Magnetometer):
        meaning = "The corrected length less the field's strength."
        return Misfit(meaning, {"length": length - (triad.field or p.field)})
    stretches = still_stretches(readings)
    if isinstance(triad, Accelerometer):
        meaning = "The corrected length less gravity"
        residuals = {"length": length - triad.gravity}
    else:
        meaning, residuals = "The corrected rates", dict(zip(AXES, true.T, strict=True))
        # A steady turn is still too, but far from zero.
        stretches = [
            rows for rows in stretches if length[rows].mean() <= 20 * true[rows].std(axis=0).max()
        ]
    if not stretches:
        return Misfit(f"{meaning}.", residuals)
    resting = np.isin(np.arange(len(length)), np.concatenate(stretches))
    at_rest = {name: np.where(resting, values, np.nan) for name, values in residuals.items()}
    return Misfit(f"{meaning}, while the sensor rests.", at_rest)
