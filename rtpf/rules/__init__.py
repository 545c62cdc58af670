"""Sample-size rules: each says how many particles the step in progress needs."""

from collections.abc import Callable

from rtpf.rules.asymptotic_normal import AsymptoticNormal
from rtpf.rules.base import AllOf, AnyOf, Rule
from rtpf.rules.corrected_kld import CorrectedKLD
from rtpf.rules.counts import Fixed, Gradual, UntilDeadline
from rtpf.rules.default import default_rule
from rtpf.rules.density_quality import DensityQuality
from rtpf.rules.effective_size import EffectiveSize
from rtpf.rules.entropy import Entropy
from rtpf.rules.kld import KLD
from rtpf.rules.likelihood_sum import LikelihoodSum
from rtpf.rules.localisation import Localisation

BY_NAME: dict[str, Callable[..., Rule]] = {
    "fixed": Fixed,
    "effective_size": EffectiveSize,
    "kld": KLD,
    "corrected_kld": CorrectedKLD,
    "asymptotic_normal": AsymptoticNormal,
    "density_quality": DensityQuality,
    "entropy": Entropy,
    "likelihood_sum": LikelihoodSum,
    "localisation": Localisation,
    "gradual": Gradual,
    "until_deadline": UntilDeadline,
}

__all__ = [
    "BY_NAME",
    "KLD",
    "AllOf",
    "AnyOf",
    "AsymptoticNormal",
    "CorrectedKLD",
    "DensityQuality",
    "EffectiveSize",
    "Entropy",
    "Fixed",
    "Gradual",
    "LikelihoodSum",
    "Localisation",
    "Rule",
    "UntilDeadline",
    "default_rule",
]
