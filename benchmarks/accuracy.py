"""The exact posterior of a record, and a filter's distance from its mean."""

from typing import NamedTuple

import numpy as np

from contest import own
from models import Record
from rtpf.arrays import Floats

LINEAR = {"radar": ["vx", "vy"], "terrain": ["north_drift", "east_drift", "baro_bias"]}


class Posterior(NamedTuple):
    """Means and deviations, (steps, states), and the means' own error in deviations."""

    means: Floats
    stds: Floats
    error: float

    def distance(self, means: Floats) -> float:
        """The root mean square over steps and states, in deviations."""
        return float(np.sqrt(np.mean(((means - self.means) / self.stds) ** 2)))


def posterior(record: Record, n: int) -> Posterior:
    """From two independent runs of `n` particles, or two grids. Their gap shows the error."""
    first, second = (
        _grid(record, 201 + 200 * turn) if record.name == "example1" else _large(record, n, turn)
        for turn in range(2)
    )
    both = Posterior(*np.mean([first, second], axis=0), 0.0)
    return both._replace(error=both.distance(first[0]))


def _large(record: Record, n: int, turn: int) -> tuple[Floats, Floats]:
    # The gate and the regularisation would each change the posterior a little.
    linear = LINEAR.get(record.name, ())
    run = own(record, n, 10**6 + turn, marginalise=linear, quasi=True, gate=None, regularise=False)
    return run.means, np.sqrt([estimate.cov.diagonal() for estimate in run.estimates])


def _grid(record: Record, points: int) -> tuple[Floats, Floats]:
    """Example 1, on a grid of ten sensor deviations either side of each reading."""
    offsets, moments = np.linspace(-10, 10, points), []
    centres, weights, variance = np.zeros(1), np.ones(1), 1e-3
    for reading in record.readings:
        x = reading["y"] + 0.01 * offsets
        weights = np.exp(-0.5 * (x[:, None] - centres) ** 2 / variance) @ weights
        weights *= np.exp(-0.5 * offsets**2)
        weights /= weights.sum()
        mean = weights @ x
        moments.append([[mean], [np.sqrt(weights @ (x - mean) ** 2)]])
        centres, variance = x - 0.2 * x * x, 0.1
    return tuple(np.swapaxes(moments, 0, 1))
