"""JSBSim flown in this process, as a source of records."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from rtpf.rotations import cross, from_euler, mounted, rotate, unrotate
from rtpf_nodes.errors import UsageError
from rtpf_nodes.geodesy import LocalFrame
from rtpf_nodes.sources.jsbsim_aircraft import FOOT, Aircraft
from rtpf_nodes.sources.jsbsim_plan import Flight, Inertial, Leg
from rtpf_nodes.sources.records import Record

Ground = Callable[[float, float], float]
"""Elevation (m) by north and east (m)."""

NAME = "jsbsim"
_HEIGHT = 400.0  # m above the highest ground around, if the start has none
_STRIDE, _REACH = 1.0, 20_000.0  # m, along a beam
_NED = ("north", "east", "down")
_COPIED = {
    "latitude": ("position/lat-geod-rad", 1.0, "rad"),
    "longitude": ("position/long-gc-rad", 1.0, "rad"),
    "altitude": ("position/h-sl-ft", FOOT, "m"),
    "roll": ("attitude/phi-rad", 1.0, "rad"),
    "pitch": ("attitude/theta-rad", 1.0, "rad"),
    "yaw": ("attitude/psi-rad", 1.0, "rad"),
    "airspeed": ("velocities/vtrue-fps", FOOT, "m/s"),
    **{f"{axis}_speed": (f"velocities/v-{axis}-fps", FOOT, "m/s") for axis in _NED},
    **{f"wind_{axis}": (f"atmosphere/total-wind-{axis}-fps", FOOT, "m/s") for axis in _NED},
}
_TRIADS = {"accel": "m/s2", "gyro": "rad/s", "mag": "T"}
UNITS = {
    **{name: unit for name, (_, _, unit) in _COPIED.items()},
    **{f"{name}_{axis}": unit for name, unit in _TRIADS.items() for axis in "xyz"},
    **dict.fromkeys(("qw", "qx", "qy", "qz"), ""),
    **dict.fromkeys(("clearance", "ins_north_error", "ins_east_error"), "m"),
    **dict.fromkeys(("ins_north_drift", "ins_east_drift"), "m/s"),
    **dict.fromkeys(("ins_latitude", "ins_longitude"), "rad"),
}


def fly(
    flight: Flight,
    fields: Iterable[str] = (),
    seed: int = 0,
    frame: LocalFrame | None = None,
    ground: Ground | None = None,
    optional: Iterable[str] = (),
) -> Iterator[Record]:
    """Records from t = 0 without end, with all of `UNITS` and the properties among `fields`.

    `ground` and the inertial errors are in `frame`, whose origin is also the default start.
    Names in `optional` need not be properties.
    """
    start, plan = flight.start, flight.plan or [Leg(duration=60)]
    latitude, longitude = start.place((frame.latitude, frame.longitude)) if frame else start.place()
    frame, ground = frame or LocalFrame(latitude, longitude), ground or (lambda north, east: 0.0)
    height = start.height or _HEIGHT + _highest(ground, *frame.local(latitude, longitude))
    place = (math.degrees(latitude), math.degrees(longitude), height)
    period = 1 / flight.rate
    aircraft = Aircraft(flight.aircraft, (*place, start.speed, start.heading), flight.wind, period)
    fields = [*fields, *set(optional).intersection(aircraft.names())]
    named = {name: aircraft.reader(name, [*UNITS]) for name in fields if name not in UNITS}
    instruments = _Instruments(flight, aircraft, frame, ground)
    inertial = _drifting(flight.inertial, period, random.Random(f"{seed} inertial"))
    legs, end = itertools.cycle(plan), 0.0
    for count, errors in enumerate(inertial):
        t = count / flight.rate
        values = instruments.read(t, errors) | {name: read() for name, read in named.items()}
        yield Record(NAME, values, t, UNITS)
        while t >= end - 1e-9:
            leg = next(legs)
            end, height = end + leg.duration, leg.height or height
        aircraft.advance(leg.bank, height)


def _highest(ground: Ground, north: float, east: float) -> float:
    steps = range(-8000, 8001, 500)
    return max(0.0, *(float(ground(north + a, east + b)) for a in steps for b in steps))


class _Instruments:
    """What perfect sensors would read."""

    def __init__(self, flight: Flight, aircraft: Aircraft, frame: LocalFrame, ground: Ground):
        self._flight, self._frame, self._ground = flight, frame, ground
        reader = aircraft.reader
        self._copied = [(name, reader(own), unit) for name, (own, unit, _) in _COPIED.items()]
        self._forces = [reader(f"forces/fb{axis}-total-lbs") for axis in "xyz"]  # without weight
        self._mass = reader("inertia/mass-slugs")
        self._rates = [reader(f"velocities/{axis}i-rad_sec") for axis in "pqr"]
        self._spins = [reader(f"accelerations/{axis}idot-rad_sec2") for axis in "pqr"]
        self._imu = [*map(float, from_euler(*mounted(flight.imu.mounting or (0, 0, 0))))]
        radar = flight.radar.mounting
        self._beam = radar and rotate(from_euler(*mounted(radar)), (0, 0, 1))

    def read(self, t: float, errors: dict[str, float]) -> dict[str, float]:
        values = {name: read() * unit for name, read, unit in self._copied}
        if not all(map(math.isfinite, values.values())):
            raise UsageError(f"JSBSim's {self._flight.aircraft} went out of control at t = {t:g} s")
        values["yaw"] = math.remainder(values["yaw"], math.tau)
        attitude = [*map(float, from_euler(values["roll"], values["pitch"], values["yaw"]))]
        values.update(zip(("qw", "qx", "qy", "qz"), attitude, strict=True))
        for name, vector in zip(_TRIADS, self._triads(attitude), strict=True):
            x, y, z = map(float, unrotate(self._imu, vector))
            values[f"{name}_x"], values[f"{name}_y"], values[f"{name}_z"] = x, y, z
        north, east = self._frame.local(values["latitude"], values["longitude"])
        if values["altitude"] < max(self._ground(north, east), 0.0) + 3:
            problem = f"flew into the ground at t = {t:g} s, {values['altitude']:.0f} m high"
            raise UsageError(f"JSBSim's {self._flight.aircraft} {problem}; plan a greater height")
        values["clearance"] = self._clearance(attitude, north, east, values["altitude"])
        values["ins_latitude"], values["ins_longitude"] = self._frame.geodetic(
            north - errors["ins_north_error"], east - errors["ins_east_error"]
        )
        return values | errors

    def _triads(self, attitude: Sequence[float]) -> tuple[Sequence[float], ...]:
        arm, scale = self._flight.imu.lever_arm, FOOT / self._mass()
        rates, spins = [read() for read in self._rates], [read() for read in self._spins]
        parts = zip(self._forces, cross(spins, arm), cross(rates, cross(rates, arm)), strict=True)
        force = [read() * scale + along + inward for read, along, inward in parts]
        return force, rates, unrotate(attitude, self._flight.field)

    def _clearance(self, attitude: Sequence[float], north: float, east: float, up: float) -> float:
        """Straight down or, with a mounting, along the beam; NaN if that meets no ground."""
        arm = rotate(attitude, self._flight.radar.lever_arm)
        north, east, up = north + arm[0], east + arm[1], up - arm[2]
        above = float(up - self._ground(north, east))
        if not self._beam:
            return above
        (a, b, down), distance = rotate(attitude, self._beam), 0.0
        while distance < _REACH:
            stride = max(_STRIDE, above / 3)  # passes through no slope under 70 degrees
            distance, before = distance + stride, above
            above = up - down * distance - self._ground(north + a * distance, east + b * distance)
            if above <= 0:
                return float(distance + stride * above / (before - above))
        return math.nan


def _drifting(given: Inertial, period: float, rng: random.Random) -> Iterator[dict[str, float]]:
    names = [f"ins_{axis}_{kind}" for kind in ("error", "drift") for axis in _NED[:2]]
    errors, drifts, root = list(given.error), list(given.drift), math.sqrt(period)
    while True:
        yield dict(zip(names, errors + drifts, strict=True))
        for axis in range(2):
            errors[axis] += drifts[axis] * period + rng.gauss(0, given.walk * root)
            drifts[axis] += rng.gauss(0, given.drift_walk * root)
