"""LLVM assembly for loops over particles.

A kernel is two functions. `prepare(constants, shared, derived)` works out, once, whatever is the
same for all particles. `body(rows, stride, scratch, scratch_stride, count, derived, slots)` runs
the loops, each over `count` rounded up to whole vectors, so arrays need `PADDING` spare entries.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rtpf.vector import looped
from rtpf.vector.values import FLAG, FLOAT, INTEGER, Value, cast

PADDING = 32
_INDEPENDENT = (
    "literal",
    "constant",
    "shared",
    "row",
    "scratch",
    "slot",
    "inside",
    "table",
    "address",
)


class Loop(NamedTuple):
    """`stores` puts values in inputs: rows, scratch rows or, if uniform, shared numbers.

    `sums` adds up products of pairs, and `peaks` takes maxima; each comes after its slot.
    """

    lanes: int
    stores: Sequence[tuple[Value, Value]] = ()
    sums: Sequence[tuple[int, Value, Value]] = ()
    peaks: Sequence[tuple[int, Value]] = ()


def ordered(
    roots: Iterable[Value], skip: Callable[[Value], bool], lazy: bool = False
) -> Iterator[Value]:
    """Operands before results, down to those for which `skip` holds. No recursion: models are deep.

    If `lazy`, the rare branch of a choice is left out.
    """
    seen, stack = set[Value](), [(root, False) for root in reversed(list(roots))]
    while stack:
        value, ready = stack.pop()
        if ready:
            yield value
        elif value not in seen and not skip(value):
            seen.add(value)
            stack.append((value, True))
            operands = value.operands[:: 2 if lazy and value.operation == "rarely" else 1]
            stack += [(operand, False) for operand in reversed(operands)]


def _hex(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()


class _Function:
    def __init__(self, declared: set[str], derived: dict[str, int], once: _Function | None) -> None:
        self.lines, self.label, self.lanes = ["entry:"], "entry", 1
        self.names: dict[Value, str] = {}
        self.known: dict[str, str] = {}
        self._declared, self._derived, self._once = declared, derived, once

    def type(self, kind: str) -> str:
        return f"<{self.lanes} x {kind}>"

    def line(self, text: str) -> str:
        """The name of an instruction's result. One that was given before is not repeated."""
        if text not in self.known:
            self.known[text] = name = f"%v{len(self.lines)}"
            self.lines.append(f"{name} = {text}")
        return self.known[text]

    def begin(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def call(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        self._declared.add(f"declare {result} @llvm.{name}({', '.join(t for t, _ in arguments)})")
        listed = ", ".join(f"{kind} {each}" for kind, each in arguments)
        order = "reassoc nnan " if "reduce.fmax" in name else "reassoc " * ("reduce.fadd" in name)
        return self.line(f"call {order}{result} @llvm.{name}({listed})")

    def splat(self, kind: str, scalar: str) -> str:
        one = self.line(f"insertelement <1 x {kind}> poison, {kind} {scalar}, i32 0")
        zeros = f"{self.type('i32')} zeroinitializer"
        return self.line(f"shufflevector <1 x {kind}> {one}, <1 x {kind}> poison, {zeros}")

    def place(self, value: Value) -> str:
        """The address of an input."""
        if value.operation not in ("row", "scratch"):
            return self.entry(f"%{value.operation}", value.detail)
        offset = self.line(f"mul i64 %{value.operation}_stride, {value.detail}")
        return self.entry(self.entry(f"%{value.operation}", offset), "%at")

    def entry(self, array: str, index: object) -> str:
        return self.line(f"getelementptr double, ptr {array}, i64 {index}")

    def typed(self, value: Value) -> str:
        return f"{self.type(value.kind)} {self.name(value)}"

    def name(self, root: Value) -> str:
        def done(value: Value) -> bool:
            if value not in self.names and self._once and value.uniform:
                self.names[value] = self._imported(value, self._once)
            return value in self.names

        for value in ordered([root], done, lazy=True):
            if value not in self.names:  # a rare branch may have needed it first
                self.names[value] = self._instruction(value)
        return self.names[root]

    def _imported(self, value: Value, once: _Function) -> str:
        if value.operation == "literal":
            return self._instruction(value)
        if (name := once.name(value)) not in self._derived:
            self._derived[name] = len(self._derived)
            scalar = once.line(f"extractelement {once.typed(value)}, i32 0")
            place = once.entry("%derived", self._derived[name])
            once.lines.append(f"store {value.kind} {scalar}, ptr {place}")
        place = self.entry("%derived", self._derived[name])
        return self.splat(value.kind, self.line(f"load {value.kind}, ptr {place}"))

    def _instruction(self, value: Value) -> str:
        operation, result = value.operation, self.type(value.kind)
        if operation in _INDEPENDENT:
            return self._input(value)
        if operation == "rarely":
            return self._rarely(*value.operands)
        if operation == "load":
            return self._gather(value)
        first, names = value.operands[0], [self.names[each] for each in value.operands]
        if operation == "lower":
            return self._lower(names, value.detail)
        if operation == "element":
            return self.line(f"load {result}, ptr {self._element(names[0], value.detail)}")
        if operation[0] == "@":
            return self.call(
                f"{operation[1:]}.v{self.lanes}f64", result, *((result, n) for n in names)
            )
        if operation == "select":
            return self.line("select " + ", ".join(map(self.typed, value.operands)))
        if len(names) == 1 and first.kind != value.kind:
            return self.line(f"{operation} {self.typed(first)} to {result}")
        return self.line(f"{operation} {self.type(first.kind)} {', '.join(names)}")

    def _input(self, value: Value) -> str:
        if value.operation == "literal":
            text = _hex(value.detail) if value.kind == FLOAT else str(value.detail).lower()
            return self.splat(value.kind, text)
        if value.operation == "table":
            numbers = ", ".join(f"double {_hex(each)}" for each in value.detail.tolist())
            name = f"@table{zlib.crc32(numbers.encode())}"
            self._declared.add(
                f"{name} = private constant [{len(value.detail)} x double] [{numbers}]"
            )
            return self.splat(INTEGER, self.line(f"ptrtoint ptr {name} to i64"))
        if value.operation == "address":  # of a constant
            place = self.entry("%constant", value.detail)
            return self.splat(INTEGER, self.line(f"ptrtoint ptr {place} to i64"))
        if value.operation == "inside":
            lanes = ", ".join(f"i64 {lane}" for lane in range(self.lanes))
            left = self.splat(INTEGER, self.line("sub i64 %count, %at"))
            return self.line(f"icmp sgt {self.type(INTEGER)} {left}, <{lanes}>")
        if value.operation in ("row", "scratch"):
            return self.line(f"load {self.type(value.kind)}, ptr {self.place(value)}, align 8")
        return self.splat(FLOAT, self.line(f"load double, ptr {self.place(value)}"))

    def _gather(self, value: Value) -> str:
        address, index = value.operands
        base = self.line(f"extractelement {self.typed(address)}, i32 0")
        base = self.entry(self.line(f"inttoptr i64 {base} to ptr"), value.detail)
        result = "poison"
        for lane in range(self.lanes):  # quicker than the processors' own gathers
            place = self.entry(base, self.line(f"extractelement {self.typed(index)}, i32 {lane}"))
            number = self.line(f"load double, ptr {place}")
            result = self.line(
                f"insertelement {self.type(FLOAT)} {result}, double {number}, i32 {lane}"
            )
        return result

    def _element(self, matrix: str, index: int) -> str:
        return self.line(f"getelementptr {self.type(FLOAT)}, ptr {matrix}, i64 {index}")

    def _lower(self, entries: Sequence[str], rows: int) -> str:
        """The address of a matrix's triangular root."""
        vector, given, root = self.type(FLOAT), *(f"%{x}{len(self.lines)}" for x in ("in", "out"))
        for name, size in ((given, len(entries)), (root, rows * rows)):
            self.lines[0] += f"\n{name} = alloca {vector}, i64 {size}"
        for index, each in enumerate(entries):
            self.lines.append(f"store {vector} {each}, ptr {self._element(given, index)}")
        self._declared |= looped.definitions(self.lanes)
        sizes = f"i64 {rows}, i64 {len(entries) // rows}"
        self.lines.append(f"call void @lower{self.lanes}(ptr {given}, ptr {root}, {sizes})")
        return root

    def _rarely(self, condition: Value, yes: Value, no: Value) -> str:
        flags = (self.type(FLAG), self.names[condition])
        needed = self.call(f"vector.reduce.or.v{self.lanes}i1", FLAG, flags)
        before, rare, after = self.label, f"rare{len(self.lines)}", f"after{len(self.lines)}"
        self.lines.append(f"br i1 {needed}, label %{rare}, label %{after}, !prof !0")
        outside = dict(self.names), dict(self.known)
        self.begin(rare)
        mixed = self.line(f"select {self.typed(condition)}, {self.typed(yes)}, {self.typed(no)}")
        self.lines.append(f"br label %{after}")
        (self.names, self.known), last = outside, self.label
        self.begin(after)
        return self.line(
            f"phi {self.type(FLOAT)} [{mixed}, %{last}], [{self.names[no]}, %{before}]"
        )

    def loop(self, loop: Loop) -> None:
        self.lanes, self.names, self.known = loop.lanes, {}, {}
        first, tag, vector = len(self.lines), f"loop{len(self.lines)}", self.type(FLOAT)
        starts = [self.name(cast(x)) for x in [0.0] * len(loop.sums) + [-1.7e308] * len(loop.peaks)]
        self.lines.append(f"br label %{tag}")
        before = self.label
        self.begin(tag)
        top, totals = len(self.lines), [f"%{tag}.{i}" for i in range(len(starts))]
        results = []
        for total, (_, *pair) in zip(totals, loop.sums, strict=False):
            factors = [(vector, name) for name in (*map(self.name, pair), total)]
            results.append(self.call(f"fmuladd.v{self.lanes}f64", vector, *factors))
        for total, (_, value) in zip(totals[len(results) :], loop.peaks, strict=True):
            larger = f"{self.type(FLAG)} " + self.line(f"fcmp ogt {self.typed(value)}, {total}")
            results.append(self.line(f"select {larger}, {self.typed(value)}, {vector} {total}"))
        self.store(loop.stores)
        step = self.line(f"add i64 %at, {self.lanes}")
        more = self.line(f"icmp slt i64 {step}, %count")
        self.lines.append(f"br i1 {more}, label %{tag}, label %{tag}.end")
        phis = [f"%at = phi i64 [0, %{before}], [{step}, %{self.label}]"] + [
            f"{total} = phi {vector} [{start}, %{before}], [{result}, %{self.label}]"
            for total, start, result in zip(totals, starts, results, strict=True)
        ]
        self.lines[top] = "\n".join([*phis, self.lines[top]])
        self.begin(f"{tag}.end")
        for index, (slot, *_) in enumerate([*loop.sums, *loop.peaks]):
            name, start = ("fadd", [(FLOAT, "0.0")]) if index < len(loop.sums) else ("fmax", [])
            total = self.call(
                f"vector.reduce.{name}.v{self.lanes}f64", FLOAT, *start, (vector, results[index])
            )
            self.lines.append(f"store double {total}, ptr {self.entry('%slot', slot)}")
        self.lines[first:] = [line.replace("%at", f"%{tag}.at") for line in self.lines[first:]]

    def store(self, stores: Iterable[tuple[Value, Value]]) -> None:
        """All values are worked out first, since they may read what they replace."""
        for target, text in [(target, self.typed(value)) for target, value in stores]:
            self.lines.append(f"store {text}, ptr {self.place(target)}, align 8")


def assemble(loops: Sequence[Loop]) -> tuple[str, int]:
    """The module, and how many numbers `prepare` derives."""
    declared, derived = set[str](), dict[str, int]()
    once = _Function(declared, derived, None)
    body = _Function(declared, derived, once)
    for loop in loops:
        varying = [pair for pair in loop.stores if not pair[0].uniform]
        if varying or loop.sums or loop.peaks:
            body.loop(loop._replace(stores=varying))
    once.store(pair for loop in loops for pair in loop.stores if pair[0].uniform)
    return "\n".join(
        [
            "define void @prepare(ptr %constant, ptr noalias %shared, ptr noalias %derived) #0 {",
            *once.lines,
            "ret void\n}",
            "define void @body(ptr %row, i64 %row_stride, ptr %scratch, "
            "i64 %scratch_stride, i64 %count, ptr noalias %derived, ptr noalias %slot) #0 {",
            *body.lines,
            "ret void\n}",
            *sorted(declared),
            'attributes #0 = { nounwind "min-legal-vector-width"="512" }',
            '!0 = !{!"branch_weights", i32 1, i32 1000}',
        ]
    ), len(derived)
