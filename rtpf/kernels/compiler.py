"""The Numba settings that every kernel shares.

The no-NaN and no-infinity fast-math flags stay off: a zero weight is minus infinity, and a NaN
is how a model's fault is noticed.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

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


def reduction(function: Function) -> Function:
    """Like `inline`, but sums may be reordered, without which they do not vectorise."""
    return _compile(function, forceinline=True, fastmath={"contract", "reassoc"})
