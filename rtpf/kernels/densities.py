"""Residuals and log-densities. Each `add_` kernel adds a density's logarithm to `out`."""

import math

from rtpf.arrays import Floats
from rtpf.kernels.compiler import kernel
from rtpf.kernels.elementary import exp, log, wrap


@kernel
def to_residuals(
    expected: Floats, reading: float, angle: bool, centre: float, shrink: float
) -> None:
    """Replace expected readings by residuals, pulled towards the noise's `centre` by `shrink`."""
    for i in range(expected.size):
        gap = (reading - expected[i]) - centre
        expected[i] = centre + shrink * (wrap(gap) if angle else gap)


@kernel
def add_gaussian(values: Floats, out: Floats, mean: float, std: float, angle: bool) -> None:
    constant, gain = -math.log(std * math.sqrt(2 * math.pi)), 1 / std
    for i in range(out.size):
        z = (wrap(values[i] - mean) if angle else values[i] - mean) * gain
        out[i] += constant - 0.5 * z * z


@kernel
def add_student(values: Floats, out: Floats, location: float, scale: float, dof: float) -> None:
    power, gain = (dof + 1) / 2, 1 / (scale * math.sqrt(dof))
    constant = math.lgamma(power) - math.lgamma(dof / 2) + math.log(gain / math.sqrt(math.pi))
    for i in range(out.size):
        z = (values[i] - location) * gain
        out[i] += constant - power * log(1.0 + z * z)


@kernel
def add_gamma(values: Floats, out: Floats, shape: float, scale: float, location: float) -> None:
    constant, gain = -math.lgamma(shape) - math.log(scale), 1 / scale
    for i in range(out.size):
        z = (values[i] - location) * gain
        density = constant + (shape - 1) * log(z) - z
        out[i] += -math.inf if (z < 2.3e-308) | (z == math.inf) else density


@kernel
def add_uniform(values: Floats, out: Floats, low: float, high: float) -> None:
    constant = -math.log(high - low)
    for i in range(out.size):
        inside = constant + 0.0 * values[i]  # passes a NaN on
        out[i] += -math.inf if (values[i] < low) | (values[i] > high) else inside


@kernel
def merge_logs(total: Floats, part: Floats) -> None:
    """total = log(exp(total) + exp(part))."""
    for i in range(total.size):
        larger = total[i] if total[i] > part[i] else part[i]
        merged = larger + log(1.0 + exp(-abs(total[i] - part[i])))
        total[i] = total[i] if part[i] == -math.inf else merged
