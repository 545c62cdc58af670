"""Machine code for assembly: compiled once, then kept in memory and on disk.

A file is named by the hash of its assembly, the processor and the compiler, so it cannot go stale.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from rtpf.vector.emitter import Loop, assemble

_FEATURES = llvm.get_host_cpu_features()
REGISTER = 8 if _FEATURES.get("avx512f") else 4
"""The float64 numbers in a vector register."""
_TARGET = (llvm.get_process_triple(), llvm.get_host_cpu_name(), _FEATURES.flatten())
_MOST_FILES = 5000
_loading = threading.Lock()


class Kernel(NamedTuple):
    """The addresses of the emitter's two functions, and how many numbers the first derives."""

    prepare: int
    body: int
    derived: int


def compiled(loops: Sequence[Loop]) -> Kernel:
    assembly, derived = assemble(loops)
    key = hashlib.sha256(f"{llvm.llvm_version_info}{_TARGET}{assembly}".encode()).hexdigest()
    names, engine = [f"{name}_{key}" for name in ("prepare", "body")], _engine()
    with _loading:
        if not engine.get_function_address(names[0]):
            path = _cache_folder() / f"{key}.kernel"
            if (code := _read(path)) is None:
                code = _translate(re.sub(r"@(prepare|body)\(", rf"@\1_{key}(", assembly))
                _write(path, code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        prepare, body = map(engine.get_function_address, names)
    return Kernel(prepare, body, derived)


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RTPF_CACHE_DIR") or Path(home) / "rtpf")


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = _TARGET
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _translate(assembly: str) -> bytes:
    module = llvm.parse_assembly(assembly)
    module.verify()
    return bytes(_machine().emit_object(module))


def _seal(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """None if the file is missing or damaged, or if another user could have written it."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            seal, code = file.read(32), file.read()
            return code if seal == _seal(path, code) else None
    return None


def _write(path: Path, code: bytes) -> None:
    """Without a folder to write in, the next process compiles again."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, suffix=".kernel")
        try:
            with open(handle, "wb") as file:
                file.write(_seal(path, code) + code)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        if path.name.startswith("00"):  # now and then
            files = sorted(path.parent.glob("*.kernel"), key=os.path.getmtime)
            for old in files[:-_MOST_FILES]:
                old.unlink()
