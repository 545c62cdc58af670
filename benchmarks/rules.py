"""Every rule on the growth and radar models: particles, time a step and error, side by side.

The error is the root mean square distance from the exact posterior mean, in its deviations.
Each rule is set against `Fixed` at the rule's mean n.
"""

import numpy as np

import rtpf
from accuracy import Posterior, posterior
from contest import options, own, pin
from models import CASES, Record, records
from rtpf import Model, Rule
from rtpf.rules import default_rule

STEPS, SEEDS, REFERENCE = 50, 4, 300_000
DENSITIES = {"growth": 100, "radar": 0.1}


def rules_for(model: Model, density: float) -> dict[str, Rule]:
    return {
        "The default": default_rule(model),
        "EffectiveSize(1000)": rtpf.EffectiveSize(1000),
        "KLD()": rtpf.KLD(),
        "CorrectedKLD()": rtpf.CorrectedKLD(),
        "CorrectedKLD(cheap=True)": rtpf.CorrectedKLD(cheap=True),
        "AsymptoticNormal(0.2, rtol=0)": rtpf.AsymptoticNormal(0.2, rtol=0),
        "DensityQuality()": rtpf.DensityQuality(),
        f"Entropy({density})": rtpf.Entropy(density),
        "LikelihoodSum(1000)": rtpf.LikelihoodSum(1000),
        "Localisation(1000)": rtpf.Localisation(1000),
    }


def measure(size: int | Rule, trials: list[tuple[Record, Posterior]]) -> tuple[float, float, float]:
    """Mean n, seconds a step, and error."""
    sizes, seconds, distances = [], [], []
    for record, exact in trials:
        runs = [own(record, size, seed) for seed in range(SEEDS)]
        sizes += [run.n for run in runs]
        seconds.append(np.median([run.seconds for run in runs]))
        distances += [exact.distance(run.means) for run in runs]
    return np.mean(sizes), np.mean(seconds), np.sqrt(np.mean(np.square(distances)))


def main() -> None:
    chosen = options(__doc__, list(DENSITIES))
    pin()
    print(f"{'model':6} {'rule':30} mean n  µs/step  time ratio  error  error of Fixed")
    for name in chosen.models:
        logs = records(name, STEPS, 1 if chosen.quick else 8)
        trials = [(record, posterior(record, REFERENCE)) for record in logs]
        for title, rule in rules_for(CASES[name].model, DENSITIES[name]).items():
            n, seconds, error = measure(rule, trials)
            _, fixed_seconds, fixed_error = measure(round(n), trials)
            print(
                f"{name:6} {title:30} {n:6.0f} {seconds * 1e6:8.0f}"
                f" {seconds / fixed_seconds:11.1f} {error:6.3f} {fixed_error:15.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
