"""NumPy's functions as expressions of `Value`s."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rtpf.vector import elementary
from rtpf.vector.symbols import Untraceable
from rtpf.vector.values import FLAG, Value, cast, compare, is_flag, primitive, rarely, where

_both, _either, _differ = (primitive(name, FLAG) for name in ("and", "or", "xor"))


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Value) and value == number


# Plain zeros and ones are a matrix's structure, and cost nothing. A model's own numbers never
# come here as plain ones, so it keeps the NaN of 0 * inf.
def _add(a: Any, b: Any) -> Any:
    if is_flag(a) and is_flag(b):
        return _either(a, b)
    return cast(b) if _is(a, 0) else cast(a) if _is(b, 0) else primitive("fadd")(a, b)


def _multiply(a: Any, b: Any) -> Any:
    if is_flag(a) and is_flag(b):
        return _both(a, b)
    if _is(a, 0) or _is(b, 0):
        return 0.0
    return cast(b) if _is(a, 1) else cast(a) if _is(b, 1) else primitive("fmul")(a, b)


def _power(base: Any, exponent: Any) -> Any:
    if _is(exponent, 0.5) or _is(exponent, -0.5):
        return np.sqrt(base) if exponent > 0 else 1.0 / np.sqrt(base)
    if not isinstance(exponent, Value) and exponent in range(-8, 9):
        product = math.prod([cast(base)] * abs(int(exponent)))
        return cast(product) if exponent >= 0 else 1.0 / product
    base, exponent = cast(base), cast(exponent)
    power = exponent * elementary.log_of_ordinary(base)
    ordinary = (base > 1e-300) & (base < 1e300) & (abs(power) < 700.0)
    return rarely(~ordinary, primitive("@pow")(base, exponent), elementary.weight(power))


def _remainder(a: Any, b: Any) -> Any:
    rest = primitive("@fma")(-np.floor(a / b), b, a)
    # The quotient may have been rounded up to a whole number.
    return where(rest * b < 0.0, rest + b, rest)


def _log1p(x: Any) -> Any:
    total = 1.0 + x  # the ratio undoes its rounding (Goldberg 1991)
    return np.where((total == 1.0) | (x == math.inf), x, np.log(total) * (x / (total - 1.0)))


def _tanh(x: Any) -> Any:
    fall = np.expm1(-2.0 * abs(x))
    return np.where(x < 0.0, fall, -fall) / (fall + 2.0)


def _sinh(x: Any) -> Any:
    return 0.5 * (np.expm1(x) - np.expm1(-x))


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.where(a == b, 1.0, np.exp(-abs(a - b))))


# In terms of other NumPy functions, so that these also serve for derivatives.
DERIVED: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1.0 / x,
    np.fabs: abs,
    np.float_power: np.power,
    np.hypot: lambda a, b: np.sqrt(a * a + b * b),
    np.cbrt: lambda x: np.sign(x) * abs(x) ** (1 / 3),
    np.exp2: lambda x: np.exp(x * math.log(2)),
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    np.log1p: _log1p,
    np.logaddexp: _logaddexp,
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arctan: lambda x: np.arctan2(x, 1.0),
    np.arcsin: lambda x: np.arctan2(x, np.sqrt((1.0 - x) * (1.0 + x))),
    np.arccos: lambda x: np.arctan2(np.sqrt((1.0 - x) * (1.0 + x)), x),
    np.sinh: _sinh,
    np.cosh: lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    np.tanh: _tanh,
    np.arctanh: lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    np.radians: lambda x: x * (math.pi / 180),
    np.degrees: lambda x: x * (180 / math.pi),
    np.deg2rad: np.radians,
    np.rad2deg: np.degrees,
    np.maximum: lambda a, b: np.where((a > b) | (a != a), a, b),
    np.minimum: lambda a, b: np.where((a < b) | (a != a), a, b),
    np.fmax: lambda a, b: np.where((a > b) | (b != b), a, b),
    np.fmin: lambda a, b: np.where((a < b) | (b != b), a, b),
    np.sign: lambda x: np.where(x > 0.0, 1.0, np.where(x < 0.0, -1.0, x)),
    np.heaviside: lambda x, at: np.where(x == 0.0, at, 0.5 * (np.sign(x) + 1.0)),
    np.floor_divide: lambda a, b: np.rint((a - np.remainder(a, b)) / b),
    np.fmod: lambda a, b: np.sign(a) * np.remainder(abs(a), abs(b)),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
}

_LOWERED: dict[Any, Callable[..., Any]] = DERIVED | {
    np.add: _add,
    np.subtract: lambda a, b: cast(a) if _is(b, 0) else primitive("fsub")(a, b),
    np.multiply: _multiply,
    np.divide: primitive("fdiv"),
    np.negative: primitive("fneg"),
    np.absolute: primitive("@fabs"),
    np.sqrt: primitive("@sqrt"),
    np.rint: primitive("@rint"),
    np.floor: primitive("@floor"),
    np.ceil: primitive("@ceil"),
    np.trunc: primitive("@trunc"),
    np.copysign: primitive("@copysign"),
    np.power: _power,
    np.remainder: _remainder,
    np.exp: lambda x: elementary.exp(cast(x)),
    np.expm1: lambda x: elementary.expm1(cast(x)),
    np.log: lambda x: elementary.log(cast(x)),
    np.sin: lambda x: elementary.sin(cast(x)),
    np.cos: lambda x: elementary.cos(cast(x)),
    np.arctan2: elementary.arctan2,
    np.less: compare("olt"),
    np.less_equal: compare("ole"),
    np.greater: compare("ogt"),
    np.greater_equal: compare("oge"),
    np.equal: compare("oeq"),
    np.not_equal: compare("une"),
    np.logical_and: _both,
    np.bitwise_and: _both,
    np.logical_or: _either,
    np.bitwise_or: _either,
    np.logical_xor: _differ,
    np.bitwise_xor: _differ,
    np.logical_not: lambda x: _differ(x, True),
    np.invert: lambda x: _differ(x, True),
    np.where: where,
}


def lowered(function: Any) -> Callable[..., Any]:
    if function not in _LOWERED:
        raise Untraceable(name_of(function))
    return _LOWERED[function]


def name_of(function: Any) -> str:
    return ("np." if hasattr(np, function.__name__) else "") + str(function.__name__)
