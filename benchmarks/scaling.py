"""What a second thread gains, and the memory that a particle takes, with default settings."""

import time
import tracemalloc
from functools import partial

from contest import least, options, own, pin, race
from models import records

SHARED, MANY = 100_000, 1_000_000  # particles, for the threads and for the memory


def main() -> None:
    chosen = options(__doc__, ["growth", "radar", "terrain", "navigator"])
    pin(2)
    print("model     µs a step on one thread,   two    gain  bytes a particle")
    for name in chosen.models:
        side = partial(own, *records(name, 40), SHARED, timer=time.perf_counter)
        entries = {count: partial(side, threads=count) for count in (1, 2)}
        one, two = map(least, race(entries, 2 if chosen.quick else 9).values())
        tracemalloc.start()
        own(*records(name, 10), MANY, 0)
        size = tracemalloc.get_traced_memory()[1] / MANY
        tracemalloc.stop()
        print(f"{name:10}{one * 1e6:23.0f}{two * 1e6:7.0f}{one / two:8.1f}{size:18.0f}", flush=True)


if __name__ == "__main__":
    main()
