"""Loading what a user names: an object in a Python file, or a kind of sensor."""

from __future__ import annotations

import importlib
import inspect
import runpy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from rtpf.errors import ModelError
from rtpf.functions import explain
from rtpf_nodes.errors import UsageError

if TYPE_CHECKING:
    from rtpf.instruments import Instrument


def find(reference: str, folder: Path, place: str) -> Any:
    """The object that 'file.py:name' or 'package.module:name' refers to.

    The file is relative to `folder`. Errors start with `place`.
    """
    source, _, name = reference.rpartition(":")
    if not source:
        raise UsageError(f"{place}: {reference!r} must be like 'file.py:name'")
    path = folder / source
    if source.endswith(".py") and not path.is_file():
        raise UsageError(f"{place}: there is no file {path}")
    with blame(f"{place}: {source}"):
        names = run_file(path) if source.endswith(".py") else vars(importlib.import_module(source))
    if name not in names:
        models = [key for key, each in names.items() if type(each).__name__ == "Model"]
        hint = f" (did you mean {source}:{models[0]}?)" if models and "model" in place else ""
        raise UsageError(f"{place}: {source} defines no {name!r}{hint}")
    return names[name]


@cache
def run_file(path: Path) -> dict[str, Any]:
    sys.path.append(str(path.parent))  # so that a model can import the files beside it
    return runpy.run_path(str(path))


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Turn a failure in the user's code or values into a message that names the `place`."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UsageError:
        raise
    except Exception as error:
        trace = error.__traceback__  # its first frames are ours, and tell a user nothing
        while trace and trace.tb_next and _is_ours(trace.tb_next.tb_frame):
            trace = trace.tb_next
        text = explain(error.with_traceback(trace)).removeprefix(":").strip()
        if isinstance(error, ModelError) and " failed at " in str(error):
            text = str(error)  # the line at fault, without the one that builds the model
        raise UsageError(f"{place}: {text.removeprefix('ValueError: ')}") from None


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("rtpf_")


def build_instrument(kind: str, options: Mapping[str, Any], folder: Path, place: str) -> Instrument:
    """`kind` is ready-made, or names a user's function or instrument."""
    from rtpf.instruments import KINDS, Function, Instrument

    found = find(kind, folder, place) if ":" in kind else KINDS.get(kind.lower())
    if found is None:
        raise UsageError(f"{place}: {kind!r} must be 'file.py:name' or one of {', '.join(KINDS)}")
    if isinstance(found, Instrument):
        if options:
            raise UsageError(f"{place}: {kind} is complete, and takes no options")
        return found
    build: Any = found if inspect.isclass(found) else partial(Function, found)
    takes = inspect.signature(build).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in takes.values())
    if strangers := [name for name in options if name not in takes and not open_ended]:
        raise UsageError(f"{place}: {kind} has no option {strangers[0]!r}; it has {list(takes)}")
    if not inspect.isclass(found) and "parameters" not in options:
        raise UsageError(
            f"{place}: {kind} needs start values, as the option parameters = {{gain = 1}}, "
            "or to be a Function(function, parameters)"
        )
    with blame(place):
        instrument: Instrument = build(**options)
    return instrument
