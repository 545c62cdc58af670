"""Peers live in virtual environments of their own, installed from PyPI on first use."""

import subprocess
import venv
from pathlib import Path

REQUIREMENTS = {
    "particles": ["particles==0.4", "numpy<2"],
    "cuthbert": ["cuthbert==0.1.1", "jax==0.10.2"],
    "filterpy": ["filterpy==1.4.5"],
    "matplotlib": ["matplotlib"],
}


def python_for(peer: str) -> Path:
    home = Path(__file__).parent / ".peers" / peer
    python, ready = home / "bin" / "python", home / "ready"
    if not ready.exists():
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS[peer]], check=True)
        ready.touch()
    return python
