"""Counter-based random numbers: a draw is a function of (seed, step, stream, particle).

Each stream is SplitMix64 (Steele, Lea and Flood 2014) started from a hashed key, which can be
entered at any particle.
"""

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import inline, kernel
from rtpf.kernels.elementary import exp, log_tail, normal_quantile

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ONE_BITS = np.uint64(0x3FF0000000000000)
TABLE_REACH = 8.5  # deviations; the most extreme uniform maps to 8.3


@inline
def scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def stream_key(seed: int, step: int, stream: int) -> np.uint64:
    key = scramble(np.uint64(seed) + _GOLDEN)
    key = scramble(key + np.uint64(step) * _GOLDEN)
    return scramble(key + np.uint64(stream) * _GOLDEN)


@inline
def uniform(key: np.uint64, index: int) -> float:
    """Draw `index` of a stream, strictly between 0 and 1."""
    bits = scramble(key + np.uint64(index) * _GOLDEN)
    between_1_and_2 = np.uint64((bits >> np.uint64(12)) | _ONE_BITS).view(np.float64)
    return float(between_1_and_2) - (1.0 - 2.0**-53)


@inline
def _make_normal(values: Floats, mean: float, std: float) -> None:
    # Two short loops overlap their iterations in the processor better than one long one.
    logs = np.empty(values.size)
    for i in range(values.size):
        logs[i] = log_tail(values[i])
    for i in range(values.size):
        values[i] = mean + std * normal_quantile(values[i], logs[i])


@kernel
def fill(
    out: Floats, normal: Flags, moments: Floats, seed: int, step: int, stream: int, start: int
) -> None:
    """Fill rows flagged `normal` with N(moments[row, 0], moments[row, 1]**2), others uniformly."""
    for row in range(out.shape[0]):
        key, values = stream_key(seed, step, stream + row), out[row]
        for i in range(values.size):
            values[i] = uniform(key, start + i)
        if normal[row]:
            _make_normal(values, moments[row, 0], moments[row, 1])


@kernel
def to_normal(uniforms: Floats) -> Floats:
    out = uniforms.copy()
    _make_normal(out, 0.0, 1.0)
    return out


@kernel
def exp_of_table(normals: Floats, table: Floats) -> Floats:
    """exp(f(z)) by cubic interpolation; `table` is f on an even grid over +-TABLE_REACH."""
    out = np.empty_like(normals)
    knots_per_unit = (table.size - 1) / (2 * TABLE_REACH)
    for i in range(out.size):
        place = (normals[i] + TABLE_REACH) * knots_per_unit
        knot = min(max(int(place), 1), table.size - 3)
        s = place - knot
        outer = (s + 1) * table[knot + 2] - (s - 2) * table[knot - 1]
        inner = (s - 1) * table[knot] - s * table[knot + 1]
        out[i] = s * (s - 1) / 6 * outer + (s + 1) * (s - 2) / 2 * inner
    for i in range(out.size):
        out[i] = exp(out[i])
    return out
