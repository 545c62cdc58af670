"""The README and the tutorial, followed to the letter with rtpf installed from a wheel."""

import contextlib
import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import NamedTuple

import pytest

from autopilot import Sender, tlog
from harness import PATIENCE

ROOT = Path(__file__).parents[1]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"


class Block(NamedTuple):
    """`file` is the name with which the sentence before it ends, if any."""

    language: str
    file: str | None
    text: str


def blocks(page):
    parts = re.split(r"^ *(?:```|~~~)(.*)\n", page.read_text(), flags=re.MULTILINE)
    found = []
    for prose, language, text in zip(parts[:-1:4], parts[1::4], parts[2::4], strict=True):
        named = re.search(r"`(\w+\.(?:py|toml))`(?: with)?:\s*$", prose)
        found.append(Block(language, named and named[1], text))
    assert not any(re.search(r"\n\n {4}", prose) for prose in parts[::4]), "an indented block"
    return found


class User:
    """Has a copy of the checkout, and a `.venv` in it that borrows our dependencies."""

    def __init__(self, home):
        self.clone, environment = home / "clone", home / "clone/.venv"
        caches = shutil.ignore_patterns(".*", "__pycache__", "tests", "benchmarks")
        shutil.copytree(ROOT, self.clone, ignore=caches)
        shutil.copy(ROOT / ".gitignore", self.clone)  # the build leaves out what it names
        venv.create(environment, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
        # The folder's own .pth files are not followed, so the checkout stays out of reach.
        (self.site / "borrowed.pth").write_text(ours := sysconfig.get_path("purelib"))
        (self.site / "jsbsim").symlink_to(Path(ours, "jsbsim"))  # it seeks its aircraft only here
        (pip := environment / "bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
        pip.chmod(0o755)
        (environment / "ready").touch()
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
            "PATH": f"{environment / 'bin'}:{os.defpath}",
            "ARGS": "--duration 2 --speed 0",  # for `make demo`
            "MAKEFLAGS": "",
            "PIP_QUIET": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        self.folder = self.clone
        self.shell("pip install --ignore-installed --no-deps .")

    def shell(self, script):
        """Returns what it printed. Its last folder is the next script's first."""
        script += "\nwait $!" * ("&\n" in script) + '\necho; echo "$PWD"'
        with subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                printed = process.communicate(timeout=4 * PATIENCE)[0]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, f"{script}\n{printed}"
        assert "Traceback" not in printed, printed
        self.folder = Path(printed.splitlines()[-1])
        return printed

    def follow(self, page, folder):
        self.folder, printed, steps = folder, "", blocks(page)
        for index, (language, file, text) in enumerate(steps):
            self._borrow_kernels()
            if file:
                assert any(file in later.text for later in steps[index + 1 :]), f"{file} is unused"
                (self.folder / file).write_text(text)
            elif language == "python":
                printed += self.shell(f"python -P - <<'END'\n{text}END")
            else:
                assert language == "sh", f"nothing runs this block:\n{text}"
                printed += self.shell(re.sub("^make test", "make -n test", text, flags=re.M))
        return printed

    def _borrow_kernels(self):
        """Numba knows its cache by the source's hash, so ours serves."""
        (cache := self.site / "rtpf/kernels/__pycache__").mkdir(exist_ok=True)
        for file in ROOT.glob("rtpf/kernels/__pycache__/*.nb[ic]"):
            shutil.copy(file, cache)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("home"))


def test_the_readme(user):
    sender = Sender()
    frames = [
        frame
        for step in range(50, 100)
        for frame in (
            sender.frame("ATTITUDE", time_boot_ms=20 * step),
            sender.frame("HIGHRES_IMU", time_usec=20_000 * step, zacc=-9.8, xmag=0.3, zmag=0.4),
        )
    ]
    (user.clone / "flight.tlog").write_bytes(tlog(frames))
    assert "pytest" in user.follow(README, user.clone)
    assert "\nmake test\n" in (ROOT / ".ci/run").read_text()  # since it cannot run itself


def test_the_tutorial(user, tmp_path):
    printed = user.follow(TUTORIAL, tmp_path)
    assert float(re.search(r"accel\.bias +(\S+)", printed)[1]) == pytest.approx(0.4, abs=0.05)
    assert "estimated anew" not in printed
    for name in ("replayed.csv", "fixed.csv"):
        rows = list(csv.DictReader((tmp_path / "rocket" / name).read_text().splitlines()))
        assert len(rows) == 800
    assert {row["n"] for row in rows} == {"500"}
    assert "The live page is at http://127.0.0.1" in printed
    assert (tmp_path / "rocket/flight.html").stat().st_size
    assert str(user.site) in user.shell("python -c 'import rtpf; print(rtpf.__file__)'")


def test_a_model_runs_on_sockets_in_25_lines_of_python_and_15_of_toml():
    _, model, rig, launch, *_ = blocks(TUTORIAL)
    assert launch.text.startswith(f"rtpf launch {rig.file}")
    starter = ROOT / "launch/rtpf_launch/starter"
    for python, toml in [
        (model.text, rig.text),
        ((starter / "model.py").read_text(), (starter / "rig.toml").read_text()),
    ]:
        ruff = [sys.executable, "-m", "ruff", "format", "--isolated", "-"]
        assert subprocess.check_output(ruff, input=python, text=True) == python
        assert len(python.splitlines()) <= 25
        assert len(toml.splitlines()) <= 15


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rtpf_launch", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "numba", "llvmlite", "pydantic", "bokeh"}
