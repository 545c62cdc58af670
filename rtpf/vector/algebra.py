"""Small matrices as lists of rows, whose entries are numbers, arrays over particles or `Value`s."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from rtpf.vector.values import Value, cast, fma, where

Vector: TypeAlias = list[Any]
Matrix: TypeAlias = list[Vector]

_LARGE = 12  # rows, from which a root is found in loops
_TURN = 2 * math.pi
LOG_ROOT_TURN = 0.5 * math.log(_TURN)


def is_zero(entry: Any) -> bool:
    """Whether it is zero by structure."""
    return isinstance(entry, float) and entry == 0.0


def dot(a: Sequence[Any], b: Sequence[Any], total: Any = 0.0) -> Any:
    """total + a . b, over as many entries as the shorter has."""
    for x, y in zip(a, b, strict=False):
        product = 0.0 if is_zero(x) or is_zero(y) else x * y
        if type(product) is Value and product.operation == "fmul" and not is_zero(total):
            total = fma(*product.operands, total)
        elif not is_zero(product):
            total = total + product
    return total


def product(left: Matrix, right: Matrix) -> Matrix:
    return [[dot(row, column) for column in zip(*right, strict=True)] for row in left]


def applied(matrix: Matrix, vector: Vector, offsets: Sequence[Any]) -> Vector:
    """offsets + matrix @ vector."""
    return [dot(row, vector, offset) for row, offset in zip(matrix, offsets, strict=True)]


def triangularise(spread: Matrix) -> Matrix:
    """Lower triangular L with L L' = spread spread', by modified Gram-Schmidt.

    A row that depends on those above it gets a zero column.
    """
    if len(spread) >= _LARGE and any(type(x) is Value for row in spread for x in row):
        return _in_loops(spread)
    rows, lower = list(spread), [[0.0] * len(spread) for _ in spread]
    for index, own in enumerate(lower):
        squares = dot(rows[index], rows[index])
        if is_zero(squares):
            continue
        own[index] = where(squares > 1e-26 * dot(own, own), np.sqrt(squares), 0.0)
        gain = 1.0 / where(own[index] > 0.0, own[index], math.inf)
        unit = [each * gain for each in rows[index]]
        for below in range(index + 1, len(rows)):
            lower[below][index] = share = dot(rows[below], unit)
            rows[below] = applied([[each] for each in unit], [-share], rows[below])
    return lower


def _in_loops(spread: Matrix) -> Matrix:
    size = len(spread)
    columns = [each for each in zip(*spread, strict=True) if not all(map(is_zero, each))]
    entries = tuple(cast(column[row]) for row in range(size) for column in columns)
    root = Value("lower", entries, detail=size)
    return [
        [Value("element", (root,), detail=i * size + j) if j <= i else 0.0 for j in range(size)]
        for i in range(size)
    ]


def whiten(lower: Matrix, vector: Vector, level: Any = 0.0) -> tuple[Vector, Any]:
    """The solution with the top left of `lower`, and level + log N(vector; 0, lower lower')."""
    solved: Vector = []
    level = level - len(vector) * LOG_ROOT_TURN
    for index, entry in enumerate(vector):
        pivot = lower[index][index]
        solved.append(dot([-each for each in lower[index][:index]], solved, entry) * (1.0 / pivot))
        level = level - np.log(pivot)
    return solved, dot([dot(solved, solved)], [-0.5], level)


def wrap(angle: Any) -> Any:
    """The same direction in [-pi, pi]. Numba's loops need their own, in `kernels.compiler`."""
    return dot([np.rint(angle * (1 / _TURN))], [-_TURN], angle)
