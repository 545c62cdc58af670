"""Batches of runs: the work that is handed to an executor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rtpf import ParticleFilter, Rule
from rtpf.arrays import Floats
from rtpf_sims.examples import systems
from rtpf_sims.examples.exact import Posterior, grid_variances

GAMMA_SCALES = {"2-rate": 0.5, "2-scale": 2.0}
EXAMPLES = ("1", *GAMMA_SCALES)


@cache
def system_of(example: str) -> systems.System:
    if example in GAMMA_SCALES:
        return systems.quadratic_sensor(GAMMA_SCALES[example])
    return systems.quadratic_motion()


@dataclass(frozen=True)
class Setting:
    """How a `ParticleFilter` samples. `n_max` = None is the rule's own."""

    proposal: str
    rule: Rule
    n_min: int
    n_delta: int | None = None
    n_max: int | None = None


class Batch(NamedTuple):
    """A run for each seed, through one filter. A `setting` of None is the grid filter."""

    example: str
    setting: Setting | None
    seeds: list[int]


def run_batch(batch: Batch) -> list[dict[str, Floats]]:
    """For each run, by step: `squared_error`, and where they apply `n` and the absolute `gap`."""
    results = []
    for seed in batch.seeds:
        run = system_of(batch.example).run(seed)
        assert run, "the seeds are of runs that are kept"
        if batch.setting:
            results.append(_filtered(batch.example, batch.setting, seed, *run))
        else:
            # The variance is the error's expected square, with far less scatter.
            results.append({"squared_error": grid_variances(GAMMA_SCALES[batch.example], run[1])})
    return results


def _filtered(
    example: str, setting: Setting, seed: int, states: Floats, readings: Floats
) -> dict[str, Floats]:
    pf = ParticleFilter(
        system_of(example).model,
        setting.rule,
        seed=seed,
        proposal=setting.proposal,
        n_min=setting.n_min,
        n_delta=setting.n_delta,
        n_max=setting.n_max,
        gate=None,
        regularise=False,
        quasi=False,  # as published
    )
    means, counts, gaps, before = [], [], [], None
    for k, reading in enumerate(readings.tolist()):
        estimate = pf.update("y", t=k, y=reading)
        means.append(estimate.mean[0])
        counts.append(estimate.n)
        if example in GAMMA_SCALES:
            posterior, before = Posterior(GAMMA_SCALES[example], before, k, reading), pf.cloud
            gaps.append(posterior.gap(before))
    result = {"squared_error": (means - states) ** 2, "n": np.array(counts, dtype=float)}
    return result | {"gap": np.abs(gaps)} if gaps else result
