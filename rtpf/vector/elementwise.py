"""A function of `Value`s, compiled for use on real arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.vector.emitter import PADDING, Loop
from rtpf.vector.machine import REGISTER, compiled
from rtpf.vector.values import cast, constant, row

_Address, _Count = ctypes.c_void_p, ctypes.c_int64
_Prepare = ctypes.CFUNCTYPE(None, _Address, _Address, _Address)
_Body = ctypes.CFUNCTYPE(None, _Address, _Count, _Address, _Count, _Count, _Address, _Address)


class Elementwise:
    """`function` takes so many arrays' entries, then so many constants."""

    def __init__(self, function: Callable[..., Any], arrays: int, constants: int = 0) -> None:
        result = function(*map(row, range(arrays)), *map(constant, range(constants)))
        kernel = compiled([Loop(2 * REGISTER, [(row(0), cast(result))])])
        self._prepare, self._body = _Prepare(kernel.prepare), _Body(kernel.body)
        self._constants = ctypes.c_double * constants
        self._derived = ctypes.c_double * kernel.derived

    def __call__(self, arrays: Sequence[Any], constants: Sequence[float] = ()) -> Floats:
        every = np.broadcast(*arrays)
        rows, derived = np.empty((len(arrays), every.size + PADDING)), self._derived()
        rows[:, every.size :] = 0.5
        for index, array in enumerate(arrays):
            rows[index, : every.size].reshape(every.shape)[...] = array
        given = self._constants(*constants)  # kept, as the body may read tables among them
        self._prepare(given, None, derived)
        first = ctypes.byref(ctypes.c_char.from_buffer(rows.data))
        self._body(first, rows.shape[1], None, 0, every.size, derived, None)
        return rows[0, : every.size].reshape(every.shape)
