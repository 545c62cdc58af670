"""Sobol's quasi-random points, with the direction numbers of Joe and Kuo 2008."""

from functools import cache
from typing import Any

import numpy as np

from rtpf.kernels.random import LOW_BITS, LOW_POINTS

_BITS = 40
# For each dimension after the first: a primitive polynomial, and the first direction numbers.
# fmt: off
_SEEDS = (
    (3, 1), (7, 1, 3), (11, 1, 3, 1), (13, 1, 1, 1), (19, 1, 1, 3, 3), (25, 1, 3, 5, 13),
    (37, 1, 1, 5, 5, 17), (41, 1, 1, 5, 5, 5), (47, 1, 1, 7, 11, 19), (55, 1, 1, 5, 1, 1),
    (59, 1, 1, 1, 3, 11), (61, 1, 3, 5, 5, 31), (67, 1, 3, 3, 9, 7, 49), (91, 1, 1, 1, 15, 21, 21),
    (97, 1, 3, 1, 13, 27, 49), (103, 1, 1, 1, 15, 7, 5), (109, 1, 3, 1, 15, 13, 25),
    (115, 1, 1, 5, 5, 19, 61),
)
# fmt: on


@cache
def sobol_numbers() -> Any:
    """A row for each dimension, as `kernels.random.fill_sobol` takes it."""
    rows = []
    for odd in [[1] * _BITS, *(_odd_numbers(*seed) for seed in _SEEDS)]:
        directions = [number << (63 - bit) for bit, number in enumerate(odd)]
        points = np.zeros(LOW_POINTS, np.uint64)
        for bit in range(LOW_BITS):
            points[1 << bit : 2 << bit] = points[: 1 << bit] ^ np.uint64(directions[bit])
        rows.append(np.append(points, np.array(directions[LOW_BITS:], np.uint64)))
    return np.array(rows)


def _odd_numbers(polynomial: int, *first: int) -> list[int]:
    numbers, degree = list(first), len(first)
    while len(numbers) < _BITS:
        new = numbers[-degree]
        for back in range(1, degree + 1):
            new ^= (polynomial >> (degree - back) & 1) * numbers[-back] << back
        numbers.append(new)
    return numbers
