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

from rtpf.rewriting import ON_OBJECTS, REWRITTEN
from rtpf.vector.functions import gives_mask, lowered, name_of
from rtpf.vector.symbols import Symbol, Untraceable, elementwise

_MOST_SYMBOLS = 50_000
_PLAIN = frozenset({float, int, np.float64})


class Table(tuple[int, int]):
    """Where an array is among the constants: its first place, and its length."""


class Tape:
    """What the symbols of one function share."""

    memory: Callable[[], dict[Any, Node]] = dict

    def __init__(self) -> None:
        self.constants: list[float] = []
        self.size = 0
        self.root = Node("root", (), self)

    def operand(self, number: Any) -> Node | int:
        """A number's place among the constants, counted from one; or a mask for a truth value."""
        if type(number) in _PLAIN:
            self.constants.append(number)
            return len(self.constants)
        if not isinstance(number, Real | np.bool_):
            raise Untraceable(f"a {type(number).__name__} together with particles")
        self.constants.append(float(number))
        if isinstance(number, bool | np.bool_):
            return self.root.then(np.not_equal, (len(self.constants), _FIXED[0]))
        return len(self.constants)

    def node(self, value: Any) -> Node:
        """The same for all particles, unless it is a node already."""
        value = value if type(value) is Node else self.operand(value)
        return value if type(value) is Node else self.root.then(np.positive, (value,))

    def table(self, numbers: Any) -> Table:
        first = len(self.constants) + 1
        self.constants += np.asarray(numbers, dtype=float).tolist()
        return Table((first, len(numbers)))

    def admit(self, node: Node) -> None:
        self.size += 1
        if self.size > _MOST_SYMBOLS:
            raise Untraceable(f"over {_MOST_SYMBOLS} operations")

    # A node stands for a value, not for an array's memory. These three are where that matters.
    # The spare constants make a new trace of the run, which `aliasing` then looks into.
    def change(self, target: Any) -> None:
        self.constants.append(0.0)

    def copy(self, node: Node) -> Node:
        self.constants.append(0.0)
        return node

    def view(self, node: Node) -> Any:
        return Symbol.__array__(node)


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


def _in_place(method: Callable[..., Any]) -> Callable[..., Any]:
    def changing(self: Node, other: Any) -> Any:
        result = method(self, other)
        self.tape.change(self)
        return result

    return changing


def _binary(function: Any) -> Callable[..., Any]:
    return lambda self, other: self.__array_ufunc__(function, "__call__", self, other)


