"""Recording what a model's function does with its particles.

The function is run again for every step, on symbols. Plain numbers that it uses become that
step's constants, so no kernel holds one and none can go stale; and plain Python may decide what
it does. Symbols remember what was done with them before, so that the same operations end at the
same symbols, by which the kernel is found.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from rtpf.vector.functions import lowered, name_of
from rtpf.vector.symbols import Symbol, Untraceable, elementwise

MOST_SYMBOLS = 50_000
_LONGEST_TABLE = 4096
_PLAIN = frozenset({float, int, np.float64})


class Tape:
    """What the symbols of one function share."""

    def __init__(self) -> None:
        self.constants: list[float] = []
        self.size = 0
        self.root = Node("root", (), self)

    def constant(self, number: Any) -> int:
        """A number's place among the constants, counted from one."""
        if type(number) not in _PLAIN and not isinstance(number, Real | np.bool_):
            raise Untraceable(f"a {type(number).__name__} together with particles")
        self.constants.append(float(number))
        return len(self.constants)


class Fixed:
    """A number that is part of the structure."""

    def __init__(self, value: float) -> None:
        self.value = value


def _arithmetic(function: Any, index: int, reflected: bool) -> Callable[..., Any]:
    """These are most of a model, and run at every step, so they take the shortest way."""

    def method(self: Node, other: Any) -> Any:
        if type(other) is not Node:
            if type(other) not in _PLAIN:
                return function(other, self) if reflected else function(self, other)
            constants = self.constants
            constants.append(other)
            other = len(constants)
        try:
            return self.quick[index][other]
        except KeyError:
            operands = (other, self) if reflected else (self, other)
            node = self.quick[index][other] = Node(function, operands, self.tape)
            return node

    return method


class Node(Symbol):
    """`function` of `operands`: other nodes, places of constants, or `Fixed` numbers."""

    __slots__ = ("constants", "function", "operands", "others", "quick", "tape")
    shape, ndim, size, dtype = (1,), 1, 1, np.dtype(float)

    def __init__(self, function: Any, operands: tuple[Any, ...], tape: Tape) -> None:
        self.function, self.operands, self.tape = function, operands, tape
        self.constants = tape.constants
        self.quick: list[dict[Any, Node]] = [{} for _ in range(8)]
        self.others: dict[tuple[Any, ...], Node] = {}
        tape.size += 1
        if tape.size > MOST_SYMBOLS:
            raise Untraceable(f"over {MOST_SYMBOLS} operations")

    __add__, __radd__ = _arithmetic(np.add, 0, False), _arithmetic(np.add, 1, True)
    __sub__, __rsub__ = _arithmetic(np.subtract, 2, False), _arithmetic(np.subtract, 3, True)
    __mul__, __rmul__ = _arithmetic(np.multiply, 4, False), _arithmetic(np.multiply, 5, True)
    __truediv__ = _arithmetic(np.divide, 6, False)
    __rtruediv__ = _arithmetic(np.divide, 7, True)
    __iadd__, __isub__, __imul__, __itruediv__ = __add__, __sub__, __mul__, __truediv__

    def __pow__(self, other: Any) -> Any:
        if type(other) in (int, float) and other in _EXPONENTS:
            return self.then(np.power, (self, _EXPONENTS[other]))
        return np.power(self, other)

    def __neg__(self) -> Any:
        return self.then(np.negative, (self,))

    def then(self, function: Any, operands: tuple[Any, ...]) -> Node:
        key = (function, operands)
        try:
            return self.others[key]
        except KeyError:
            if isinstance(function, np.ufunc):
                lowered(function)
            node = self.others[key] = Node(function, operands, self.tape)
            return node

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options:  # the usual cases first
            if ufunc in _REFLECTED and type(operands[0]) in _PLAIN:
                return _REFLECTED[ufunc](self, operands[0])
            if type(operands[0]) is type(operands[-1]) is Node and (ufunc, operands) in self.others:
                return self.others[ufunc, operands]
        return super().__array_ufunc__(ufunc, method, *operands, **options)

    def apply(self, function: Any, operands: tuple[Any, ...]) -> Any:
        if function is np.power and isinstance(operands[1], Real) and operands[1] in _EXPONENTS:
            return self ** float(operands[1])
        constant = self.tape.constant
        return self.then(function, tuple([x if type(x) is Node else constant(x) for x in operands]))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            if np.ndarray in map(type, arguments):
                return elementwise(np.where, arguments)
            return self.apply(np.where, arguments)
        if function in _REWRITTEN:
            return _REWRITTEN[function](*arguments, **options)
        if function in _ON_OBJECTS:
            return function._implementation(*arguments, **options)
        raise Untraceable(name_of(function))

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        if index is None or (type(index) is tuple and any(each is None for each in index)):
            return self.__array__()[index]
        raise Untraceable("indexing of particles")

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def copy(self) -> Node:
        return self

    conjugate = conj = copy

    def astype(self, kind: Any) -> Any:
        if np.dtype(kind) != float:
            raise Untraceable(f"astype({np.dtype(kind)})")
        return self * 1.0

    def __getattr__(self, name: str) -> Any:
        """NumPy applies a function to an array of objects by calling their method of its name."""
        if isinstance(function := getattr(np, name, None), np.ufunc):
            return lambda *others: function(self, *others)
        raise (AttributeError if name.startswith("_") else Untraceable)(f".{name}")


class Table(tuple[int, int]):
    """Where an array is among the constants: its first place, and its length."""


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if type(x) is not Node or not 2 <= len(xp) == len(fp) <= _LONGEST_TABLE:
        raise Untraceable(f"np.interp, unless in a table of 2 to {_LONGEST_TABLE} numbers")
    tables = []
    for each in (xp, fp):
        tables.append(Table((len(x.constants) + 1, len(each))))
        x.constants += np.asarray(each, dtype=float).tolist()
    result: Any = x.then(np.interp, (x, *tables))
    result = result if left is None else np.where(x < xp[0], left, result)
    return result if right is None else np.where(x > xp[-1], right, result)


def _select(condlist: Any, choicelist: Any, default: Any = 0.0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Any:
    return Node.clip(a, limits.get("min", a_min), limits.get("max", a_max))


def _like(a: Node, fill_value: Any) -> Any:
    return fill_value if type(fill_value) is Node else a.tape.root.apply(np.positive, (fill_value,))


_EXPONENTS = {each: Fixed(float(each)) for each in (*range(-4, 9), 0.5, -0.5)}
_REFLECTED = {
    np.add: Node.__radd__,
    np.subtract: Node.__rsub__,
    np.multiply: Node.__rmul__,
    np.divide: Node.__rtruediv__,
}
_REWRITTEN: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.interp: _interp,
    np.select: _select,
    np.full_like: _like,
    np.zeros_like: lambda a: _like(a, 0.0),
    np.ones_like: lambda a: _like(a, 1.0),
    np.copy: lambda a: a,
    np.round: lambda a: np.rint(a),
    np.shape: lambda a: a.shape,
}
_ON_OBJECTS = {np.stack, np.vstack, np.column_stack, np.polyval, np.broadcast_arrays}
