"""Expressions in the few operations that a processor has for vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from rtpf.vector.symbols import Symbol

FLOAT, INTEGER, FLAG = "double", "i64", "i1"


class Value(Symbol):
    """An `operation` of `operands`. It is `uniform` if it is the same for all particles.

    `detail` is a literal's value or the place of an input.
    """

    __slots__ = ("detail", "kind", "operands", "operation", "uniform")
    uniform: bool

    def __init__(
        self,
        operation: str,
        operands: tuple[Value, ...],
        kind: str = FLOAT,
        detail: Any = None,
        uniform: bool | None = None,
    ) -> None:
        self.operation, self.operands, self.kind, self.detail = operation, operands, kind, detail
        self.uniform = all(each.uniform for each in operands) if uniform is None else uniform

    def apply(self, function: Any, operands: tuple[Any, ...]) -> Any:
        from rtpf.vector.functions import lowered

        known = all(isinstance(each, Value | Real | np.bool_) for each in operands)
        return lowered(function)(*operands) if known else NotImplemented

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return self.apply(function, operands)


def row(index: int) -> Value:
    """One of the cloud's numbers for each particle."""
    return Value("row", (), detail=index, uniform=False)


def scratch(index: int | None, kind: str = FLOAT) -> Value:
    """A number for each particle that is not kept."""
    return Value("scratch", (), kind, index, uniform=False)


def slot(index: int) -> Value:
    """A number that goes with the block of particles."""
    return Value("slot", (), detail=index, uniform=False)


def constant(index: int) -> Value:
    """A number that is given anew for each run."""
    return Value("constant", (), detail=index)


def cast(value: Any, kind: str = FLOAT) -> Value:
    if not isinstance(value, Value):
        plain = {FLOAT: float, INTEGER: int, FLAG: bool}[kind](value)
        return Value("literal", (), kind, plain)
    if value.kind == kind:
        return value
    if kind == FLAG:
        return compare("une")(value, 0.0)
    return Value("uitofp" if value.kind == FLAG else _CASTS[kind], (value,), kind)


_CASTS = {FLOAT: "sitofp", INTEGER: "fptosi"}


def primitive(operation: str, kind: str = FLOAT, result: str | None = None) -> Callable[..., Value]:
    return lambda *operands: Value(
        operation, tuple(cast(each, kind) for each in operands), result or kind
    )


def compare(condition: str) -> Callable[..., Value]:
    return primitive(f"fcmp {condition}", FLOAT, FLAG)


fma = primitive("@fmuladd")
to_bits = primitive("bitcast", FLOAT, INTEGER)
from_bits = primitive("bitcast", INTEGER, FLOAT)
add_bits, subtract_bits, xor_bits, shift_left, shift_right = (
    primitive(name, INTEGER) for name in ("add", "sub", "xor", "shl", "ashr")
)


def where(condition: Any, yes: Any, no: Any, operation: str = "select") -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, yes, no)
    if not isinstance(condition, Value):
        return yes if condition else no
    kind = FLAG if is_flag(yes) and is_flag(no) else FLOAT
    return Value(operation, (cast(condition, FLAG), cast(yes, kind), cast(no, kind)), kind)


def rarely(condition: Value, yes: Value, no: Value) -> Any:
    """Like `where`, but `yes` is worked out only for a vector that needs it."""
    return where(condition, yes, no, "rarely")


def is_flag(value: Any) -> bool:
    return value.kind == FLAG if isinstance(value, Value) else isinstance(value, bool | np.bool_)


def take(table: Any, index: Any, ahead: int = 0) -> Any:
    """Entry `index` + `ahead`, which must be there, of a flat array or of the one at an address."""
    if not isinstance(index, Value):
        return table[np.asarray(index).astype(int) + ahead]
    if isinstance(table, np.ndarray):
        table = Value("table", (), INTEGER, table)
    return Value("load", (cast(table, INTEGER), cast(index, INTEGER)), detail=ahead)


def in_python(
    call: Callable[..., Any], operands: Sequence[Any], count: int, cause: str
) -> list[Value]:
    """What `call(context, inputs, outputs)` writes into `count` arrays, between two kernels."""
    gap = Value("python", tuple(map(cast, operands)), detail=(call, [], cause), uniform=False)
    gap.detail[1].extend(Value("scratch", (gap,)) for _ in range(count))
    return list(gap.detail[1])
