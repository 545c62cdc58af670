"""A model's function on columns of an array, through its trace rather than through NumPy."""

from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.derivatives import Differentiable
from rtpf.kernels.differences import evaluate
from rtpf.traces import Call, Recorder
from rtpf.vector.emitter import PADDING, Loop
from rtpf.vector.machine import REGISTER, compiled
from rtpf.vector.values import cast, constant, row, scratch


class Evaluator:
    """Gives what `map` gives. A trace is checked on `points`; unless `fuse`, none is made."""

    def __init__(self, map: Differentiable, points: Floats, fuse: bool) -> None:
        self._map, self._recorder = map, Recorder(map, points, None if fuse else "")

    def __call__(self, points: Floats, step: Any) -> Floats:
        trace = self._recorder.record(step)
        if not trace.outputs:
            return self._map(points, step)
        if not trace.routines:
            call = Call(trace, [constant(index) for index in range(trace.constants)], 0)
            results = call([row(index) for index in range(len(points))])
            stores = [(scratch(index), cast(each)) for index, each in enumerate(results)]
            trace.routines[None] = (*compiled([Loop(2 * REGISTER, stores)]), len(results), PADDING)
        constants = np.array(self._recorder.constants, float)
        return evaluate(np.ascontiguousarray(points), constants, *trace.routines[None])
