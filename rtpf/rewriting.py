"""NumPy's functions that are not ufuncs, in terms of what a recording can hold.

An argument that is not named here, such as `out`, raises, so that NumPy runs the function instead.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from rtpf.vector.symbols import Symbol, Untraceable

_LONGEST_TABLE = 4096


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if not isinstance(x, Symbol) or not 2 <= len(xp) == len(fp) <= _LONGEST_TABLE:
        raise Untraceable(f"np.interp, unless in a table of 2 to {_LONGEST_TABLE} numbers")
    node: Any = x
    result = node.then(np.interp, (x, node.tape.table(xp), node.tape.table(fp)))
    result = result if left is None else np.where(x < xp[0], left, result)
    return result if right is None else np.where(x > xp[-1], right, result)


def _select(condlist: Any, choicelist: Any, default: Any = 0.0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    raised = a if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


def _like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    kind = a.dtype if dtype is None else dtype
    return a.tape.node(fill_value).astype(kind)


def _round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


def _sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(angle == 0.0, 1.0, np.sin(angle) / angle)


def _nan_to_num(
    x: Any,
    *,
    nan: float = 0.0,
    posinf: float = sys.float_info.max,
    neginf: float = -sys.float_info.max,
) -> Any:
    return _select([np.isnan(x), x == math.inf, x == -math.inf], [nan, posinf, neginf], x)


REWRITTEN: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.interp: _interp,
    np.select: _select,
    np.full_like: _like,
    np.zeros_like: lambda a, dtype=None: _like(a, 0.0, dtype),
    np.ones_like: lambda a, dtype=None: _like(a, 1.0, dtype),
    np.copy: lambda a: a.copy(),
    np.round: _round,
    np.around: _round,
    np.sinc: _sinc,
    np.nan_to_num: _nan_to_num,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.atleast_1d: lambda a: a,
    np.ravel: lambda a: a,
}
# NumPy's own code for these works on arrays of symbols.
ON_OBJECTS = {np.stack, np.vstack, np.column_stack, np.polyval, np.broadcast_arrays}
ON_OBJECTS |= {np.expand_dims, np.atleast_2d, np.outer}
