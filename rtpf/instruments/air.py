"""Air data: static pressure and airspeed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.result import Calibration
from rtpf.fields import number
from rtpf.instruments.base import Column, Data, Instrument, positive, report, select, stack
from rtpf.instruments.curves import READING, REFERENCE, TEMPERATURE, Affine, Polynomial
from rtpf.instruments.function import solve

_WIND = 10.0  # m/s, the deviation of a wind that the flight does not reveal


class Barometer(Affine):
    """reading = scale * pressure + bias + temperature_1 * (temperature - temperature_origin).

    The reference is a pressure, or else an `altitude` in metres, which the standard atmosphere
    turns into a pressure in the unit of `sea_level`.
    """

    hints = ("baro", "pressure", "press", "static")

    def __init__(self, sea_level: float = 101325.0, temperature_origin: float = 0.0) -> None:
        Polynomial.__init__(self, 1, origin={"temperature": temperature_origin})
        self.sea_level = positive(sea_level, "sea_level")
        self.columns = (
            READING._replace(aliases=(*READING.aliases, "pressure", "baro")),
            REFERENCE._replace(optional=True, aliases=(*REFERENCE.aliases, "reference_pressure")),
            Column("altitude", True, True, aliases=("reference_altitude", "alt", "height")),
            TEMPERATURE,
        )

    def pressure(self, altitude: Any) -> Any:
        """The standard atmosphere up to 20 km of geopotential `altitude`."""
        lower = (1 - 0.0065 * np.minimum(altitude, 11_000.0) / 288.15) ** 5.25588
        return self.sea_level * lower * np.exp(-np.maximum(altitude - 11_000.0, 0.0) / 6341.62)

    def _fit(self, data: Data) -> Calibration:
        if "reference" in data:
            return super()._fit(data)
        if "altitude" not in data:
            raise ValueError("a barometer needs the column 'reference' (a pressure) or 'altitude'")
        return super()._fit(data | {"reference": self.pressure(data["altitude"])})


class Pitot(Instrument):
    """reading = scale * q + bias, for the airspeed q, or the dynamic pressure if it `reads` that.

    `reads` is "airspeed" or "pressure"; `density` is the air's, in kg/m³.

    The reference is the true airspeed, or else the velocity over ground in a steady, level wind,
    which is fitted too. A flight at one airspeed cannot tell a bias from the scale, so then
    `bias` is taken as given: it is what the sensor reads in still air.
    """

    names = ("bias", "scale", "wind_north", "wind_east")
    hints = ("pitot", "airspeed", "arspd", "ias", "dp")
    columns = (
        READING._replace(aliases=(*READING.aliases, "airspeed", "pressure", "dp", "pitot")),
        REFERENCE._replace(optional=True, aliases=(*REFERENCE.aliases, "reference_airspeed")),
        Column("velocity_north", True, True, aliases=("vn", "v_north", "vel_n")),
        Column("velocity_east", True, True, aliases=("ve", "v_east", "vel_e")),
        Column("velocity_down", True, True, aliases=("vd", "v_down", "vel_d")),
    )

    def __init__(self, reads: str = "airspeed", density: float = 1.225, bias: float = 0.0) -> None:
        if reads not in ("airspeed", "pressure"):
            raise ValueError(f"'reads' must be 'airspeed' or 'pressure', not {reads!r}")
        self.reads, self.density = reads, positive(density, "density")
        self.bias = number(bias, "bias")

    def _ideal(self, airspeed: Any) -> Any:
        return airspeed if self.reads == "airspeed" else 0.5 * self.density * airspeed**2

    def expected(self, p: Any, airspeed: Any) -> Any:
        """The reading without noise. `p` has the parameters as attributes, like `step.p`."""
        return p.scale * self._ideal(airspeed) + getattr(p, "bias", self.bias)

    def _fit(self, data: Data) -> Calibration:
        if "reference" in data:
            return Affine()._fit(data | {"reference": self._ideal(data["reference"])})
        ground = stack(data, ["velocity_north", "velocity_east"])
        if ground is None:
            raise ValueError(
                "a pitot needs the column 'reference' (an airspeed), "
                "or 'velocity_north' and 'velocity_east'"
            )
        # On the ground the air does not come from ahead.
        speed = np.hypot(*ground.T)
        flying = speed > max(0.25 * float(np.quantile(speed, 0.98)), 1.0)
        if flying.sum() < 10:
            raise ValueError("a pitot needs at least 10 rows in which the aircraft moves")
        return self._in_wind(select(data, flying), ground[flying] / speed[flying, None])

    def _in_wind(self, data: Data, course: Floats) -> Calibration:
        def predict(p: Floats, rows: Data) -> Floats:
            level = np.hypot(rows["velocity_north"] - p[1], rows["velocity_east"] - p[2])
            airspeed = np.hypot(level, rows.get("velocity_down", 0.0))
            return np.asarray(p[0] * self._ideal(airspeed) + self.bias)

        # Wind shows only along directions in which the course varies by more than its noise.
        variances, axes = np.linalg.eigh(np.cov(course.T))
        seen = variances > 0.03
        basis = np.zeros((3, 1 + seen.sum()))
        basis[0, 0], basis[1:, 1:] = 1.0, axes[:, seen]
        unit = predict(np.array([1.0, 0.0, 0.0]), data) - self.bias
        start = np.zeros(basis.shape[1])
        start[0] = np.median((data["reading"] - self.bias) / unit)
        free = np.full(len(start), np.inf)
        solution = solve(lambda p, rows: predict(basis @ p, rows), data, start, free).linear(basis)
        now = np.mean(predict(solution.mean, data) - self.bias)
        for axis in axes.T[~seen]:
            blown = [predict(solution.mean + np.r_[0, way * axis], data) for way in (-_WIND, _WIND)]
            change = np.mean(blown[0] - blown[1]) / 2 / now * solution.mean[0]
            solution = solution.blinded(np.r_[change, _WIND * axis][None])
        scale = abs(solution.mean[0]) or 1.0
        return report(
            self.names[1:],
            solution,
            precise=solution.cov[0, 0] < (0.05 * scale) ** 2,
            advice="Fly full circles, so that the wind can be told from the scale.",
            units=np.array([scale, _WIND, _WIND]),
        )

    def correct(self, calibration: Calibration, columns: Mapping[str, ArrayLike]) -> Data:
        """The true `reading`, and the `airspeed` that it means."""
        value = calibration.value
        ideal = (np.asarray(columns["reading"]) - value.get("bias", self.bias)) / value["scale"]
        if self.reads == "airspeed":
            return {"reading": ideal, "airspeed": ideal}
        return {"reading": ideal, "airspeed": np.sqrt(2 * np.maximum(ideal, 0) / self.density)}
