"""Prints the polynomials of `rtpf/vector/elementary.py`, fitted with mpmath's Chebyshev series."""

import textwrap

import mpmath as mp

mp.mp.dps = 60


def quantile_ratio(depth: mp.mpf) -> mp.mpf:
    centred = mp.sqrt(-mp.expm1(-depth))
    return mp.sqrt(2) * mp.erfinv(centred) / centred


def odd_rest(function, first: int = 1):
    """g such that function(x) = first * x + x**3 * g(x**2)."""
    return lambda square: (function(mp.sqrt(square)) / mp.sqrt(square) - first) / square


FITS = {
    "_EXP": (lambda x: (mp.expm1(x) - x) / x**2, -0.3467, 0.34671, 10),
    "_ATANH": (odd_rest(lambda x: 2 * mp.atanh(x), 2), 0, 0.02944, 7),
    "_SHORT_ATANH": (lambda x: 2 * mp.atanh(mp.sqrt(x)) / mp.sqrt(x), 0, 0.02944, 6),
    "_SIN": (odd_rest(mp.sin), 0, 2.4675, 8),
    "_ATAN": (odd_rest(mp.atan), 0, 0.17158, 10),
    "_CENTRE": (lambda x: quantile_ratio(x + 3.125), -3.125, 3.125, 18),
    "_TAIL": (lambda x: quantile_ratio((x + 3.25) ** 2), -0.75, 0.75, 16),
    "_FAR_TAIL": (lambda x: quantile_ratio((x + 5) ** 2), -1, 1, 12),
}

for name, (function, low, high, terms) in FITS.items():
    coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
    listed = ", ".join(repr(float(each)) for each in coefficients)
    lines = textwrap.fill(listed + ",", 100, initial_indent="    ", subsequent_indent="    ")
    print(f"{name} = (  # within {float(error):.0e}\n{lines}\n)")
