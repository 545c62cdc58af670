"""Nanoseconds per particle and step against `particles` and cuthbert, on one core, turn by turn.

All are bootstrap filters in float64 with a mean at each step. A peer runs both with rtpf's rule
(resample below an effective size of 0.8 N) and with resampling at every step; the quicker counts.
"""

from functools import partial
from statistics import geometric_mean

import numpy as np

from contest import Run, Side, least, options, own, peer, pin, race
from models import Record, records

SIZES = {1_000: (300, 9), 10_000: (100, 7), 100_000: (40, 3), 1_000_000: (12, 3)}  # steps, rounds
QUICK = {1_000: (100, 3), 30_000: (20, 2)}
PLAIN = {"quasi": False, "regularise": False}  # the peers' own algorithm
OURS = {"plain": PLAIN, "numpy": PLAIN | {"fuse": False}, "default": {}}
THRESHOLDS = (0.8, 2.0)


def measure(record: Record, n: int, rounds: int, peers: dict[str, Side]) -> dict[str, list[Run]]:
    entries = {title: partial(own, record, n, **settings) for title, settings in OURS.items()}
    for title, side in peers.items():
        entries |= {(title, t): partial(side, record, n, threshold=t) for t in THRESHOLDS}
    runs = race(entries, rounds)
    quicker = {title: min((runs[title, t] for t in THRESHOLDS), key=least) for title in peers}
    return {title: runs[title] for title in OURS} | quicker


def error(record: Record, runs: list[Run]) -> float:
    return np.median([np.sqrt(np.mean((run.means - record.truth) ** 2)) for run in runs])


def main() -> None:
    chosen = options(__doc__, ["growth", "radar", "terrain", "navigator"])
    pin()
    ratios = {title: {} for title in OURS}
    print("plain: quasi=False, regularise=False; numpy: also fuse=False; default: no settings")
    with peer("particles") as particles, peer("cuthbert") as cuthbert:
        peers = {"particles": particles, "cuthbert": cuthbert}
        ours, sides = ("".join(f"{t:>10}" for t in titles) for titles in (OURS, OURS | peers))
        print(f"{'':18}{'ns per particle and step':>50} |{'faster peer / rtpf':>30} | RMSE")
        print(f"{'model':10}{'N':>8}{sides} |{ours} | of the five, in order")
        for name in chosen.models:
            for n, (steps, rounds) in (QUICK if chosen.quick else SIZES).items():
                (record,) = records(name, steps)
                runs = measure(record, n, rounds, peers)
                faster = min(least(runs[title]) for title in peers)
                for title in OURS:
                    ratios[title][name, n] = faster / least(runs[title])
                print(
                    f"{name:10}{n:8}"
                    + "".join(f"{least(each) / n * 1e9:10.1f}" for each in runs.values()),
                    "|" + "".join(f"{each[name, n]:10.1f}" for each in ratios.values()),
                    "|",
                    *(f"{error(record, each):.3g}" for each in runs.values()),
                    flush=True,
                )
    for title, each in ratios.items():
        name, n = worst = min(each, key=each.get)
        print(
            f"{title:8} geometric mean {geometric_mean(each.values()):4.1f}x,"
            f" worst {each[worst]:4.1f}x ({name}, N = {n})"
        )


if __name__ == "__main__":
    main()
