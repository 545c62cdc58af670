"""What a rule is, and how rules combine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtpf.drawing import Drawing
    from rtpf.model import Model


class Rule(ABC):
    """A rule is met when the step has as many particles as `needed` returns.

    `a & b` needs both and `a | b` either.
    """

    least: int = 0
    """No fewer can meet the rule, so these are drawn without asking it."""

    most: int = 100_000
    """The filter's `n_max`, unless it is given one."""

    whole_states: bool = False
    """Whether it takes each particle for a point, which a marginalised filter's are not."""

    def bind(self, model: Model, n_max: int) -> Rule:
        """The rule as one filter will use it. A rule that keeps state returns a copy."""
        return self

    @abstractmethod
    def needed(self, update: Drawing) -> float:
        """The best guess so far of the total number of particles; it may be infinite."""

    def __and__(self, other: Rule) -> Rule:
        return AllOf(self, other) if isinstance(other, Rule) else NotImplemented

    def __or__(self, other: Rule) -> Rule:
        return AnyOf(self, other) if isinstance(other, Rule) else NotImplemented


class AllOf(Rule):
    """Met when every one of the rules is."""

    _pick: Any = max

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self.least = self._pick(rule.least for rule in rules)
        self.most = max(rule.most for rule in rules)
        self.whole_states = any(rule.whole_states for rule in rules)

    def bind(self, model: Model, n_max: int) -> Rule:
        return type(self)(*(rule.bind(model, n_max) for rule in self.rules))

    def needed(self, update: Drawing) -> float:
        return float(self._pick([rule.needed(update) for rule in self.rules]))


class AnyOf(AllOf):
    """Met when one of the rules is."""

    _pick = min


def unseen(update: Drawing) -> slice:
    """The particles that a costly rule should look at now.

    Past the deadline its answer only sets the reported quality, so a few more have to do, each for
    `step` of them. They are spread out, as particles lie in their ancestors' order; and the step
    is odd, as every second quasi-random point lies in the same half.
    """
    late = update.stop == "deadline"
    return slice(update.checked, update.n, (update.n - update.checked) // 128 | 1 if late else 1)
