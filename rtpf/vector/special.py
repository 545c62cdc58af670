"""Some of `scipy.special`'s functions in terms of NumPy's, without importing it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

_MIDDLE = 3.75
_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(13)]


@cache
def _scaled_erfc() -> list[float]:
    """(1 + 2x) erfcx(x) in powers of (x - 3.75) / (x + 3.75) (Shepherd, Laframboise 1981)."""
    from scipy.special import erfcx

    chebyshev = np.polynomial.chebyshev
    t = chebyshev.chebpts1(200)
    x = _MIDDLE * (1 + t) / (1 - t)
    return list(chebyshev.cheb2poly(chebyshev.chebfit(t, (1 + 2 * x) * erfcx(x), 22)).tolist())


def _powers(x: Any, coefficients: list[float]) -> Any:
    total: Any = coefficients[-1]
    for each in coefficients[-2::-1]:
        total = total * x + each
    return total


def _erfc(x: Any) -> Any:
    size = np.minimum(np.where(x < 0.0, -x, x), 30.0)  # not abs, whose slope at zero is zero
    scaled = _powers((size - _MIDDLE) / (size + _MIDDLE), _scaled_erfc())
    tail = np.exp(-size * size) * (scaled / (1.0 + 2.0 * size))
    return np.where(x < 0.0, 2.0 - tail, tail)


def _erf(x: Any) -> Any:
    return np.where(abs(x) < 0.5, x * _powers(x * x, _SERIES), np.copysign(1.0 - _erfc(abs(x)), x))


_BY_NAME: dict[str, Callable[..., Any]] = {
    "erf": _erf,
    "erfc": _erfc,
    "ndtr": lambda x: 0.5 * _erfc(x * -math.sqrt(0.5)),
    "expit": lambda x: 1.0 / (1.0 + np.exp(-x)),
    "log_expit": lambda x: -np.logaddexp(0.0, -x),
    "xlogy": lambda x, y: np.where((x == 0.0) & (y == y), 0.0, x * np.log(y)),
}


def special(function: Any) -> Callable[..., Any] | None:
    name = function.__name__
    theirs = getattr(sys.modules.get("scipy.special"), name, None)
    return _BY_NAME.get(name) if function is theirs else None
