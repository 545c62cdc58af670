"""Figures to compare with, by example, filter and name.

`PUBLISHED` is from Straka 2008. `REFERENCE` is from this project's independent simulation, which
shares no code with `ParticleFilter` and picks ancestors multinomially at every step.
"""

from rtpf_sims.examples.figures import Figure


def _row(names: tuple[str, ...], *entries: tuple[float, float] | float | None) -> dict[str, Figure]:
    return {
        name: Figure(*entry) if isinstance(entry, tuple) else Figure(entry)
        for name, entry in zip(names, entries, strict=False)
        if entry is not None
    }


FIRST = ("mse_after_0", "mean_n_after_0", "median_n_after_0")
SECOND = ("mse", "mse_after_0", "squared_error_variance", "gap_q99", "gap_within_1", "mean_n")

REFERENCE = {
    "1": {
        "adapted, fixed": _row(FIRST, (1.096e-4, 0.012e-4)),
        "adapted, adaptive": _row(FIRST, (1.091e-4, 0.012e-4), 10),
        "optimal, fixed": _row(FIRST, (1.099e-4, 0.012e-4)),
        "optimal, adaptive": _row(FIRST, (1.043e-4, 0.011e-4), 20),
        "prior, fixed": _row(FIRST, (149e-4, 6e-4)),
        "prior, adaptive": _row(FIRST, (1.12e-4, 0.04e-4), (542, 8), 310),
        "auxiliary, adaptive": _row(FIRST, (1.15e-4, 0.02e-4), (3623, 20), 2890),
    },
    "2-rate": {
        "grid": _row(SECOND, (0.5475, 5e-4), (0.1526, 5e-4)),
        "adaptive": _row(
            SECOND, (0.589, 0.005), (0.1576, 4e-4), (18.9, 1.0), 0.33, (0.9998, 1e-4), 80
        ),
        "N_av": _row(SECOND, (0.689, 0.007), (0.196, 0.001), (50.7, 1.7), 0.87, (0.9908, 5e-4)),
        "2 N_av": _row(SECOND, (0.631, 0.006), (0.177, 0.001), (41.2, 1.8), 0.34, (0.9952, 3e-4)),
    },
    "2-scale": {
        "grid": _row(SECOND, (0.4426, 4e-4), (0.0441, 4e-4)),
        "adaptive": _row(
            SECOND, (0.487, 0.004), (0.0475, 2e-4), (18.8, 0.7), 0.41, (0.9988, 1e-4), 380
        ),
        "N_av": _row(SECOND, (0.512, 0.006), (0.083, 0.002), (29.6, 1.8), 4.6, (0.9797, 6e-4)),
        "2 N_av": _row(SECOND, (0.487, 0.006), (0.065, 0.001), (25.6, 2.1), 1.2, (0.9890, 4e-4)),
    },
}

# One set stands beside both readings of the gamma's second parameter.
PUBLISHED = {
    "adaptive": _row(SECOND, 0.555, None, 31.9),
    "N_av": _row(SECOND, 0.748, None, 131.8),
    "2 N_av": _row(SECOND, 0.588, None, 86.9),
}
