"""The Numba settings that every kernel shares.

The no-NaN and no-infinity fast-math flags stay off: a zero weight is minus infinity, and a NaN
is how a model's fault is noticed.
"""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache watches only a kernel's own file, not the files whose functions it inlines.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))


def _compile(function: Function, **options: Any) -> Function:
    function.__qualname__ += f"_{_SOURCES:08x}"
    return cast(Function, njit(error_model="numpy", **options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use and keep the machine code on disk."""
    return _compile(function, cache=True, fastmath={"contract"})


def inline(function: Function) -> Function:
    """Compile into each calling kernel, so that the caller's loop still vectorises."""
    return _compile(function, forceinline=True, fastmath={"contract"})


def bare(function: Function) -> Function:
    """A kernel that allocates nothing, so it counts no references and lets other threads run."""
    return _compile(function, cache=True, _nrt=False, nogil=True)


def part(function: Function) -> Function:
    """Like `inline`, for a `bare` kernel."""
    return _compile(function, forceinline=True, _nrt=False)


@part
def address(array: Any, index: int = 0) -> int:
    """Of an entry of a contiguous array."""
    return int(np.int64(array.ctypes.data) + index * array.itemsize)


@part
def wrap(angle: float) -> float:
    """The same direction in [-pi, pi]."""
    return angle - 2 * math.pi * float(np.rint(angle * (0.5 / math.pi)))
