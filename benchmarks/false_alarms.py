"""How often a filter with the right model and default settings doubts its track."""

from contest import options, own
from models import records
from rtpf import Health
from rtpf.rules import default_rule

PLANS = {"growth": (1000, 20), "radar": (200, 100)}  # steps and runs


def main() -> None:
    chosen = options(__doc__, list(PLANS))
    for name in chosen.models:
        (steps, count), health, resets = PLANS[name], [], 0
        for seed, record in enumerate(records(name, steps, 2 if chosen.quick else count)):
            estimates = own(record, default_rule(record.model), seed).estimates
            health += [estimate.health for estimate in estimates]
            resets += estimates[-1].resets
        doubted = len(health) - health.count(Health.GOOD)
        print(f"{name}: {len(health)} readings, {resets} resets, {doubted} not in good health")


if __name__ == "__main__":
    main()
