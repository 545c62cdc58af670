"""Quasi-random against plain draws: squared error times time, by model and N, on one core.

The error is the distance from the exact posterior mean, in posterior deviations; its geometric
mean over runs, which one lost run does not decide. A gain above 1 means that quasi-random draws buy
more accuracy for a millisecond.
"""

from functools import partial
from statistics import geometric_mean

import numpy as np

from accuracy import posterior
from contest import least, options, own, pin, race
from models import records


def main() -> None:
    chosen = options(__doc__, ["growth", "example1", "radar", "navigator", "terrain"])
    count, seeds, reference = (2, 3, 200_000) if chosen.quick else (6, 6, 1_000_000)
    pin()
    print(f"{'':17}{'error':>24}{'µs a step':>16}{'plain / quasi':>23}")
    print("model           N   exact   plain   quasi   plain   quasi  error²   time    gain")
    for name in chosen.models:
        logs = records(name, 11 if name == "example1" else 40, count)
        posteriors = [posterior(record, reference) for record in logs]
        floor = np.mean([exact.error for exact in posteriors])
        for n in (1000, 10_000):
            distances, seconds = {False: [], True: []}, {False: [], True: []}
            for record, exact in zip(logs, posteriors, strict=True):
                entries = {quasi: partial(own, record, n, quasi=quasi) for quasi in distances}
                for quasi, runs in race(entries, seeds).items():
                    distances[quasi] += [exact.distance(run.means) for run in runs]
                    seconds[quasi].append(least(runs))
            errors = [geometric_mean(each) for each in distances.values()]
            times = [np.mean(each) * 1e6 for each in seconds.values()]
            squared, speed = (errors[0] / errors[1]) ** 2, times[0] / times[1]
            print(
                f"{name:10}{n:7}{floor:8.4f}{errors[0]:8.4f}{errors[1]:8.4f}"
                f"{times[0]:8.0f}{times[1]:8.0f}{squared:8.1f}{speed:7.2f}{squared * speed:8.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
