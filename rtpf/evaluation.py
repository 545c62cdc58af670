"""A model's function on columns of an array, through its trace rather than through NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.derivatives import Differentiable
from rtpf.kernels.differences import evaluate
from rtpf.traces import Call, Recorder, Trace
from rtpf.vector.algebra import Vector
from rtpf.vector.emitter import PADDING, Loop
from rtpf.vector.machine import REGISTER, compiled
from rtpf.vector.values import cast, constant, row, scratch


class Formula:
    """`function(rows, constants)` of so many `Value`s, compiled for the columns of an array."""

    def __init__(self, function: Callable[[Vector, Vector], Vector], rows: int, constants: int):
        results = function([*map(row, range(rows))], [*map(constant, range(constants))])
        stores = [(scratch(index), cast(each)) for index, each in enumerate(results)]
        self._kernel = (*compiled([Loop(2 * REGISTER, stores)]), len(results), PADDING)

    def __call__(self, points: Floats, constants: Floats) -> Floats:
        return evaluate(np.ascontiguousarray(points), constants, *self._kernel)


class Evaluator:
    """Gives what `map` gives. A trace is checked on `points`; unless `fuse`, none is made."""

    def __init__(self, map: Differentiable, points: Floats, fuse: bool) -> None:
        self._map, self._recorder = map, Recorder(map, points, None if fuse else "")
        self._formulas: dict[Trace, Formula] = {}

    def __call__(self, points: Floats, step: Any) -> Floats:
        trace = self._recorder.record(step)
        if not trace.outputs:
            return self._map(points, step)
        if trace not in self._formulas:
            self._formulas[trace] = Formula(
                lambda rows, constants: Call(trace, constants, 0)(rows),
                len(points),
                trace.constants,
            )
        return self._formulas[trace](points, np.array(self._recorder.constants, float))
