"""A model's function as kernels see it: its recorded operations, or else a call into Python."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from rtpf.aliasing import check_aliasing
from rtpf.arrays import Floats
from rtpf.derivatives import Differentiable
from rtpf.duals import Dual, primal
from rtpf.errors import ModelError
from rtpf.functions import explain, user_line
from rtpf.tape import Fixed, Node, Table, Tape
from rtpf.vector.algebra import Matrix, Vector
from rtpf.vector.symbols import Untraceable
from rtpf.vector.values import INTEGER, Value, cast, in_python, take, where

_MOST_TRACES = 64  # ways that one function may take through its plain Python


class Trace:
    """The nodes that a function returned, with so many `constants`; None if it was not traced.

    `routines` is for whatever has been compiled from it.
    """

    def __init__(self, map: Differentiable, outputs: Sequence[Node] | None, constants: int) -> None:
        self.map, self.outputs, self.constants = map, outputs, constants
        self.cause = ""
        self.routines: dict[Any, Any] = {}
        self._nodes, seen = list[Node](), set[Node]()
        stack = [(node, False) for node in outputs or ()]
        while stack:
            node, ready = stack.pop()
            if ready:
                self._nodes.append(node)
            elif node not in seen:
                seen.add(node)
                stack += [(node, True), *((x, False) for x in node.operands if type(x) is Node)]

    def replay(self, arguments: Sequence[Any], constants: Any) -> Vector:
        """The same operations on arrays, on `Value`s, or on either with their derivatives."""
        results: dict[Any, Any] = {}

        def operand(each: Any) -> Any:
            if type(each) is Table:
                return constants[each[0] - 1 :][: each[1]]
            if type(each) is int:
                return constants[each - 1]
            return each.value if type(each) is Fixed else results[each]

        for node in self._nodes:
            if type(node.function) is int:
                results[node] = arguments[node.function]
            else:
                function = _interp if node.function is np.interp else node.function
                results[node] = function(*map(operand, node.operands))
        return [results[node] for node in self.outputs or ()]

    def degree(self, rows: Sequence[int]) -> int:
        """0 if the outputs do not depend on some arguments, 1 if affine in them, else 2."""
        degrees: dict[Any, int] = {}
        for node in self._nodes:
            each = [degrees[x] if type(x) is Node else 0 for x in node.operands]
            if type(node.function) is int:
                degree = int(node.function in rows)
            elif node.function is np.multiply:
                degree = sum(each)
            elif node.function in _AFFINE and not (_AFFINE[node.function](each)):
                degree = max(each)
            else:
                degree = 2 * any(each)
            degrees[node] = min(degree, 2)
        return max(degrees[node] for node in self.outputs) if self.outputs else 2


# Each gives the degree of the operand that must not vary, if there is one.
_AFFINE: dict[Any, Any] = dict.fromkeys(
    [np.add, np.subtract, np.negative, np.positive, np.radians, np.degrees], lambda each: 0
) | {np.divide: itemgetter(1), np.where: itemgetter(0)}


def _interp(x: Any, knots: Sequence[Any], values: Sequence[Any]) -> Any:
    if not isinstance(knots[0], Value):
        return np.interp(x, knots, values)
    places, heights = (Value("address", (), INTEGER, each[0].detail) for each in (knots, values))
    last, index = len(knots) - 2, 0.0
    for bit in reversed(range(max(last.bit_length(), 1))):
        trial = np.minimum(index + 2.0**bit, last)
        knot = take(places, trial) if isinstance(trial, Value) else knots[int(trial)]
        index = where(x >= knot, trial, index)
    (left, right), (low, high) = ([take(t, index, k) for k in (0, 1)] for t in (places, heights))
    inside = low + (high - low) / (right - left) * (x - left)
    return np.where(x >= knots[-1], values[-1], np.where(x < knots[0], values[0], inside))


class Recorder:
    """Traces one function. `cause` says why it runs in NumPy instead, once it does.

    A new trace must give what NumPy gives on `points`, which are the function's stacked arguments.
    """

    def __init__(self, map: Differentiable, points: Floats, cause: str | None) -> None:
        self.map, self.cause, self._points, self._tape = map, cause, points, Tape()
        self.constants = self._tape.constants
        """Those of the latest trace."""
        self._arguments = map.records([Node(row, (), self._tape) for row in range(len(points))])
        self._function, self._pick = map.function.function, itemgetter(*map.function.outputs)
        self._count = len(map.function.outputs)
        self._known: dict[Any, Trace] = {}
        self._opaque = Trace(map, None, 0)
        self._opaque.cause = cause or ""

    def record(self, step: Any) -> Trace:
        constants = self.constants
        constants.clear()
        if self.cause is not None:
            return self._opaque
        try:
            result = self._function(*self._arguments, step)
            try:
                return self._known[self._pick(result), len(result), len(constants)]
            except (KeyError, TypeError):
                return self._look_up(result, step)
        except Exception as error:
            constants.clear()
            self._give_up(error, step)
            return self._opaque

    def _look_up(self, result: Any, step: Any) -> Trace:
        outputs, used = [], len(self.constants)
        for name in self.map.function.outputs:
            output = result[name].item() if type(result[name]) is np.ndarray else result[name]
            outputs.append(output if type(output) is Node else self._tape.node(output))
        key = (tuple(outputs) if self._count > 1 else outputs[0]), len(result), len(self.constants)
        if key not in self._known:
            if len(self._known) >= _MOST_TRACES:
                raise Untraceable(f"over {_MOST_TRACES} different sequences of operations")
            check_aliasing(self.map, len(self._points), step, self.constants[:used])
            trace = Trace(self.map, outputs, len(self.constants))
            with np.errstate(all="ignore"):
                self._compare(trace, step)
            self._known[key] = trace
        return self._known[key]

    def _compare(self, trace: Trace, step: Any) -> None:
        """Odd points show where NaNs go: np.nan_to_num, for one, skips an array of symbols."""
        usual, first = self._points.shape[1], self._points[:, :1]
        each_nan = np.where(np.eye(len(first), dtype=bool), np.nan, first)
        points = np.hstack([self._points, -self._points, np.zeros_like(first), each_nan])
        replayed = trace.replay(list(points), np.array(self.constants, dtype=float))
        for own, real in zip(replayed, self.map(points, step), strict=True):
            own = np.broadcast_to(own, real.shape)
            if (np.isnan(own) != np.isnan(real)).any():
                raise Untraceable("it treats NaN differently in a stack of symbols")
            own, real = own[:usual], real[:usual]
            slack = 1e-9 * np.abs(real[np.isfinite(real)]).max(initial=0.0)
            if not np.allclose(own, real, rtol=1e-9, atol=slack, equal_nan=True):
                raise Untraceable("it gives another result on symbols than on arrays")

    def _give_up(self, error: Exception, step: Any) -> None:
        """For good, unless this step would have failed with real arrays too."""
        try:
            with np.errstate(all="ignore"):
                self.map(self._points, step)
        except ModelError:
            if not isinstance(error, Untraceable):
                return
        reason = explain(error)
        for each in (error, error.__cause__):  # NumPy may have wrapped it
            if isinstance(each, Untraceable):
                reason = f"{user_line(traceback.extract_tb(error.__traceback__))}: {each}"
        self.cause = self._opaque.cause = f"{self.map.function.label} runs in NumPy{reason}"


class Call:
    """A trace within one routine. In Python, the function is given item `told` of the context."""

    def __init__(self, trace: Trace, constants: Vector, told: int) -> None:
        self.trace, self._constants, self._told = trace, constants, told

    def __call__(self, arguments: Vector) -> Vector:
        if self.trace.outputs:
            return self.trace.replay([cast(each) for each in arguments], self._constants)
        function, records = self.trace.map.function, self.trace.map.records

        def call(context: Any, inputs: list[Floats], outputs: list[Floats]) -> None:
            function.into(outputs, *records(inputs), context[self._told])

        return in_python(call, arguments, len(function.outputs), self.trace.cause)

    def jacobian(self, arguments: Vector, rows: Sequence[int]) -> tuple[Vector, Matrix]:
        """Also the derivatives in `rows` of the arguments; one that is not finite is zero."""
        map, count = self.trace.map, len(self.trace.map.function.outputs)
        if self.trace.outputs:
            varied: Vector = [cast(each) for each in arguments]
            for key, row in enumerate(rows):
                varied[row] = Dual(varied[row], {key: 1.0})
            outputs = self.trace.replay(varied, self._constants)
            partials = [getattr(output, "partials", {}) for output in outputs]
            slopes = [[each.get(key, 0.0) for key in range(len(rows))] for each in partials]
            finite = [[where(np.isfinite(x), x, 0.0) for x in row] for row in slopes]
            return [primal(output) for output in outputs], finite

        def call(context: Any, inputs: list[Floats], outputs: list[Floats]) -> None:
            values, slopes = map.jacobian(np.array(inputs), context[self._told], rows)
            results = [*values, *slopes.reshape(-1, slopes.shape[2])]
            for out, each in zip(outputs, results, strict=True):
                out[...] = each

        results = in_python(call, arguments, count * (1 + len(rows)), self.trace.cause)
        values, flat = results[:count], results[count:]
        return values, [flat[i * len(rows) :][: len(rows)] for i in range(count)]
