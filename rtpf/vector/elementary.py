"""Elementary functions without branches or calls, which would keep a whole loop scalar."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpf.vector.values import (
    Value,
    add_bits,
    cast,
    fma,
    from_bits,
    primitive,
    rarely,
    shift_left,
    shift_right,
    subtract_bits,
    to_bits,
    where,
    xor_bits,
)

_LOG2 = (0.6931471803691238, 1.9082149292705877e-10)  # small multiples of the first are exact
_PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)  # likewise
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST = 2.0**-1022

# Highest power first. `benchmarks/polynomials.py` derives them.
# fmt: off
_EXP = (  # within 1e-16
    2.5100517067561994e-08, 2.762012357888969e-07, 2.7557268151821757e-06, 2.48015212220707e-05,
    0.00019841269863288475, 0.001388888891726128, 0.008333333333329997, 0.04166666666662403,
    0.16666666666666669, 0.5000000000000001,
)
_ATANH = (  # within 3e-16
    0.14616576421644387, 0.15331711346672997, 0.18182889433757515, 0.22222211130560726,
    0.28571428626001427, 0.3999999999989945, 0.666666666666667,
)
_SHORT_ATANH = (  # within 5e-14
    0.196082353787879, 0.2217424066085398, 0.28572166357462264, 0.39999994889888124,
    0.6666666667958537, 1.9999999999999472,
)
_SIN = (  # within 3e-19
    2.731441604451164e-15, -7.643970043159376e-13, 1.6058977304519656e-10, -2.5052107616873647e-08,
    2.7557319219162273e-06, -0.00019841269841254971, 0.008333333333333316, -0.16666666666666666,
)
_ATAN = (  # within 9e-16
    0.022749867857222852, -0.044832864551068725, 0.057363175465234104, -0.06649611311063386,
    0.07691054932692105, -0.09090852544683327, 0.11111109636147994, -0.14285714266090668,
    0.19999999999898374, -0.3333333333333325,
)
_CENTRE = (  # within 7e-13
    4.546450311838336e-16, 3.0363354927834854e-15, -6.350422758644277e-14, -1.0322272625003966e-14,
    3.777408911216484e-12, -1.9332393936409904e-11, -7.686498487751802e-11, 1.4921183893433219e-09,
    -5.815252612294301e-09, -4.1129866760960346e-08, 5.98887808171934e-07, -1.931031032874379e-06,
    -1.9632851315856806e-05, 0.0002640820174541804, -0.0010475115700432675, -0.008532899165564753,
    0.33963495870117244, 2.3386207100258884,
)
_TAIL = (  # within 1e-13
    3.145874175865691e-07, 1.259048400997043e-06, -5.940389561415458e-06, 4.923220189335635e-06,
    1.7768287533047515e-05, -6.729286118649796e-05, 9.653630653363234e-05, 3.408383362349859e-05,
    -0.0005020941577004249, 0.0013481406464194155, -0.0023875825177886796, 0.0035234321946775917,
    -0.005305009938049039, 0.007595620177461833, 1.4216508658102236, 4.361272855165447,
)
_FAR_TAIL = (  # within 1e-11
    -3.926701340873292e-08, 8.519957170473573e-08, -7.464530849803066e-08, 2.701977200602988e-07,
    -1.4154173713117613e-06, 6.4296547619103785e-06, -2.7831607345038206e-05, 0.0001074666697768215,
    -0.0003040987374312024, -0.000196178146394495, 1.4287806194864194, 6.858803409103834,
)
# fmt: on


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's scheme on the odd and the even powers apart, which halves the chain of latencies."""
    if len(coefficients) % 2:
        return fma(polynomial(x, coefficients[:-1]), x, coefficients[-1])
    square, (odd, even) = x * x, coefficients[:2]
    for index in range(2, len(coefficients), 2):
        odd = fma(odd, square, coefficients[index])  # type: ignore[assignment]
        even = fma(even, square, coefficients[index + 1])  # type: ignore[assignment]
    return fma(odd, x, even)


