"""What the other kernels need that Numba has no words for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16


@intrinsic  # type: ignore[untyped-decorator]
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a function of `rtpf.vector.emitter`, with a tuple of addresses and counts."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        given = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.void(types.int64, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def running_maximum(typing: Any, address: Any, least: Any) -> Any:
    """Raise each of `LANES` 32-bit numbers to the largest before it, and return the last.

    A loop would take one at a time; this doubles its reach at each step (Hillis and Steele 1986).
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), LANES)

        def larger(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned(">", a, b), a, b)

        place = builder.inttoptr(values[0], kind.as_pointer())
        vector = builder.load(place, align=4, typ=kind)
        for reach in (1 << step for step in range(LANES.bit_length() - 1)):
            earlier = kind([max(lane - reach, 0) for lane in range(LANES)])
            vector = larger(vector, builder.shuffle_vector(vector, vector, earlier))
        one = builder.insert_element(kind(None), values[1], ir.IntType(32)(0))
        builder.store(larger(vector, builder.shuffle_vector(one, one, kind(None))), place, align=4)
        return larger(values[1], builder.extract_element(vector, ir.IntType(32)(LANES - 1)))

    return types.uint32(types.int64, types.uint32), generate
