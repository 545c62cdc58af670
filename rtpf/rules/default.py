"""The rule of a filter that is given none."""

from rtpf.model import Model
from rtpf.rules.base import Rule
from rtpf.rules.counts import Gradual
from rtpf.rules.effective_size import EffectiveSize
from rtpf.rules.kld import KLD, resolutions


def default_rule(model: Model) -> Rule:
    """Effective size alone is not safe: a weak reading meets it while the cloud is still wide."""
    return EffectiveSize(1000) & (KLD(epsilon=0.02) if resolutions(model) else Gradual())