def _exp_parts(x: Value) -> tuple[Any, Any]:
    """e**x = power * (1 + rest), for x within +-708."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    left = fma(whole, -_LOG2[1], fma(whole, -_LOG2[0], x))
    power = from_bits(shift_left(add_bits(to_bits(shifted), 1023), 52))
    return power, fma(left * left, polynomial(left, _EXP), left)


def weight(x: Value) -> Any:
    """e**x for x up to 709, and zero below -708, where it would be subnormal."""
    power, rest = _exp_parts(x)
    return where(x < -708.0, 0.0, fma(power, rest, power))


def exp(x: Value) -> Any:
    subnormal = abs(x + 727.0) < 19.0
    return rarely((x > 709.0) | subnormal, primitive("@exp")(x), weight(x))


def exp2(x: Value) -> Any:
    whole = np.rint(x)
    power = from_bits(shift_left(add_bits(to_bits(whole + _ROUNDER), 1023), 52))
    return rarely(abs(x) > 1000.0, primitive("@exp2")(x), power * weight((x - whole) * math.log(2)))


def expm1(x: Value) -> Any:
    power, rest = _exp_parts(x)
    result = rarely(abs(x) > 700.0, primitive("@exp")(x) - 1.0, fma(power, rest, power - 1.0))
    return np.copysign(result, x)


def _log_parts(x: Any) -> tuple[Any, Any]:
    """log(x) = whole * log(2) + 2 * atanh(ratio)."""
    exponent = shift_right(subtract_bits(to_bits(x), _ROOT_HALF_BITS), 52)
    mantissa = from_bits(subtract_bits(to_bits(x), shift_left(exponent, 52)))
    return cast(exponent), (mantissa - 1.0) / (mantissa + 1.0)


def log_of_ordinary(x: Any) -> Any:
    """The natural logarithm of a positive, finite, normal number."""
    whole, ratio = _log_parts(x)
    square = ratio * ratio
    small = fma(ratio * square, polynomial(square, _ATANH), whole * _LOG2[1])
    return fma(whole, _LOG2[0], fma(2.0, ratio, small))


def log(x: Value) -> Any:
    odd = where(x == 0.0, -math.inf, where(x > 0.0, x, math.nan))
    value = where((x > 0.0) & (x < math.inf), log_of_ordinary(x), odd)
    return rarely((x > 0.0) & (x < _SMALLEST), primitive("@log")(x), value)


def log2(x: Value) -> Any:
    whole, ratio = _log_parts(x)
    square = ratio * ratio
    rest = fma(ratio * square, polynomial(square, _ATANH), 2.0 * ratio)
    ordinary = (x >= _SMALLEST) & (x < math.inf)
    return rarely(~ordinary, primitive("@log2")(x), fma(rest, 1 / math.log(2), whole))


def _sine(x: Value, offset: float) -> Any:
    """sin(x + offset * pi), for an offset of 0 or 1/2."""
    shifted = fma(x, 1 / math.pi, offset) + _ROUNDER
    halves, rest = (shifted - _ROUNDER) - offset, x
    for part in _PI:
        rest = fma(halves, -part, rest)
    square = rest * rest
    sine = fma(rest * square, polynomial(square, _SIN), rest)
    # Never past one, or the arccos of a cosine could be NaN.
    sine = np.copysign(where(abs(sine) > 1.0, 1.0, sine), rest)
    return from_bits(xor_bits(to_bits(sine), shift_left(to_bits(shifted), 63)))


def sin(x: Value) -> Any:
    return rarely(abs(x) > 1e7, primitive("@sin")(x), _sine(x, 0.0))


def cos(x: Value) -> Any:
    return rarely(abs(x) > 1e7, primitive("@cos")(x), _sine(x, 0.5))


def arctan2(y: Any, x: Any) -> Any:
    y, x = cast(y), cast(x)
    steep = abs(y) > abs(x)
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    # Past a sixteenth of a turn, measure from the diagonal.
    far = small > math.tan(math.pi / 8) * large
    ratio = where(far, small - large, small) / where(far, small + large, large)
    square = ratio * ratio
    angle = fma(ratio * square, polynomial(square, _ATAN), ratio) + where(far, math.pi / 4, 0.0)
    angle = where(steep, math.pi / 2 - angle, angle)
    angle = np.copysign(where(x < 0.0, math.pi - angle, angle), y)
    return rarely(~((large > 0.0) & (large < 1e307)), primitive("@atan2")(y, x), angle)


def tail_depth(u: Value) -> Any:
    """-log(4 u (1 - u)), less 3.125, to twelve digits."""
    whole, ratio = _log_parts(fma(-4.0, u, 4.0) * u)
    negated = [-each for each in _SHORT_ATANH]
    return fma(ratio, polynomial(ratio * ratio, negated), fma(whole, -math.log(2), -3.125))


def normal_quantile(u: Value, depth: Value | None = None) -> Any:
    """The inverse of the standard normal CDF, for u in (0, 1), in the variables of Giles 2010."""
    depth = tail_depth(u) if depth is None else depth
    root = np.sqrt(depth + 3.125)
    tail = where(root < 4.0, polynomial(root - 3.25, _TAIL), polynomial(root - 5.0, _FAR_TAIL))
    return fma(2.0, u, -1.0) * rarely(depth > 3.125, tail, polynomial(depth, _CENTRE))
