"""What is not in the repository: the peers, installed from PyPI on first use, and recordings."""

import os
import subprocess
import venv
from pathlib import Path

REQUIREMENTS = {
    "particles": ["particles==0.4", "numpy<2"],
    "cuthbert": ["cuthbert==0.1.1", "jax==0.10.2"],
    "filterpy": ["filterpy==1.4.5"],
    "matplotlib": ["matplotlib"],
}


def recorded(name: str) -> Path:
    """A public recording, of those that docs/performance.md lists."""
    path = Path(os.environ.get("RTPF_DATA", "")) / name
    if not path.exists():
        raise SystemExit(f"{path} is missing: set RTPF_DATA to the folder of the recordings")
    return path


def python_for(peer: str) -> Path:
    home = Path(__file__).parent / ".peers" / peer
    python, ready = home / "bin" / "python", home / "ready"
    if not ready.exists():
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS[peer]], check=True)
        ready.touch()
    return python
