"""Branch-free elementary functions. One call into libm would keep a whole loop scalar."""

import math

import numpy as np

from rtpf.kernels.compiler import inline

_LOG2_HIGH = 0.6931471803691238  # its low bits are zero, so small multiples of it are exact
_LOG2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_TURN = 2 * math.pi

_EXP = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH = tuple(2 / k for k in range(21, 1, -2))
_SIN = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(23, 0, -2))
_COS = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(22, -1, -2))

# Wichura 1988, algorithm AS 241: numerators and denominators, highest power first.
# fmt: off
_CENTRE = (
    (2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987,
     13731.69376550946, 1971.5909503065513, 133.14166789178438, 3.3871328727963665),
    (5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
     5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0),
)
_TAIL = (
    (7.745450142783414e-4, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
     3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835),
    (1.0507500716444169e-9, 5.475938084995345e-4, 0.015198666563616457, 0.14810397642748008,
     0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0),
)
# fmt: on


@inline
def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """An even number of coefficients, highest power first.

    Horner's scheme on the odd and the even powers apart, which halves the chain of latencies.
    """
    square, odd, even = x * x, coefficients[0], coefficients[1]
    for index in range(2, len(coefficients), 2):
        odd = odd * square + coefficients[index]
        even = even * square + coefficients[index + 1]
    return odd * x + even


@inline
def exp(x: float) -> float:
    """e**x; zero below -708, where it would be subnormal, and infinite above 709."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    whole = shifted - _ROUNDER
    rest = (x - whole * _LOG2_HIGH) - whole * _LOG2_LOW
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    value = polynomial(rest, _EXP) * float(power)
    value = 0.0 if x < -708.0 else value
    return math.inf if x > 709.0 else value


@inline
def log_of_ordinary(x: float) -> float:
    """The natural logarithm of a positive, finite, normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = float(np.int64(bits - (exponent << 52)).view(np.float64))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    whole = float(np.int32(exponent))
    small = ratio * square * polynomial(square, _ATANH) + whole * _LOG2_LOW
    return whole * _LOG2_HIGH + (2.0 * ratio + small)


@inline
def log(x: float) -> float:
    """The natural logarithm; minus infinity for anything under 2.3e-308, negatives included."""
    value = log_of_ordinary(x)
    value = value if x < math.inf else x
    return -math.inf if x < 2.3e-308 else value


@inline
def wrap(angle: float) -> float:
    """The same direction in [-pi, pi]."""
    return angle - _TURN * float(np.rint(angle * (1 / _TURN)))


@inline
def sine_and_versine(angle: float) -> tuple[float, float]:
    """sin and 1 - cos. From the half angle, the second keeps its digits near zero."""
    half = 0.5 * wrap(angle)
    sine = half * polynomial(half * half, _SIN)
    return 2.0 * sine * polynomial(half * half, _COS), 2.0 * sine * sine


@inline
def log_tail(u: float) -> float:
    return log_of_ordinary(u if u < 0.5 else 1.0 - u)


@inline
def normal_quantile(u: float, log_of_tail: float) -> float:
    """The inverse of the standard normal CDF, for u in (0, 1) and its `log_tail`.

    Good to rounding out to 6.6 deviations. Beyond, where one draw in 1e10 falls, the tail's
    formula is carried on and is good to 1e-11.
    """
    offset = u - 0.5
    inner = 0.180625 - offset * offset
    outer = math.sqrt(-log_of_tail) - 1.6
    centre = offset * polynomial(inner, _CENTRE[0]), polynomial(inner, _CENTRE[1])
    tail = math.copysign(polynomial(outer, _TAIL[0]), offset), polynomial(outer, _TAIL[1])
    above = centre[0] if inner >= 0.0 else tail[0]
    below = centre[1] if inner >= 0.0 else tail[1]
    return above / below
