"""Units, as files and autopilots spell them, and their sizes in SI and radians."""

import difflib
import math
import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

_DEG, _G, _KNOT = math.pi / 180, 9.80665, 1852 / 3600

_SIZES: dict[str, dict[str, float]] = {  # by the SI unit, then by the spellings of each size
    "1": {"1 count counts LSB lsb raw satellites instance": 1, "%": 1e-2, "d%": 1e-3, "c%": 1e-4},
    "m": {"m metre metres meter meters": 1, "km": 1e3, "dam": 10, "dm": 0.1, "cm": 1e-2}
    | {"mm": 1e-3, "ft feet": 0.3048, "in": 0.0254, "mi": 1609.344, "nmi NM": 1852},
    "s": {"s sec secs second seconds": 1, "ds": 0.1, "cs": 1e-2, "min": 60, "h hr": 3600}
    | {"ms msec millis milliseconds": 1e-3, "us usec micros microseconds": 1e-6, "ns": 1e-9}
    | {"day": 86_400, "week": 604_800},
    "rad": {"rad radian radians": 1, "mrad": 1e-3, "rev": math.tau, "cdeg": _DEG / 100}
    | {"deg degree degrees degheading deglatitude deglongitude": _DEG, "ddeg": _DEG / 10}
    | {"mdeg": _DEG / 1e3, "degE5": _DEG / 1e5, "degE7": _DEG / 1e7},
    "1/s": {"Hz": 1, "kHz": 1e3, "MHz": 1e6},
    "m/s": {"kt kts kn knot knots": _KNOT, "kph": 1 / 3.6, "mph": 0.44704, "mps": 1}
    | {"fps": 0.3048, "fpm": 0.3048 / 60},
    "rad/s": {"dps": _DEG, "mdps": _DEG / 1e3, "rpm RPM": math.tau / 60},
    "m/s/s": {"g": _G, "mg mG": _G / 1e3},
    "Pa": {"Pa": 1, "hPa mbar": 100, "kPa": 1e3, "MPa": 1e6, "bar": 1e5, "atm": 101_325}
    | {"psi": 6894.757293168, "psf": 47.88025898, "inHg": 3386.389, "mmHg": 133.322387415},
    "T": {"T tesla": 1, "mT": 1e-3, "uT": 1e-6, "nT": 1e-9, "gauss Gauss": 1e-4}
    | {"mgauss mGauss": 1e-7},
    "K": {"K degC": 1, "cdegC": 1e-2, "degF degR": 5 / 9},
    "V": {"V": 1, "cV": 1e-2, "mV": 1e-3},
    "A": {"A": 1, "cA": 1e-2, "mA": 1e-3},
    "A*s": {"Ah": 3600, "mAh": 3.6},
    "kg": {"kg": 1, "lb": 0.45359237},
    "N": {"N": 1, "kN": 1e3, "lbf": 4.4482216152605},
    "J": {"J": 1, "hJ": 100, "Wh": 3600},
    "J/s": {"W": 1, "kW": 1e3},
}
_KNOWN = {
    name: (size, base)
    for base, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
}
_ZEROS = {"degC": 273.15, "cdegC": 273.15, "degF": 459.67 * 5 / 9}  # K
_PLAIN = str.maketrans({"µ": "u", "μ": "u", "°": "deg", "º": "deg", "²": "2", "³": "3", "·": "*"})
_FACTOR = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d\d?)?) +(.+)")
_POWER = re.compile(r"(\D+?)\^?(-?[1-3])")


class Unit(NamedTuple):
    """A value in SI is `scale` times the given one, plus `offset`.

    Units of the same quantity have the same `kind`.
    """

    scale: float
    offset: float
    kind: frozenset[tuple[str, int]]


@lru_cache(maxsize=1024)
def unit(name: str) -> Unit:
    """Such as "ft", "cm/s", "m/s^2" or "0.1 deg". An unknown one is a ValueError."""
    text, scale, powers = name.strip().translate(_PLAIN), 1.0, Counter[str]()
    if factored := _FACTOR.fullmatch(text):
        scale, text = float(factored[1]), factored[2]
    for part, power in _parts(text):
        if part not in _KNOWN or len(text) > 40:
            raise ValueError(f"the unit {name!r} is not known{_close(text, part)}")
        size, base = _KNOWN[part]
        scale *= size**power
        for each, times in _parts(base):
            powers[each] += power * times
    kind = frozenset((base, power) for base, power in powers.items() if power and base != "1")
    return Unit(scale, _ZEROS.get(text, 0.0), kind)


def is_unit(name: str, like: str | None = None) -> bool:
    """Whether it is known and, if `like` is given, measures the same."""
    try:
        return unit(name).kind == unit(like or name).kind
    except ValueError:
        return False


def is_same(name: str, other: str) -> bool:
    first, second = unit(name), unit(other)
    return first[1:] == second[1:] and math.isclose(first.scale, second.scale)


class Declared(str):
    """A unit that a header or a rig has written beside a field, which a map must not contradict.

    It may overrule any other: autopilots' logs state wrong ones, and some are rtpf's guesses.
    """


def declared(name: str) -> str:
    """A `Declared`, unless it is unknown or says only that the number is raw."""
    return Declared(name) if is_unit(name) and not is_same(name, "1") else name


def _parts(text: str) -> list[tuple[str, int]]:
    parts = []
    for sign, part in re.findall(r"([/*]?)([^/*]*)", text)[:-1] or [("", "")]:
        raised = None if part in _KNOWN else _POWER.fullmatch(part.strip())
        part, power = (raised[1], int(raised[2])) if raised else (part.strip(), 1)
        parts.append((part, -power if sign == "/" else power))
    return parts


def _close(text: str, part: str) -> str:
    hints = {"C": ["degC"], "F": ["degF"], "G": ["g", "gauss"]}
    alike = [each for each in _KNOWN if each.lower() == part.lower()]
    close = hints.get(part) or alike or difflib.get_close_matches(part[:40], _KNOWN, cutoff=0.5)
    spelt = [text.replace(part, each) for each in close]
    return f" (did you mean {' or '.join(spelt)}?)" if spelt else ""
