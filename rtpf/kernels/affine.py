"""Small matrices applied to every particle."""

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import kernel
from rtpf.kernels.elementary import wrap


@kernel
def mix(lower: Floats, offsets: Floats, values: Floats) -> None:
    """values = offsets + lower @ values, in place, for a lower triangular matrix."""
    for row in range(lower.shape[0] - 1, -1, -1):
        own, offset, target = lower[row, row], offsets[row], values[row]
        if own != 1.0 or offset != 0.0:
            for i in range(target.size):
                target[i] = offset + own * target[i]
        for column in range(row):
            factor, source = lower[row, column], values[column]
            if factor != 0.0:
                for i in range(target.size):
                    target[i] += factor * source[i]


@kernel
def deviations(values: Floats, centre: Floats, angles: Flags, out: Floats) -> None:
    for row in range(values.shape[0]):
        source, target, middle, angle = values[row], out[row], centre[row], angles[row]
        for i in range(target.size):
            gap = source[i] - middle
            target[i] = wrap(gap) if angle else gap
