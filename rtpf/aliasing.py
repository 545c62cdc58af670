"""Finding changes in place that a recording would miss.

On a node, `a += b` only gives the name `a` a new node. That is right unless the array has another
name that is used afterwards. Comparing results would not show it where `b` happens to be zero, so
each new trace is run once more, on a tape where every array is a node of its own.
"""

from __future__ import annotations

import math
import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np

from rtpf.derivatives import Differentiable
from rtpf.functions import user_line
from rtpf.tape import Node, Tape
from rtpf.vector.symbols import Untraceable


class _Forgetful(dict[Any, Node]):
    def __setitem__(self, key: Any, node: Node) -> None:
        pass


class _WatchfulTape(Tape):
    memory = _Forgetful

    def __init__(self) -> None:
        self.changed: dict[Node, str] = {}
        self.place = ""
        super().__init__()

    def admit(self, node: Node) -> None:
        self.use(node.operands)

    def use(self, values: Iterable[Any]) -> None:
        for each in values:
            if type(each) is Node and each.tape is not self:
                raise Untraceable("particles' values that were kept from another call")
            if type(each) is Node and each in self.changed:
                raise _shared(self.changed[each])
            if self.place and isinstance(each, float) and math.isnan(each):
                raise _shared(self.place)

    def change(self, target: Any) -> None:
        super().change(target)
        self.place = user_line(traceback.extract_stack())
        if type(target) is Node:
            self.changed[target] = self.place
        elif target.dtype != object:  # floats, whose later use will show among the constants
            target[...] = math.nan

    def copy(self, node: Node) -> Node:
        super().copy(node)
        twin = Node("copy", (node,), self)
        twin.dtype = node.dtype
        return twin

    def view(self, node: Node) -> Any:
        array = super().view(node)
        array.flags.writeable = False
        return array


def _shared(place: str) -> Untraceable:
    return Untraceable(f"a change in place{place} of an array that has another name")


def check_aliasing(map: Differentiable, rows: int, step: Any, constants: list[float]) -> None:
    """Raise unless a function of so many rows is as it was recorded, with these constants."""
    tape = _WatchfulTape()
    arguments = map.records([Node(row, (), tape) for row in range(rows)])
    try:
        result = map.function.function(*arguments, step)
    except ValueError as error:  # only this run's views are read-only
        raise _shared("").with_traceback(error.__traceback__) from None
    for output in result.values():
        tape.use(output.flat if type(output) is np.ndarray else [output])
    if not np.array_equal(np.array(tape.constants, float), np.array(constants, float), True):
        raise (
            _shared(tape.place) if tape.place else Untraceable("numbers that differ between calls")
        )
