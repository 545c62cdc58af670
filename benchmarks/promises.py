"""How often each rule keeps its promise, beside the figures of a separate implementation."""

import numpy as np
from threadpoolctl import threadpool_limits

from rtpf.arrays import Floats
from rtpf_sims import rule_trials as trials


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


if __name__ == "__main__":
    main()
