"""A real-time particle filter: it samples until a quality rule is met or the deadline comes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtpf.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Load on first use, so that a log player need not wait for NumPy and Numba."""
        if name[0].isupper() or name.startswith("fit") or name == "__all__":
            api = importlib.import_module("rtpf.api")
            globals().update({each: getattr(api, each) for each in ["__all__", *api.__all__]})
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'rtpf' has no attribute {name!r}")
