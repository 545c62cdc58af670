"""Calling a user's function, and saying in the model's own names what went wrong."""

import copy
import keyword
import os
import re
import sys
import traceback
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.errors import ModelError

_ARRAYS = "a state is an array with an entry for each particle"
_ADVICE = {  # takes the place of what Python or NumPy says of a usual mistake
    "ValueError: The truth value of an array.*": f"{_ARRAYS}; write np.where for `if`, "
    "np.maximum and np.minimum for `max` and `min`, and & and | for `and` and `or`",
    "TypeError: only .* arrays can be converted to Python scalars": f"{_ARRAYS}; "
    "call NumPy's functions, not those of `math`, `float` or `int`",
    "TypeError: tuple indices .* not str": 'names are attributes, as in x.height, not x["height"]',
    "^: TypeError: .* positional argument.*": r"\g<0>; a motion takes (x, noise, step), "
    "and a sensor (x, step)",
}


class Step:
    """What a model's function is told besides the state.

    `t` is the time (s) at the end of the step and `dt` its length, None for a sensor. `u` holds the
    inputs, `p` the parameters and `c` the context that came with a reading, each as attributes.
    """

    __slots__ = ("c", "dt", "p", "t", "u")

    def __init__(self, t: float, dt: Any, u: Any, p: Any, c: Any) -> None:
        self.t, self.dt, self.u, self.p, self.c = t, dt, u, p, c

    def having(self, parameters: Any) -> "Step":
        return Step(self.t, self.dt, self.u, parameters, self.c)


def record(title: str, names: Iterable[str]) -> Any:
    """An immutable type with `names` as attributes."""
    names = list(names)
    for name in names:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise ModelError(f"{title}: {name!r} must be a Python name not starting with '_'")
        if names.count(name) > 1:
            raise ModelError(f"{title}: {name!r} is declared twice")
    return namedtuple(title, names)


def read_only_rows(kind: Any, array: Floats) -> Any:
    """The rows of `array` as a record. Read-only, so that `x.height += 1` cannot spoil a cloud."""
    view = array.view()
    view.flags.writeable = False
    return kind._make(view)


class UserFunction:
    """A function that returns a dict with one array for each name in `outputs`."""

    def __init__(self, function: Callable[..., Any], role: str, outputs: Sequence[str]) -> None:
        if not callable(function):
            raise ModelError(f"{role} must be a function, not {function!r}")
        self.function, self.outputs = function, tuple(outputs)
        self.label = f"{role} function {getattr(function, '__name__', type(function).__name__)!r}"

    def replaced(self, function: Callable[..., Any]) -> "UserFunction":
        """Another function, whose faults go by this one's name."""
        twin = copy.copy(self)
        twin.function = function
        return twin

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> ModelError:
        text = explain(error)
        for symptom, advice in _ADVICE.items():
            text = re.sub(symptom, advice, text)
        return ModelError(f"{self.label} failed{text}")

    def into(self, rows: Sequence[Floats] | Floats, *arguments: Any) -> None:
        """Call the function and copy its outputs to `rows`."""
        try:
            result = self.function(*arguments)
        except Exception as error:
            raise self._failure(error) from error
        self.unpack(rows, result)

    def unpack(self, rows: Sequence[Floats] | Floats, result: Any) -> None:
        try:
            row = 0
            for name in self.outputs:
                rows[row][...] = result[name]
                row += 1  # enumerate and zip are slower, and this is the hottest path
            if len(result) == row:
                return
        except (LookupError, TypeError, ValueError):
            pass
        raise ModelError(f"{self.label} {self._misfit(result, len(rows[0]))}")

    def _misfit(self, result: Any, particles: int) -> str:
        if not isinstance(result, Mapping):
            return f"must return a dict of {list(self.outputs)}, not {type(result).__name__}"
        if set(result) != set(self.outputs):
            return f"must return {list(self.outputs)}, but returns {list(result)}"
        for name, value in result.items():
            if np.shape(value) not in ((), (particles,)):
                return f"returns {name!r} with shape {np.shape(value)} for {particles} particles"
        return "must return real numbers"

    def check_finite(self, values: Sequence[Floats] | Floats) -> None:
        """Raise if a row of outputs holds a NaN or an infinity."""
        for name, row in zip(self.outputs, values, strict=True):
            if not np.isfinite(row).all():
                raise ModelError(f"{self.label} returns {row[~np.isfinite(row)][0]} for {name!r}")


def user_line(frames: Iterable[traceback.FrameSummary]) -> str:
    """' at model.py line 7', for the innermost of some frames that is outside the libraries."""
    modules = (sys.modules.get(name) for name in ("rtpf", "numpy", "scipy"))
    libraries = ("<frozen", *(each.__path__[0] + os.sep for each in modules if each))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f" at {os.path.basename(own[-1].filename)} line {own[-1].lineno}" if own else ""


def explain(error: Exception) -> str:
    """' at model.py line 7: KeyError: ...', for the innermost line outside the libraries."""
    place = user_line(traceback.extract_tb(error.__traceback__)[1:])
    if isinstance(error, AttributeError) and hasattr(error.obj, "_fields"):
        known = list(error.obj._fields)
        return f"{place}: no {error.name!r} among the declared {type(error.obj).__name__} {known}"
    if isinstance(error, ModelError):
        return f"{place}: {error}"
    if "read-only" in str(error):
        return f"{place}: its arguments are read-only; write `a = a + b`, not `a += b`"
    return f"{place}: {type(error).__name__}: {error}"
