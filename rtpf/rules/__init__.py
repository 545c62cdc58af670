"""Sample-size rules: each says how many particles the step in progress needs."""

from collections.abc import Callable

from rtpf.rules.basic import (
    KLD,
    AllOf,
    AnyOf,
    EffectiveSize,
    Fixed,
    Gradual,
    Rule,
    UntilDeadline,
    default_rule,
)

BY_NAME: dict[str, Callable[..., Rule]] = {
    "fixed": Fixed,
    "effective_size": EffectiveSize,
    "kld": KLD,
    "gradual": Gradual,
    "until_deadline": UntilDeadline,
}

__all__ = [
    "BY_NAME",
    "KLD",
    "AllOf",
    "AnyOf",
    "EffectiveSize",
    "Fixed",
    "Gradual",
    "Rule",
    "UntilDeadline",
    "default_rule",
]
