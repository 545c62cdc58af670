"""Limits on a report's figures, by which a run passes or fails."""

import difflib
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from rtpf_nodes.errors import UsageError, shortened

_FORM = re.compile(r"\s*(.+?)\s*(<=|>=|=)\s*([^\s=%]+)\s*(%?)\s*")
_SHARES = ("missed", "rejected", "degraded", "lost", "stop", "scored")
_BETTER_HIGH = ("estimates", "scored", "stop.quality")
_ABSENT = {
    "nees": "no truth matches the estimates' states and stamps",
    "rmse": "no truth matches the estimates' states and stamps",
    "missed": "the run had no deadline",
}


class Limit(NamedTuple):
    name: str
    bound: float
    upper: bool
    percent: str

    @classmethod
    def parse(cls, text: str) -> "Limit":
        try:
            name, sign, number, percent = _FORM.fullmatch(text[:1000]).groups()  # type: ignore[union-attr]
            if math.isfinite(bound := float(number)):
                if not percent and bound > 1 and name.partition(".")[0] in _SHARES:
                    raise UsageError(f"--limit: {name} is a share; did you mean {number}%?")
                upper = name not in _BETTER_HIGH if sign == "=" else sign == "<="
                return cls(name, bound / 100 if percent else bound, upper, percent)
        except (AttributeError, ValueError):
            pass
        forms = "nees=2, missed=1% or 'estimates>=1000'"
        raise UsageError(f"--limit {shortened(text)!r} should be like {forms}")

    def against(self, figures: Mapping[str, float]) -> str:
        scale, side = 100 if self.percent else 1, "most" if self.upper else "least"
        value, bound = (f"{scale * x:.6g}{self.percent}" for x in (figures[self.name], self.bound))
        return f"{self.name} is {value}, and should be at {side} {bound}"

    def kept_by(self, figures: Mapping[str, float]) -> bool:
        """A figure that the run lacks is an error, or a run with no truth would always pass."""
        if self.name not in figures:
            close = difflib.get_close_matches(self.name.lower(), figures, n=3)
            kind = self.name.partition(".")[0]
            cause = f"did you mean {' or '.join(close)}?" if close else f"it has {list(figures)}"
            if kind in _ABSENT and not any(name.startswith(kind) for name in figures):
                cause = _ABSENT[kind]
            raise UsageError(f"--limit: this run has no {self.name!r}; {shortened(cause, 600)}")
        value = figures[self.name]
        return value <= self.bound if self.upper else value >= self.bound
