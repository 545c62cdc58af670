"""NumPy's functions as expressions of `Value`s."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rtpf.vector import elementary
from rtpf.vector.special import special
from rtpf.vector.symbols import Untraceable
from rtpf.vector.values import FLAG, Value, cast, compare, is_flag, primitive, rarely, where

_both, _either, _differ = (primitive(name, FLAG) for name in ("and", "or", "xor"))


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Value) and value == number


# Plain zeros and ones are a matrix's structure, and cost nothing. A model's own numbers never
# come here as plain ones, so it keeps the NaN of 0 * inf.
def _add(a: Any, b: Any) -> Any:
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
    a, b = cast(a), cast(b)
    whole = np.floor(a / b)
    ordinary = (abs(whole) < 2.0**52) & (abs(b) < math.inf)
    rest = rarely(~ordinary, primitive("frem")(a, b), primitive("@fma")(-whole, b, a))
    # The quotient may have been rounded up to a whole number.
    return np.copysign(where(rest * np.copysign(1.0, b) < 0.0, rest + b, rest), b)


def _floor_divide(a: Any, b: Any) -> Any:
    rest, ratio = np.fmod(a, b), a / b
    whole = np.rint((a - rest) / b) - 1.0 * (rest * np.copysign(1.0, b) < 0.0)
    return np.where(b == 0.0, ratio, np.copysign(whole, ratio))


def _hypot(a: Any, b: Any) -> Any:
    a, b = cast(a), cast(b)
    squares = a * a + b * b
    scale = where(squares > 1.0, 2.0**-600, 2.0**600)
    scaled = np.sqrt(np.square(a * scale) + np.square(b * scale)) / scale
    odd = where(np.isinf(a) | np.isinf(b), math.inf, scaled)
    return rarely(~((squares > 1e-290) & (squares < math.inf)), odd, np.sqrt(squares))


def _log10(x: Any) -> Any:
    """Exact at powers of ten, since its result is often rounded down."""
    result = np.log(x) / math.log(10)
    whole = np.rint(result)
    return where(abs(result - whole) < 3e-16 * abs(whole), whole, result)


def _log1p(x: Any) -> Any:
    total = 1.0 + x  # the ratio undoes its rounding (Goldberg 1991)
    return np.where((total == 1.0) | (x == math.inf), x, np.log(total) * (x / (total - 1.0)))


def _tanh(x: Any) -> Any:
    fall = np.expm1(-2.0 * abs(x))
    return np.copysign(fall / (fall + 2.0), x)


def _sinh(x: Any) -> Any:
    half = np.expm1(0.5 * x) - np.expm1(-0.5 * x)  # the whole would overflow too soon
    return half * (0.5 * (np.exp(0.5 * x) + np.exp(-0.5 * x)))


def _arcsinh(x: Any) -> Any:
    size = abs(x)
    near = np.log1p(size + x * x / (1.0 + np.sqrt(1.0 + x * x)))
    return np.copysign(np.where(size > 1e8, np.log(size) + math.log(2), near), x)


def _arccosh(x: Any) -> Any:
    near = np.log1p((x - 1.0) + np.sqrt(x - 1.0) * np.sqrt(x + 1.0))
    return np.where(x > 1e8, np.log(x) + math.log(2), near)


def _cbrt(x: Any) -> Any:
    root = np.copysign(abs(x) ** (1 / 3), x)
    better = root + (x / (root * root) - root) / 3.0  # a step of Newton's
    return np.where(np.isnan(better), root, better)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.where(a == b, 1.0, np.exp(-abs(a - b))))


def _logaddexp2(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.where(a == b, 1.0, np.log1p(np.exp2(-abs(a - b))) / math.log(2))


# In terms of other NumPy functions, so that these also serve for derivatives.
DERIVED: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1.0 / x,
    np.fabs: abs,
    np.float_power: np.power,
    np.hypot: lambda a, b: np.sqrt(a * a + b * b),
    np.cbrt: _cbrt,
    np.exp2: lambda x: np.exp(x * math.log(2)),
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    np.log1p: _log1p,
    np.logaddexp: _logaddexp,
    np.logaddexp2: _logaddexp2,
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arctan: lambda x: np.arctan2(x, 1.0),
    np.arcsin: lambda x: np.arctan2(x, np.sqrt((1.0 - x) * (1.0 + x))),
    np.arccos: lambda x: np.arctan2(np.sqrt((1.0 - x) * (1.0 + x)), x),
    np.sinh: _sinh,
    np.cosh: lambda x: 1.0 + 2.0 * np.sinh(0.5 * x) ** 2,
    np.arcsinh: _arcsinh,
    np.arccosh: _arccosh,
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
    np.sign: lambda x: np.where(x > 0.0, 1.0, np.where(x < 0.0, -1.0, abs(x))),
    np.signbit: lambda x: np.copysign(1.0, x) < 0.0,
    np.heaviside: lambda x, at: np.where(x == 0.0, at, 0.5 * (np.sign(x) + 1.0)),
    np.floor_divide: _floor_divide,
    np.fmod: lambda a, b: np.copysign(1.0, a) * np.remainder(abs(a), abs(b)),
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
    np.hypot: _hypot,
    np.exp2: lambda x: elementary.exp2(cast(x)),
    np.log2: lambda x: elementary.log2(cast(x)),
    np.log10: _log10,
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


_BITWISE = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert}
_TESTS: set[Any] = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_TESTS |= {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}
_TESTS |= {np.isnan, np.isinf, np.isfinite, np.signbit}


def derived(function: Any) -> Callable[..., Any] | None:
    return DERIVED.get(function) or special(function)


def lowered(function: Any) -> Callable[..., Any]:
    if not (found := _LOWERED.get(function) or special(function)):
        raise Untraceable(name_of(function))
    return found


def gives_mask(function: Any, masks: list[bool]) -> bool:
    """Whether the result holds truth values, given which operands do.

    Arithmetic on masks alone is refused: their sum is an `or`, but a count within np.sum.
    """
    if function is np.where:
        return all(masks[1:])
    if function in _TESTS or not isinstance(function, np.ufunc):
        return function in _TESTS
    if all(masks) and function not in (*_BITWISE, np.multiply, np.maximum, np.minimum):
        raise Untraceable(f"{name_of(function)} of masks alone")
    if function in _BITWISE and not all(masks):
        raise Untraceable(f"{name_of(function)} of numbers")
    return all(masks)


def name_of(function: Any) -> str:
    return ("np." if hasattr(np, function.__name__) else "") + str(function.__name__)
