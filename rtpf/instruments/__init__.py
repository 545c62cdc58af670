"""Ready-made calibrations of common sensors, from a recording or from a stream."""

from rtpf.instruments.accelerometer import Accelerometer
from rtpf.instruments.air import Barometer, Pitot
from rtpf.instruments.base import Column, Instrument
from rtpf.instruments.compass import Compass
from rtpf.instruments.curves import Affine, Polynomial
from rtpf.instruments.function import Function
from rtpf.instruments.gyroscope import Gyroscope
from rtpf.instruments.magnetometer import Magnetometer
from rtpf.instruments.online import Online

KINDS: dict[str, type[Instrument]] = {
    "affine": Affine,
    "polynomial": Polynomial,
    "magnetometer": Magnetometer,
    "compass": Compass,
    "accelerometer": Accelerometer,
    "gyroscope": Gyroscope,
    "barometer": Barometer,
    "pitot": Pitot,
}

__all__ = [
    "KINDS",
    "Accelerometer",
    "Affine",
    "Barometer",
    "Column",
    "Compass",
    "Function",
    "Gyroscope",
    "Instrument",
    "Magnetometer",
    "Online",
    "Pitot",
    "Polynomial",
]
