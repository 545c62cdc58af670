"""Exact derivatives of a NumPy function, in forward mode, with dual numbers.

A `Dual` stands in for an array and carries its partial derivatives through each operation. An
operation without a rule here raises, and the caller falls back on differences.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rtpf.vector.functions import derived

# For each operand, the derivative as a function of the result and the operands.
_RULES: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    np.subtract: (lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    np.multiply: (lambda y, a, b: b, lambda y, a, b: a),
    np.divide: (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    np.power: (lambda y, a, b: b * a ** (b - 1.0), lambda y, a, b: y * np.log(a)),
    np.remainder: (lambda y, a, b: 1.0, lambda y, a, b: -np.floor(a / b)),
    np.arctan2: (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    np.copysign: (lambda y, a, b: np.sign(a) * np.sign(y), lambda y, a, b: 0.0),
    np.logaddexp: (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    np.negative: (lambda y, a: -1.0,),
    np.absolute: (lambda y, a: np.sign(a),),
    np.sqrt: (lambda y, a: 0.5 / y,),
    np.exp: (lambda y, a: y,),
    np.expm1: (lambda y, a: y + 1.0,),
    np.log: (lambda y, a: 1 / a,),
    np.log1p: (lambda y, a: 1 / (1.0 + a),),
    np.sin: (lambda y, a: np.cos(a),),
    np.cos: (lambda y, a: -np.sin(a),),
    np.tanh: (lambda y, a: 1 - y * y,),
    np.arcsinh: (lambda y, a: 1 / np.hypot(a, 1.0),),
}
_FLAT: set[Any] = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_FLAT |= {np.sign, np.floor, np.ceil, np.rint, np.trunc, np.logical_and, np.logical_or}
_FLAT |= {np.logical_not, np.logical_xor}


class Dual(NDArrayOperatorsMixin):
    """`partials` maps a variable's number to a derivative: a number, or one for each particle."""

    __slots__ = ("partials", "value")

    def __init__(self, value: Any, partials: dict[int, Any]) -> None:
        self.value, self.partials = value, partials

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if not (ufunc in _RULES or ufunc in _FLAT):
            return parts(*operands) if (parts := derived(ufunc)) else NotImplemented
        values = [primal(operand) for operand in operands]
        result = ufunc(*values)
        if ufunc in _FLAT:
            return result
        pairs = zip(operands, _RULES[ufunc], strict=True)
        return chain(result, [(x, rule(result, *values)) for x, rule in pairs if type(x) is Dual])

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if options or len(arguments) != 3:
            return NotImplemented
        first, second, third = arguments
        if function is np.clip:
            return np.minimum(np.maximum(first, second), third)
        if function is not np.where:
            return NotImplemented
        # Chosen, not multiplied by zero: the branch not taken may well be NaN.
        yes, no = (getattr(branch, "partials", {}) for branch in (second, third))
        first = primal(first)
        partials = {key: np.where(first, yes.get(key, 0.0), no.get(key, 0.0)) for key in yes | no}
        return Dual(np.where(first, primal(second), primal(third)), partials)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("a dual number cannot become an array")


def primal(operand: Any) -> Any:
    return operand.value if type(operand) is Dual else operand


def chain(result: Any, slopes: list[tuple[Any, Any]]) -> Dual:
    """The chain rule, given each operand with the result's derivative in it."""
    partials: dict[int, Any] = {}
    for operand, slope in slopes:
        for key, partial in getattr(operand, "partials", {}).items():
            partials[key] = partials[key] + slope * partial if key in partials else slope * partial
    return Dual(result, partials)
