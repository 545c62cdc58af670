"""Every rule on the growth and radar models: particles, time a step and error, side by side.

The error is the root mean square distance of the means from those of a filter with 300,000
particles, in that filter's deviations. Times are process CPU time, and ratios are to `Fixed` at
the rule's mean n.
"""

import time
from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

import rtpf
from rtpf import Estimate, Fixed, Model, ParticleFilter, Rule
from rtpf.models import growth, radar
from rtpf.rules import default_rule
from rtpf_sims.simulation import Simulation

RECORDS, STEPS, SEEDS = 8, 50, 4
Record = Sequence[Mapping[str, float]]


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


def run(model: Model, rule: Rule, record: Record, seed: int) -> tuple[list[Estimate], float]:
    pf, (sensor,) = ParticleFilter(model, rule, seed=seed), model.sensors
    pf.warm_up()
    began = time.process_time()
    estimates = [pf.update(sensor, reading, t=reading["t"]) for reading in record]
    return estimates, time.process_time() - began


def measure(
    model: Model, rule: Rule, records: list[Record], exact: list[list[Estimate]]
) -> tuple[float, float, float]:
    """Mean n, seconds a step, and error."""
    sizes, misses, seconds = [], [], 0.0
    for record, references in zip(records, exact, strict=True):
        rounds = [run(model, rule, record, seed) for seed in range(SEEDS)]
        seconds += np.median([spent for _, spent in rounds])
        for estimates, _ in rounds:
            sizes += [estimate.n for estimate in estimates]
            misses += [
                (estimate.mean - reference.mean) ** 2 / reference.cov.diagonal()
                for estimate, reference in zip(estimates, references, strict=True)
            ]
    return np.mean(sizes), seconds / RECORDS / STEPS, np.sqrt(np.mean(misses))


def main() -> None:
    threadpool_limits(1)
    print(f"{'model':6} {'rule':30} mean n  us/step  time ratio  error  error of Fixed")
    for name, model, density in (("growth", growth.model, 100), ("radar", radar.model, 0.1)):
        rates, records = dict.fromkeys(model.sensors, 1.0), []
        for seed in range(RECORDS):
            messages = Simulation(model, rates, seed=seed).messages(STEPS - 1)
            records.append([fields for topic, fields in messages if topic != "truth"])
        exact = [run(model, Fixed(300_000), record, SEEDS)[0] for record in records]
        for title, rule in rules_for(model, density).items():
            n, seconds, error = measure(model, rule, records, exact)
            _, fixed_seconds, fixed_error = measure(model, Fixed(round(n)), records, exact)
            print(
                f"{name:6} {title:30} {n:6.0f} {seconds * 1e6:8.0f}"
                f" {seconds / fixed_seconds:11.1f} {error:6.3f} {fixed_error:15.3f}"
            )


if __name__ == "__main__":
    main()
