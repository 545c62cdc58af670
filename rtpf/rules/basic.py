"""Sample-size rules: each says how many particles the step in progress needs."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rtpf.kernels.cells import occupy

if TYPE_CHECKING:
    from rtpf.model import Model
    from rtpf.update import Update


class Rule(ABC):
    """A rule is met when the step has as many particles as `needed` returns.

    `a & b` needs both and `a | b` either.
    """

    least: int = 0
    """No fewer can meet the rule, so these are drawn without asking it."""

    most: int = 100_000
    """The filter's `n_max`, unless it is given one."""

    def bind(self, model: Model, n_max: int) -> Rule:
        """The rule as one filter will use it. A rule that keeps state returns a copy."""
        return self

    @abstractmethod
    def needed(self, update: Update) -> float:
        """The best guess so far of the total number of particles; it may be infinite."""

    def __and__(self, other: Rule) -> Rule:
        return AllOf(self, other)

    def __or__(self, other: Rule) -> Rule:
        return AnyOf(self, other)


class Fixed(Rule):
    """Exactly `n` particles."""

    def __init__(self, n: int) -> None:
        if not (n >= 1 and n == int(n)):
            raise ValueError(f"n must be a whole number of at least 1, not {n}")
        self.least = self.most = int(n)

    def needed(self, update: Update) -> float:
        return self.least


class EffectiveSize(Rule):
    """An effective sample size of `target` (Straka and Šimandl 2006)."""

    def __init__(self, target: float = 100) -> None:
        if not target > 1:
            raise ValueError(f"target must exceed 1, not {target}")
        self.target = target
        self.least = math.ceil(min(target, 2**62))

    def needed(self, update: Update) -> float:
        ess = update.ess * (1 + 1e-9)  # so that equal weights pass despite rounding
        return update.n * self.target / ess if ess else math.inf


class UntilDeadline(Rule):
    """Never met: sampling goes on until the deadline, or `n_max`."""

    most = 1_000_000

    def needed(self, update: Update) -> float:
        return math.inf


class KLD(Rule):
    """Enough particles for the number of grid cells that they occupy (Fox 2003).

    With probability `confidence`, the binned sample is within `epsilon` nats of the binned
    prediction. `cells` gives widths by state name; the default is the states' resolutions.
    """

    def __init__(
        self,
        cells: Mapping[str, float] | None = None,
        epsilon: float = 0.05,
        confidence: float = 0.95,
    ) -> None:
        if not (epsilon > 0 and 0 < confidence < 1):
            raise ValueError("epsilon must be positive and confidence between 0 and 1")
        self.cells, self.epsilon, self.confidence = cells, epsilon, confidence

    def bind(self, model: Model, n_max: int) -> Rule:
        cells = self.cells or _resolutions(model)
        if not cells:
            raise ValueError("KLD needs cells, or a model whose states have a resolution")
        for name, width in cells.items():
            if name not in model.state or not width > 0:
                raise ValueError(f"KLD cells: {name!r} must be one of {model.names}, and positive")
        bound = copy.copy(self)
        bound._grid = np.array(
            [(model.names.index(s), 1 / width, model.state[s].angle) for s, width in cells.items()]
        )
        bound._slots = np.zeros(2 << n_max.bit_length(), dtype=np.int64)
        bound._used, bound._count = np.zeros(n_max, dtype=np.int64), 0
        return bound

    _grid: np.ndarray
    _slots: np.ndarray
    _used: np.ndarray
    _count: int

    def needed(self, update: Update) -> float:
        self._count = occupy(
            update.cloud.particles,
            update.checked,
            update.n,
            self._grid,
            self._slots,
            self._used,
            self._count,
        )
        if not update.ess:
            return math.inf
        return _chi_square(max(self._count - 1, 1), self.confidence) / (2 * self.epsilon)


class Gradual(Rule):
    """`n_max` particles at first, then at least `share` of the step before.

    It keeps a wide cloud from being thinned at once by a weak reading, and needs no cell sizes.
    """

    def __init__(self, share: float = 0.95) -> None:
        if not 0 < share < 1:
            raise ValueError(f"share must be between 0 and 1, not {share}")
        self.share = share

    def bind(self, model: Model, n_max: int) -> Rule:
        bound = copy.copy(self)
        bound.most = n_max
        return bound

    def needed(self, update: Update) -> float:
        origin = update.cloud.origin
        # Less one granule, or rounding chunks up would hold a small n where it is.
        return self.share * origin.n - 64 if origin else self.most


class AllOf(Rule):
    """Met when every one of the rules is."""

    _pick: Any = max

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self.least = self._pick(rule.least for rule in rules)
        self.most = max(rule.most for rule in rules)

    def bind(self, model: Model, n_max: int) -> Rule:
        return type(self)(*(rule.bind(model, n_max) for rule in self.rules))

    def needed(self, update: Update) -> float:
        return float(self._pick([rule.needed(update) for rule in self.rules]))


class AnyOf(AllOf):
    """Met when one of the rules is."""

    _pick = min


def default_rule(model: Model) -> Rule:
    """Effective size alone is not safe: a weak reading meets it while the cloud is still wide."""
    return EffectiveSize(1000) & (KLD() if _resolutions(model) else Gradual())


def _resolutions(model: Model) -> dict[str, float]:
    return {name: state.resolution for name, state in model.state.items() if state.resolution}


@lru_cache(maxsize=4096)
def _chi_square(dof: int, probability: float) -> float:
    from scipy.special import chdtri

    return float(chdtri(dof, 1 - probability))
