"""One stage of a particle's way through a step, from symbols to machine code.

A stage is written as ordinary arithmetic on a `Sketch`. Where that includes a call into Python,
the routine falls into pieces around it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rtpf.vector.algebra import Matrix, Vector
from rtpf.vector.emitter import Loop, ordered
from rtpf.vector.machine import REGISTER, compiled
from rtpf.vector.values import Value, cast, constant, row, scratch


class Sketch:
    """A particle: `states`, `log_weight`, and the `root` of its marginalised states' covariance.

    The root is in the cloud's rows if it is `varied`, and otherwise shared. A `quiet` sketch gets
    every noise at its mean. `check`, if set, is called with the context of each use.
    `outputs` are left in the scratch.
    """

    def __init__(self, states: int, linear: int, varied: bool, quiet: bool = False) -> None:
        self.states: Vector = [row(index) for index in range(states)]
        self.log_weight: Any = row(states)
        self.varied, self.quiet, self.size = varied, quiet, 0
        self.root = self.root_places(linear, varied)
        self.outputs: Vector = []
        self.check: Callable[[Any], None] | None = None
        self.drawn: tuple[list[Value], list[Value]] = [], []

    def root_places(self, linear: int, varied: bool) -> Matrix:
        def place(i: int, j: int) -> Value:
            if varied:
                return row(len(self.states) + 1 + i * (i + 1) // 2 + j)
            return Value("shared", (), detail=i * linear + j)

        return [[place(i, j) if j <= i else 0.0 for j in range(linear)] for i in range(linear)]

    def constants(self, count: int) -> Vector:
        """The next of the numbers that come with each use."""
        self.size += count
        return [constant(index) for index in range(self.size - count, self.size)]

    def normals(self, count: int) -> Vector:
        return [0.0] * count if self.quiet else self._draw(0, count)

    def uniforms(self, count: int) -> Vector:
        return [0.5] * count if self.quiet else self._draw(1, count)

    def _draw(self, kind: int, count: int) -> Vector:
        self.drawn[kind].extend(new := [scratch(None) for _ in range(count)])
        return new


@dataclass(frozen=True, eq=False)
class Gap:
    """A call into Python. An input is a row of the cloud (True) or of the scratch."""

    call: Callable[..., None]
    inputs: list[tuple[bool, int]]
    outputs: list[int]


class Routine:
    """`pieces` has the head of each record for `kernels.blocks` that a gap follows, and that gap.

    A `leg` moves on to new random streams; they are quasi-random only where that is of use.
    `causes` say why there are gaps. `outputs` is the scratch row of the sketch's first output.
    """

    def __init__(self, sketch: Sketch, leg: bool = False, quasi: bool = False) -> None:
        self.check, self.causes = sketch.check, list[str]()
        linear = range(len(sketch.root))
        entries = [(i, j) for i in linear for j in linear if j <= i]
        self.varied = sketch.varied or not all(cast(sketch.root[i][j]).uniform for i, j in entries)
        places = sketch.root_places(len(linear), self.varied)
        pairs = [(row(i), each) for i, each in enumerate([*sketch.states, sketch.log_weight])]
        pairs += [(places[i][j], sketch.root[i][j]) for i, j in entries]
        stores = [(place, cast(value)) for place, value in pairs if not _same(place, cast(value))]

        normals, uniforms = sketch.drawn
        self.scratch_rows = self.derived = 0
        for value in normals + uniforms:
            self._keep(value)
        self.outputs = self.scratch_rows
        stores += [(self._keep(), cast(value)) for value in sketch.outputs]
        self.pieces: list[tuple[list[float], Gap]] = []
        opening = [len(normals), len(uniforms), leg, quasi]
        every = ordered([value for _, value in stores], lambda value: False)
        for gap in [value for value in every if value.operation == "python"]:
            given = [x if x.operation in ("row", "scratch") else self._keep() for x in gap.operands]
            spilt = [(a, b) for a, b in zip(given, gap.operands, strict=True) if a is not b]
            call, results, cause = gap.detail
            self.causes.append(cause)
            inputs = [(each.operation == "row", each.detail) for each in given]
            outputs = [self._keep(each).detail for each in results]
            self.pieces.append((self._head(sketch, spilt, opening), Gap(call, inputs, outputs)))
            opening = [0, 0, 0, 0]
        self.head = self._head(sketch, stores, opening)
        """The last piece's."""

    def _keep(self, value: Value | None = None) -> Value:
        """Give a value the next scratch row."""
        value = scratch(None) if value is None else value
        value.detail, value.operands = self.scratch_rows, ()
        self.scratch_rows += 1
        return value

    def _head(
        self, sketch: Sketch, stores: list[tuple[Value, Value]], opening: list[int]
    ) -> list[float]:
        kernel = compiled([Loop(2 * REGISTER, stores)]) if stores else (0, 0, 0)
        self.derived += kernel[2]
        return [float(each) for each in (sketch.size, *kernel, *opening)]


def _same(place: Value, value: Value) -> bool:
    return (place.operation, place.detail) == (value.operation, value.detail)


class Program:
    """The records of the routines that a cloud's particles go through.

    `gaps` has the calls into Python, each with where it comes among `numbers`, and its context.
    `moved` has the count of numbers and `varied` as they are after the legs, then the readings as
    they were traced. `outputs` is that of the last routine, in a program that has any.
    """

    __slots__ = ("derived", "gaps", "moved", "numbers", "outputs", "scratch_rows", "varied")
    moved: tuple[int, bool, Any]
    outputs: int

    def __init__(self, varied: bool) -> None:
        self.numbers: list[float] = []
        self.gaps: list[tuple[int, Gap, Any]] = []
        self.varied, self.derived, self.scratch_rows = varied, 0, 0

    def add(self, routine: Routine, constants: list[float], context: Any = None) -> None:
        numbers = self.numbers
        if routine.check:
            routine.check(context)
        for head, gap in routine.pieces:
            numbers += head
            numbers += constants
            self.gaps.append((len(numbers), gap, context))
        numbers += routine.head
        numbers += constants
        self.varied = routine.varied
        self.derived += routine.derived
        if routine.scratch_rows > self.scratch_rows:
            self.scratch_rows = routine.scratch_rows

    def without_readings(self) -> Program:
        """For a program that has no gaps."""
        end, varied, _ = self.moved
        part = Program(varied)
        part.numbers = self.numbers[:end]
        part.derived, part.scratch_rows = self.derived, self.scratch_rows
        return part

    def followed_by(self, other: Program) -> Program:
        both = Program(other.varied)
        both.numbers, both.derived = self.numbers + other.numbers, self.derived + other.derived
        both.scratch_rows = max(self.scratch_rows, other.scratch_rows)
        both.gaps = self.gaps + [(len(self.numbers) + at, a, b) for at, a, b in other.gaps]
        return both
