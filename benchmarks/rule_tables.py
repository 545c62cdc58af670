"""How often each rule keeps its promise, beside the figures of a separate implementation."""

import numpy as np
from threadpoolctl import threadpool_limits

from rtpf import EffectiveSize, LikelihoodSum
from rtpf.arrays import Floats
from rtpf_sims import rule_trials as trials

# Rule, n_delta, runs; the reference's likelihood ratio with the last chunk left out, and kept.
LIKELIHOOD_CASES = [
    (EffectiveSize(10), 1, 3000, "0.97", "2.38"),
    (EffectiveSize(100), 1, 400, "0.994", "1.100"),
    (LikelihoodSum(10), 1, 1200, "1.01", "2.23"),
    (EffectiveSize(10), 32, 5000, "0.98", "1.23"),
    (EffectiveSize(100), 32, 2000, "0.999", "1.091"),
    (LikelihoodSum(100), 32, 1000, "", ""),
    (EffectiveSize(10), None, 5000, "", ""),
    (EffectiveSize(100), None, 5000, "", ""),
    (EffectiveSize(1000), None, 2000, "", ""),
    (LikelihoodSum(100), None, 3000, "", ""),
]


def figure(values: Floats) -> str:
    return "{:7.3f} ± {:.3f}".format(*trials.mean_and_error(values))


def beside(sizes: Floats, scores: Floats, reference: trials.Reference) -> str:
    theirs = f"{reference.n:6} {reference.score:7.3f} ± {reference.error:.3f}"
    return f"{sizes.mean():6.0f} {figure(scores)}  |{theirs}"


def main() -> None:
    threadpool_limits(1)
    print("One reading: noise variance; mean n and result | the reference's")
    for name, promise in trials.PROMISES.items():
        for noise, reference in promise.references.items():
            sizes, scores = trials.one_reading(promise.rule, promise.score, noise, 2000).T
            print(f"{name:21} {promise.meaning:20} {noise} {beside(sizes, scores, reference)}")

    print("\nDensity quality: states, motion variance; mean n and share within the gap | the same")
    for (dimensions, drive), reference in trials.DENSITY_REFERENCES.items():
        sizes, gaps = trials.density_gaps(dimensions, drive, clouds=10, runs=150).T
        print(f"{dimensions} {drive:<6} {beside(sizes, np.abs(gaps) <= 0.2, reference)}")

    print("\nLikelihood of 20 readings over the exact one (the reference's in brackets)")
    print(f"{'rule':19} n_delta {'as reported':>15} {'log error':>23} {'from every particle':>20}")
    for rule, n_delta, runs, corrected, plain in LIKELIHOOD_CASES:
        reported, whole = trials.likelihood_errors(rule, n_delta, runs).T
        print(
            f"{type(rule).__name__:14} {rule.target:4} {n_delta or 'auto':>7}"
            f" {figure(np.exp(reported))} [{corrected:5}] {figure(reported)}"
            f" {figure(np.exp(whole))} [{plain:5}]"
        )


if __name__ == "__main__":
    main()