class Node(Symbol):
    """`function` of `operands`: other nodes, places of constants, or `Fixed` numbers."""

    __slots__ = ("constants", "dtype", "function", "operands", "others", "quick", "tape")
    shape, ndim, size = (1,), 1, 1

    def __init__(self, function: Any, operands: tuple[Any, ...], tape: Tape) -> None:
        self.function, self.operands, self.tape = function, operands, tape
        self.constants = tape.constants
        self.quick, self.others = [tape.memory() for _ in range(8)], tape.memory()
        masks = [type(each) is Node and each.dtype == bool for each in operands]
        self.dtype: Any = np.dtype(bool if masks and gives_mask(function, masks) else float)
        if isinstance(function, np.ufunc):
            lowered(function)
        tape.admit(self)

    __add__, __radd__ = _arithmetic(np.add, 0, False), _arithmetic(np.add, 1, True)
    __sub__, __rsub__ = _arithmetic(np.subtract, 2, False), _arithmetic(np.subtract, 3, True)
    __mul__, __rmul__ = _arithmetic(np.multiply, 4, False), _arithmetic(np.multiply, 5, True)
    __truediv__ = _arithmetic(np.divide, 6, False)
    __rtruediv__ = _arithmetic(np.divide, 7, True)
    __iadd__, __isub__, __imul__, __itruediv__ = map(
        _in_place, (__add__, __sub__, __mul__, __truediv__)
    )
    __lt__, __le__, __gt__, __ge__, __mod__ = map(
        _binary, (np.less, np.less_equal, np.greater, np.greater_equal, np.remainder)
    )

    def __pow__(self, other: Any) -> Any:
        if type(other) not in _PLAIN:
            return np.power(self, other)
        return self.then(np.power, (self, _FIXED.get(other) or self.tape.operand(other)))

    def __neg__(self) -> Any:
        return self.then(np.negative, (self,))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def then(self, function: Any, operands: tuple[Any, ...]) -> Node:
        try:
            return self.others[function, operands]
        except KeyError:
            node = self.others[function, operands] = Node(function, operands, self.tape)
            return node

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options:  # the usual cases first
            first, last, constants = operands[0], operands[-1], self.constants
            if type(first) in _PLAIN and ufunc in _REFLECTED:  # a NumPy number before an operator
                return _REFLECTED[ufunc](self, first)
            if type(first) is type(last) is Node:
                if (node := self.others.get((ufunc, operands))) is not None:
                    return node
            elif ufunc.nin == 2 and type(first) in _PLAIN:
                constants.append(first)
                return self.then(ufunc, (len(constants), self))
            elif ufunc.nin == 2 and type(last) in _PLAIN and ufunc is not np.power:
                constants.append(last)
                return self.then(ufunc, (self, len(constants)))
        if options.keys() != {"out"} or options["out"][0] is not operands[0]:
            return super().__array_ufunc__(ufunc, method, *operands, **options)
        target, result = operands[0], super().__array_ufunc__(ufunc, method, *operands)
        self.tape.change(target)
        if type(target) is np.ndarray and target.dtype == object:
            target[...] = result
            return target
        return result

    def apply(self, function: Any, operands: tuple[Any, ...]) -> Any:
        if function is np.power and type(operands[1]) in _PLAIN and operands[1] in _FIXED:
            return self ** operands[1]
        operand = self.tape.operand
        return self.then(function, tuple([x if type(x) is Node else operand(x) for x in operands]))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            if np.ndarray in map(type, arguments):
                return elementwise(np.where, arguments)
            return self.apply(np.where, arguments)
        if function in ON_OBJECTS:
            return function._implementation(*arguments, **options)
        if function not in REWRITTEN:
            raise Untraceable(name_of(function))
        try:
            return REWRITTEN[function](*arguments, **options)
        except TypeError as error:
            raise Untraceable(f"{name_of(function)} with these arguments") from error

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return super().__array__() if copy else self.tape.view(self)

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        if index is None or (type(index) is tuple and any(each is None for each in index)):
            return self.__array__()[index]
        raise Untraceable("indexing of particles")

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Untraceable("assignment to some particles; np.where does without")

    def clip(self, *limits: Any, **named: Any) -> Any:
        return self.__array_function__(np.clip, (), (self, *limits), named)

    def round(self, decimals: int = 0) -> Any:
        return REWRITTEN[np.round](self, decimals)

    def reshape(self, *shape: Any) -> Any:
        return self.__array__().reshape(*shape)

    def copy(self) -> Node:
        return self.tape.copy(self)

    def ravel(self) -> Node:
        return self

    conjugate = conj = ravel
    T = real = property(ravel)

    def astype(self, kind: Any) -> Any:
        if (kind := np.dtype(kind)) == self.dtype:
            return self.copy()
        if kind.kind == "b":
            return self != 0.0
        if self.dtype == bool and kind in (float, int):
            return self * 1.0
        raise Untraceable(f"astype({kind})")

    def __getattr__(self, name: str) -> Any:
        """NumPy applies a function to an array of objects by calling their method of its name."""
        if isinstance(function := getattr(np, name, None), np.ufunc):
            return lambda *others: function(self, *others)
        raise (AttributeError if name.startswith("_") else Untraceable)(f".{name}")


_REFLECTED = {
    np.add: Node.__radd__,
    np.subtract: Node.__rsub__,
    np.multiply: Node.__rmul__,
    np.divide: Node.__rtruediv__,
}
_FIXED = {each: Fixed(float(each)) for each in (*range(-4, 9), 0.5, -0.5)}
