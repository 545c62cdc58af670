"""What the rules cost over a fixed N, what a second thread gains, and how costs grow with N."""

import time
import tracemalloc
from functools import partial

from contest import least, options, own, pin, race
from models import records
from rtpf import KLD, EffectiveSize
from rtpf.rules import default_rule

DRAWS = {"plain": False, "quasi": True}


def rules(names: list[str], rounds: int) -> None:
    print("Rules against a fixed N at their mean N, in µs a step")
    print(f"{'model':10}{'draws':6}{'rule':30}{'mean N':>8}{'rule':>8}{'fixed':>8}{'adds':>7}")
    for name in names:
        (record,) = records(name, 100)
        choices = {f"EffectiveSize({n})": EffectiveSize(n) for n in (100, 1000, 10_000)}
        choices["The default"] = default_rule(record.model)
        choices["EffectiveSize(10000) & KLD()"] = EffectiveSize(10_000) & KLD()
        for draws, quasi in DRAWS.items():
            for title, rule in choices.items():
                adaptive = partial(own, record, rule, quasi=quasi)
                n = round(adaptive(0).n)
                runs = race(
                    {"rule": adaptive, "fixed": partial(own, record, n, quasi=quasi)}, rounds
                )
                # Each seed has a mean N of its own, a little off that of the first.
                ruled = min(run.seconds * n / run.n for run in runs["rule"])
                fixed = least(runs["fixed"])
                print(
                    f"{name:10}{draws:6}{title:30}{n:8}{ruled * 1e6:8.0f}{fixed * 1e6:8.0f}"
                    f"{ruled / fixed - 1:7.0%}",
                    flush=True,
                )


def threads(names: list[str], rounds: int) -> None:
    print("\nThreads on two cores at N = 100,000, in µs a step of wall time")
    print(f"{'model':10}{'draws':6}{'one':>8}{'two':>8}{'gain':>7}")
    for name in names:
        (record,) = records(name, 40)
        for draws, quasi in DRAWS.items():
            side = partial(own, record, 100_000, quasi=quasi, timer=time.perf_counter)
            runs = race({count: partial(side, threads=count) for count in (1, 2)}, rounds)
            one, two = map(least, runs.values())
            print(f"{name:10}{draws:6}{one * 1e6:8.0f}{two * 1e6:8.0f}{one / two:7.2f}", flush=True)


def scaling(names: list[str], rounds: int) -> None:
    sizes = (10_000, 100_000, 1_000_000)
    print("\nPer particle at N = 1e4, 1e5 and 1e6, and the largest over the smallest")
    print(f"{'model':10}{'draws':6}{'ns a step':>28}{'peak bytes allocated':>28}")
    for name in names:
        (record,) = records(name, 20)
        for draws, quasi in DRAWS.items():
            entries = {n: partial(own, record, n, quasi=quasi) for n in sizes}
            times = [least(runs) / n * 1e9 for n, runs in race(entries, rounds).items()]
            memory = []
            for n, entry in entries.items():
                tracemalloc.start()
                entry(0)
                memory.append(tracemalloc.get_traced_memory()[1] / n)
                tracemalloc.stop()
            cells = (
                "".join(f"{each:7.1f}" for each in row) + f"{max(row) / min(row):6.2f}x"
                for row in (times, memory)
            )
            print(f"{name:10}{draws:6}{''.join(cells)}", flush=True)


def main() -> None:
    chosen = options(__doc__, ["growth", "radar", "terrain", "navigator"])
    rounds = 2 if chosen.quick else 9
    pin()
    rules([name for name in chosen.models if name in ("growth", "radar")], rounds)
    pin(2)
    threads(chosen.models, rounds)
    pin()
    scaling(chosen.models, rounds // 2)


if __name__ == "__main__":
    main()
