"""What stands in for an array with one number a particle, while a function is traced."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Untraceable(TypeError):
    """The function does something with a symbol that only a real array can do."""


class Symbol(NDArrayOperatorsMixin):
    """To NumPy it is the array of a single particle, so it can be stacked and multiplied too."""

    __slots__ = ()
    __hash__ = object.__hash__

    def apply(self, function: Any, operands: tuple[Any, ...]) -> Any:
        """A NumPy function of symbols and plain numbers."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout > 1:
            raise Untraceable(f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__"))
        if options:
            (out,) = options.pop("out", (None,))
            if options or (out is not operands[0]):
                raise Untraceable(f"np.{ufunc.__name__} with keywords")
        for operand in operands:
            if type(operand) is np.ndarray:
                return elementwise(ufunc, operands)
        return self.apply(ufunc, operands)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        array = np.empty(1, dtype=object)
        array[0] = self
        return array

    def __bool__(self) -> bool:
        raise Untraceable("a choice by particles' values, such as `if` or np.min of a list")

    def __float__(self) -> float:
        raise Untraceable("particles' values as plain numbers, or in an array of floats")


def elementwise(function: Any, operands: tuple[Any, ...]) -> Any:
    """Broadcast a function of symbols over arrays of symbols or numbers."""
    arrays = [each.__array__() if isinstance(each, Symbol) else each for each in operands]
    result = np.frompyfunc(function, len(arrays), 1)(*arrays)
    return result[0] if result.shape == (1,) else result
