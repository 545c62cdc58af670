"""Counter-based random numbers: a draw is a function of (seed, step, stream, particle).

Each stream is SplitMix64 (Steele, Lea and Flood 2014) started from a hashed key, which can be
entered at any particle. Quasi-random ones are Sobol points with the key as their digital shift.
"""

from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.kernels.compiler import bare, part

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ONE_BITS = np.uint64(0x3FF0000000000000)
LOW_BITS = 9
LOW_POINTS = 1 << LOW_BITS


@part
def scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@part
def stream_key(seed: int, step: int, stream: int) -> np.uint64:
    key = scramble(np.uint64(seed) + _GOLDEN)
    key = scramble(key + np.uint64(step) * _GOLDEN)
    return scramble(key + np.uint64(stream) * _GOLDEN)


@part
def _fraction(bits: np.uint64) -> float:
    between_1_and_2 = np.uint64((bits >> np.uint64(12)) | _ONE_BITS).view(np.float64)
    return float(between_1_and_2) - (1.0 - 2.0**-53)


@part
def uniform(key: np.uint64, index: int) -> float:
    """Draw `index` of a stream, strictly between 0 and 1."""
    return _fraction(scramble(key + np.uint64(index) * _GOLDEN))


@part
def fill_random(out: Floats, key: np.uint64, first: int) -> None:
    state = key + np.uint64(first) * _GOLDEN
    for i in range(out.size):
        out[i] = _fraction(scramble(state))
        state += _GOLDEN


@part
def fill_sobol(out: Floats, key: np.uint64, first: int, numbers: Any) -> None:
    """`numbers` are one dimension's first `LOW_POINTS`, then its further direction numbers."""
    done = 0
    while done < out.size:
        high, low = divmod(first + done, LOW_POINTS)
        shift, bit = key, LOW_POINTS
        while high:
            shift ^= numbers[bit] if high & 1 else np.uint64(0)
            high, bit = high >> 1, bit + 1
        some, points = out[done : done + LOW_POINTS - low], numbers[low:]
        for i in range(some.size):
            some[i] = _fraction(points[i] ^ shift)
        done += some.size


@bare
def fill(out: Floats, seed: int, step: int, stream: int, start: int) -> None:
    """Uniforms, from a stream for each row."""
    for row in range(out.shape[0]):
        fill_random(out[row], stream_key(seed, step, stream + row), start)
