"""Choosing a fixed sample size by the distance of its error from the Cramér-Rao bound.

After Šimandl and Straka (2002), whose distance V(N) is the mean over steps of the sum over states
of |mean squared error - bound|. Here each state's term is divided by its own mean bound, and the
terms are averaged, so that units do not matter and the bound itself has size 1.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rtpf import ModelError
from rtpf.arrays import Floats
from rtpf.bounds import Bounds
from rtpf_sims.campaign import Track

TOLERANCE = 0.05  # of the bound, by which the recommended size's V may exceed the largest's
_RESAMPLES = 200


def choose_size(
    names: Sequence[str], bounds: Bounds, tracks: Mapping[int, Sequence[Track]], shift: int = 0
) -> dict[str, Any]:
    """`tracks` has the same runs for each of two or more sizes.

    Their errors rest on readings up to `shift` steps later: a lag, or the negative of a horizon.

    Runs that the largest size loses are left out for all: one of them would outweigh every other
    and hide the differences between sizes. A run that only a smaller size loses counts in full.
    """
    bound = bounds.smoothing(shift) if shift >= 0 else bounds.prediction(-shift)
    sizes, steps = sorted(tracks), slice(max(-shift, 0), len(bound) - max(shift, 0))
    lost = np.array([[track.lost[-1] for track in tracks[n]] for n in sizes])
    counted = ~lost[-1] | lost[-1].all()
    squares = np.array([[track.error[steps] ** 2 for track in tracks[n]] for n in sizes])[
        :, counted
    ]
    variance = bound[steps].diagonal(axis1=1, axis2=2)
    scored = variance.any(axis=0) & ~np.isnan(squares).any(axis=(0, 1, 2))
    if not scored.any():
        raise ModelError("the bound is zero: every state is known exactly")
    names = list(itertools.compress(names, scored))
    squares, variance = squares[..., scored], variance[:, scored]
    runs, scale = int(counted.sum()), variance.mean(axis=0)

    def distances(weights: Floats) -> Floats:
        gaps = np.abs(np.einsum("r,nrkd->nkd", weights, squares) - variance).mean(axis=1)
        return np.asarray((gaps / scale).mean(axis=1))

    even = np.full(runs, 1 / runs)
    distance = distances(even)
    excess = distance - distance[-1]
    # Resampling whole runs keeps the sizes paired, as sharing the trajectories made them.
    counts = np.random.default_rng(0).multinomial(runs, even, _RESAMPLES)
    resampled = np.array([distances(each / runs) for each in counts])
    uncertainty = (resampled - resampled[:, -1:]).std(axis=0)
    # A size that passes while a larger one fails has passed by luck.
    passes = np.logical_and.accumulate(excess[::-1] < TOLERANCE)[::-1]
    best = int(np.argmax(passes)) if not lost[-1].all() else len(sizes) - 1
    # The choice rests on its own excess being under the tolerance and the smaller sizes' above.
    doubtful = np.abs(excess - TOLERANCE) < 2 * uncertainty
    rmse = np.sqrt(squares.mean(axis=(1, 2)))
    return {
        "recommended": sizes[best],
        "still_improving": best == len(sizes) - 1,
        "within_noise": runs < 2 or bool(doubtful[: best + 1].any()),
        "runs": len(counted),
        "left_out": len(counted) - runs,
        "bound": dict(zip(names, np.sqrt(scale).tolist(), strict=True)),
        "candidates": [
            {
                "n": n,
                "distance": float(distance[row]),
                "excess": float(excess[row]),
                "excess_std": float(uncertainty[row]),
                "lost": int(lost[row].sum()),
                "rmse": dict(zip(names, rmse[row].tolist(), strict=True)),
            }
            for row, n in enumerate(sizes)
        ],
    }
