"""What the filter says after a message."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, TypeAlias

import numpy as np

from rtpf.arrays import Floats

Stop: TypeAlias = Literal["quality", "deadline", "max", "predict"]


class Health(IntEnum):
    GOOD = 0
    DEGRADED = 1
    LOST = 2


@dataclass(slots=True)
class Estimate:
    """The state at time `t`, and how it was reached. Arrays are in the order of `names`.

    `stop` says what ended the sampling; it is "predict" if no reading was fused. `quality` is
    `n` over the number that the rule asked for, so 1 or more if it was met. `rejected` is
    why this message's reading was not ("gated", "impossible", "empty" or "unmapped"), or None.
    `log_likelihood` is that of this reading given all before it. `elapsed` is in seconds of the
    filter's clock, and `overran` says that it passed the deadline. `calibration` has the
    version in use for each sensor with parameters. `resets` counts the filter's fresh starts.
    """

    t: float
    names: tuple[str, ...]
    _summary: Floats = field(repr=False)
    n: int
    ess: float
    stop: Stop
    quality: float
    health: Health
    calibration: Mapping[str, int]
    log_likelihood: float = 0.0
    rejected: str | None = None
    elapsed: float = 0.0
    overran: bool = False
    resets: int = 0

    @property
    def mean(self) -> Floats:
        mean: Floats = self._summary[0]
        return mean

    @property
    def cov(self) -> Floats:
        return self._summary[2:]

    @property
    def state(self) -> dict[str, float]:
        return self._by_name(self._summary[0])

    @property
    def std(self) -> dict[str, float]:
        return self._by_name(np.sqrt(self._summary.diagonal(-2)))

    @property
    def mc_error(self) -> dict[str, float]:
        """The deviation of each mean that is due to this step's sampling, in the state's units."""
        return self._by_name(self._summary[1])

    def plain(
        self,
    ) -> tuple[dict[str, float], dict[str, float], dict[str, float], list[list[float]]]:
        """`state`, `std`, `mc_error`, and `cov` as lists: quicker than one by one."""
        means, errors, *cov = self._summary.tolist()
        state, std, mc_error = {}, {}, {}
        for index, name in enumerate(self.names):
            state[name], mc_error[name] = means[index], errors[index]
            std[name] = math.sqrt(variance) if (variance := cov[index][index]) >= 0 else math.nan
        return state, std, mc_error, cov

    def _by_name(self, values: Floats) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

    def __repr__(self) -> str:
        std = self.std
        states = ", ".join(f"{name}={x:.6g}±{std[name]:.3g}" for name, x in self.state.items())
        flag = f", rejected={self.rejected!r}" if self.rejected else ""
        quality = f"n={self.n}, ess={self.ess:.0f}, stop={self.stop!r}{flag}"
        return f"Estimate(t={self.t}, {states}, {quality})"
