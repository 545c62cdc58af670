"""Putting together the program for a step, from routines that are compiled when first needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rtpf.functions import Step
from rtpf.legs import Jitter, Legs, Redraw, Shift
from rtpf.motion import Transition
from rtpf.movers import Mover, Seen
from rtpf.proposals import Proposal
from rtpf.routines import Program, Routine, Sketch
from rtpf.sensors import Reading
from rtpf.traces import Call, Recorder, Trace
from rtpf.vector.algebra import applied, triangularise, wrap

_MOST_KEPT = 128  # legs' traces: several times as many as a belief holds

# A reading's trace, its constants and its context.
_Read: TypeAlias = tuple[Trace, list[float], tuple[None, Any, Reading]]


class Composer:
    """A routine's context is its step, what its sensor's function is told, and its reading."""

    def __init__(self, mover: Mover, fuse: bool) -> None:
        self._mover, self._model = mover, mover.model
        model, cause = mover.model, None if fuse else ""
        drawn = isinstance(model.motion, Transition) and fuse
        sampler = f"{model.transition.label} runs in NumPy, as it draws its own random numbers"
        self._prior = Recorder(mover.prior.map, mover.prior.trial_points, None).record(None)
        self._motion = Recorder(
            mover.motion.map, mover.motion.trial_points, sampler if drawn else cause
        )
        self._sensors = {
            sensor: Recorder(map, model.trial.states, cause) for sensor, map in mover.maps.items()
        }
        self._traced: dict[Step, tuple[Trace, list[float]]] = {}
        self._others: dict[Any, Routine] = {}
        self.unfused: dict[str, None] = {}
        """Why parts of a step run in NumPy, in the order in which that was found."""

    def program(
        self,
        varied: bool | None,
        legs: Legs,
        readings: tuple[Reading, ...] = (),
        proposal: Proposal | None = None,
        quiet: bool = False,
    ) -> Program:
        """For ancestors whose roots are `varied` or not; None if particles come from the prior.

        The proposal guides the last move by the first reading. In a `quiet` program it only
        foresees that reading, and there is no noise.
        """
        program = Program(bool(varied))
        guided = proposal and (legs[-1] if legs else varied is None)
        read = list(map(self._read, readings))
        if varied is None:
            guide = proposal if guided is True else None
            self._move(program, self._prior, [], self._model.trial.step, guide, read, quiet)
        for leg in legs:
            if type(leg) is not Step:
                self._nudge(program, leg, quiet)  # type: ignore[arg-type]
                continue
            trace, constants = self._traced.get(leg) or self._trace(leg)
            if leg is not guided and not quiet and (routine := trace.routines.get(program.varied)):
                program.add(routine, constants, (leg,))
            else:
                guide = proposal if leg is guided else None
                self._move(program, trace, constants, leg, guide, read, quiet)
        program.moved = len(program.numbers), program.varied, read
        for trace, constants, context in () if quiet else read:
            routine = trace.routines.get(program.varied) or self._weighing(
                trace, context[2], program
            )
            program.add(routine, constants, context)
        return program

    def expecting(
        self, varied: bool | None, legs: Legs, reading: Reading, own: Program | None = None
    ) -> Program:
        """Its outputs are what the sensor would read after the legs, without its noise.

        The step's `own` program, if that has the same legs unguided, saves tracing them again.
        """
        if own and not own.gaps:
            program, (trace, constants, context) = own.without_readings(), own.moved[2][0]
        else:
            program, (trace, constants, context) = self.program(varied, legs), self._read(reading)
        if not (routine := trace.routines.get(key := ("expecting", program.varied))):

            def write(sketch: Sketch) -> None:
                self._unmarginalise(sketch)
                sketch.outputs = self._seen(sketch, trace, reading).call(sketch.states)

            trace.routines[key] = routine = self._compile(write, program.varied, False, True, True)
        program.add(routine, constants, context)
        program.outputs = routine.outputs
        return program

    def _trace(self, leg: Step) -> tuple[Trace, list[float]]:
        """Kept, as a reading's update goes over the legs that inputs' predictions have taken."""
        if len(self._traced) >= (_MOST_KEPT if self._model.inputs else 1):
            self._traced.clear()
        self._traced[leg] = traced = self._motion.record(leg), self._motion.constants.copy()
        return traced

    def _read(self, reading: Reading) -> _Read:
        recorder, told = self._sensors[reading.sensor], reading.sensor.told(reading)
        trace = recorder.record(told)
        return trace, recorder.constants + reading.values + reading.stretch, (None, told, reading)

    def _seen(self, sketch: Sketch, trace: Trace, reading: Reading) -> Seen:
        call, count = Call(trace, sketch.constants(trace.constants), 1), len(reading.values)
        return Seen(reading.sensor, call, sketch.constants(count), sketch.constants(count))

    def _weighing(self, trace: Trace, reading: Reading, program: Program) -> Routine:
        def write(sketch: Sketch) -> None:
            self._mover.weigh(sketch, self._seen(sketch, trace, reading))

        trace.routines[program.varied] = routine = self._compile(write, program.varied)
        return routine

    def _move(
        self,
        program: Program,
        trace: Trace,
        constants: list[float],
        step: Step,
        proposal: Proposal | None,
        read: list[_Read],
        quiet: bool,
    ) -> None:
        key: Any = (program.varied, None, quiet) if quiet else program.varied
        context: tuple[Any, ...] = (step,)
        if proposal:
            sensor, more, (_, told, reading) = read[0]
            key, context = (program.varied, sensor, quiet), (step, told, reading)
            constants = constants + more
        if key not in trace.routines:
            mover = self._mover
            stage = mover.prior if trace is self._prior else mover.motion

            def write(sketch: Sketch) -> None:
                call = Call(trace, sketch.constants(trace.constants), 0)
                if proposal:
                    act = proposal.foresee if quiet else proposal.move
                    act(sketch, stage, call, self._seen(sketch, sensor, reading))
                else:
                    mover.move(sketch, stage, call, None)

            leg = stage is mover.motion
            trace.routines[key] = self._compile(write, program.varied, quiet, leg, quasi=True)
        program.add(trace.routines[key], constants, context)

    def _nudge(self, program: Program, leg: Jitter | Shift | Redraw, quiet: bool) -> None:
        def jitter(sketch: Sketch) -> None:
            size, states = len(sketch.states), sketch.states
            gaps = [x - centre for x, centre in zip(states, sketch.constants(size), strict=True)]
            gaps = [
                wrap(x) if turns else x for x, turns in zip(gaps, self._model.angles, strict=True)
            ]
            pull, spread = ([sketch.constants(size) for _ in states] for _ in range(2))
            lower = [row[: index + 1] for index, row in enumerate(spread)]
            sketch.states = applied(lower, sketch.normals(size), applied(pull, gaps, states))

        def shift(sketch: Sketch) -> None:
            offsets = sketch.constants(len(sketch.states))
            sketch.states = [x + offset for x, offset in zip(sketch.states, offsets, strict=True)]

        def redraw(sketch: Sketch) -> None:
            size, linear = len(sketch.states), self._mover.linear
            centre, scale, *spread = (sketch.constants(size) for _ in range(size + 2))
            kept = [c + s * x for c, s, x in zip(centre, scale, sketch.states, strict=True)]
            drawn = size - len(linear)
            sketch.states = applied([row[:drawn] for row in spread], sketch.normals(drawn), kept)
            roots = zip(linear, sketch.root, strict=True)
            wide = [[scale[row] * x for x in own] + spread[row][drawn:] for row, own in roots]
            sketch.root = triangularise(wide) if linear else []

        write = jitter if type(leg) is Jitter else shift if type(leg) is Shift else redraw
        routine = self._other(write, program.varied, quiet, True)
        program.add(routine, np.concatenate(leg, axis=None).tolist())

    def unmarginalising(self, varied: bool) -> Program:
        """Draws the marginalised states, in place of their means."""
        program = Program(varied)
        program.add(self._other(self._unmarginalise, varied, False, False), [])
        return program

    def _unmarginalise(self, sketch: Sketch) -> None:
        rows = self._mover.linear
        drawn = applied(sketch.root, sketch.normals(len(rows)), [sketch.states[x] for x in rows])
        for row, x in zip(rows, drawn, strict=True):
            sketch.states[row] = x

    def _other(
        self, write: Callable[[Sketch], None], varied: bool, quiet: bool, leg: bool
    ) -> Routine:
        if (key := (write.__name__, varied, quiet)) not in self._others:
            self._others[key] = self._compile(write, varied, quiet, leg)
        return self._others[key]

    def _compile(
        self,
        write: Callable[[Sketch], None],
        varied: bool,
        quiet: bool = False,
        leg: bool = False,
        quasi: bool = False,
    ) -> Routine:
        write(sketch := Sketch(len(self._model.names), len(self._mover.linear), varied, quiet))
        routine = Routine(sketch, leg, quasi)
        self.unfused |= dict.fromkeys(filter(None, routine.causes))
        return routine
