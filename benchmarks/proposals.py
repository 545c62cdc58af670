"""Particles and time that each proposal needs for an effective size of 1,000."""

from contest import least, options, own, pin
from models import records
from rtpf import EffectiveSize

NONLINEAR = ["prior", "auxiliary", "linearised"]
PROPOSALS = {"sharp": [*NONLINEAR, "optimal", "adapted"], "growth": NONLINEAR, "radar": NONLINEAR}


def main() -> None:
    chosen = options(__doc__, list(PROPOSALS))
    steps, rounds = (10, 1) if chosen.quick else (200, 2)
    pin()
    for name in chosen.models:
        (record,) = records(name, steps)
        for proposal in PROPOSALS[name]:
            settings = {"proposal": proposal, "n_max": 10**6}
            runs = [own(record, EffectiveSize(1000), 1, **settings) for _ in range(rounds)]
            print(
                f"{name:7}{proposal:11} mean N {runs[0].n:7.0f}{least(runs) * 1e6:8.0f} µs a step"
            )


if __name__ == "__main__":
    main()
