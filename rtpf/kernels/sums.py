"""Running weighted sums, from which an estimate is ready after any chunk.

Weights are u = exp(log weight - peak). Sums are taken in fixed blocks and a block that is still
filling is summed afresh, so the result does not depend on how particles were split into chunks or
among threads. States are summed as differences from a heavy particle, to avoid cancellation. An
angle takes two features, its sine and its versine.

A sums array has three rows: for every particle, for the full blocks, and for the latest block.
"""

import math

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import bare, part, wrap

BLOCK = 512
ALL, FULL, LATEST = 0, 1, 2
PEAK, TOTAL, SQUARES, _HEAD = 0, 1, 2, 3


def places(features: int) -> tuple[int, int, int, int, int, int, int]:
    """Where these begin: references; sums of u²f, u²f², uf, uf_af_b and u * Kalman covariance.

    Last comes the end. The two matrices are lower triangles, packed.
    """
    reference, triangle = _HEAD, features * (features + 1) // 2
    heavy_first, heavy_second = reference + features, reference + 2 * features
    first, cross = reference + 3 * features, reference + 4 * features
    return (
        reference,
        heavy_first,
        heavy_second,
        first,
        cross,
        cross + triangle,
        cross + 2 * triangle,
    )


def packed(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


_places, _packed = part(places), part(packed)


@part
def refer(particles: Floats, states: int, start: int, stop: int, sums: Floats) -> None:
    """Take the heaviest particle of a block as the reference, unless some have had weight."""
    if sums[FULL, TOTAL] == 0.0:
        logs, heaviest, peak = particles[states, start:stop], 0, -math.inf
        for i in range(min(logs.size, BLOCK)):
            if logs[i] > peak:
                heaviest, peak = i, logs[i]
        for state in range(states):
            sums[:, _HEAD + state] = particles[state, start + heaviest]


@part
def merge(sums: Floats, block: Floats, features: int, full: bool) -> None:
    """Add a block's sums to those of the full blocks."""
    before, after = sums[FULL], sums[ALL]
    _, heavy, _, light, _, _, end = _places(features)
    fade = math.exp(-abs(before[PEAK] - block[PEAK]))
    old, new = (fade, 1.0) if block[PEAK] > before[PEAK] else (1.0, fade)
    after[PEAK] = max(before[PEAK], block[PEAK])
    after[TOTAL] = old * before[TOTAL] + new * block[TOTAL]
    after[SQUARES] = old * old * before[SQUARES] + new * new * block[SQUARES]
    for i in range(heavy, light):
        after[i] = old * old * before[i] + new * new * block[i]
    for i in range(light, end):
        after[i] = old * before[i] + new * block[i]
    for i in range(end if full else 0):
        before[i] = after[i]


@part
def verdict(sums: Floats, n: int) -> tuple[float, float]:
    """The effective sample size and the logarithm of the mean weight.

    The first is NaN if any weight, or any state of a particle with weight, is not finite.
    """
    total, poison = sums[ALL, TOTAL], 0.0
    if total == 0.0:
        return 0.0, -math.inf
    for place in range(sums.shape[1]):
        poison = poison if abs(sums[ALL, place]) < math.inf else math.nan
    return total * total / sums[ALL, SQUARES] + poison, sums[ALL, PEAK] + math.log(total / n)


@bare
def merge_blocks(sums: Floats, blocks: Floats, features: int, n: int) -> tuple[float, float]:
    """For blocks that threads have summed. They end at particle `n`."""
    for index in range(len(blocks)):
        merge(sums, blocks[index], features, index < len(blocks) - 1 or n % BLOCK == 0)
    return verdict(sums, n)


@part
def _covariance(sums: Floats, a: int, b: int, features: int) -> float:
    _, _, _, first, cross, _, _ = _places(features)
    product = sums[first + a] * sums[first + b] / sums[TOTAL]
    return float((sums[cross + _packed(a, b)] - product) / sums[TOTAL])


@part
def _variance_of_mean(sums: Floats, feature: int, features: int) -> float:
    _, heavy_first, heavy_second, first, _, _, _ = _places(features)
    mean = sums[first + feature] / sums[TOTAL]
    spread = sums[heavy_second + feature] - 2 * mean * sums[heavy_first + feature]
    return float(max(spread + mean * mean * sums[SQUARES], 0.0) / sums[TOTAL] ** 2)


@bare
def summarise(every: Floats, angles: Flags, sampled: float, kalman: float, out: Floats) -> None:
    """Write the mean, its Monte Carlo error and the covariance to the rows of `out`, (2 + d, d).

    That is so much of the covariance that is `sampled`, and of the particles' own. An angle gets
    the circular mean and deviation (Mardia and Jupp 2000), the deviation at most that of a
    uniform angle, and the correlations of sin(angle - mean).
    """
    sums, states, features = every[ALL], angles.size, angles.size
    for angle in angles:
        features += angle
    reference, _, _, first, _, carried, _ = _places(features)
    # Each state's deviation from its mean is own * its feature + share * its partner feature.
    spare = every[LATEST, reference + features :]
    own, share, partners = spare[:states], spare[states:], spare[2 * states :]
    extra = states
    for state in range(states):
        own[state], share[state], partners[state] = 1.0, 0.0, state
        mean = sums[first + state] / sums[TOTAL]
        error = _variance_of_mean(sums, state, features)
        if angles[state]:
            versine = sums[first + extra] / sums[TOTAL]
            scatter = min(max(versine * (2 - versine) - mean * mean, 0.0), 1 - 1e-15)
            variance = min(-math.log1p(-scatter), math.pi**2 / 3)
            error += _variance_of_mean(sums, extra, features)
            error = min(error / (1 - scatter), math.pi**2 / 3)
            turn = math.atan2(mean, 1 - versine)
            cos, sin = math.cos(turn), math.sin(turn)
            tangent = cos * cos * _covariance(sums, state, state, features)
            tangent += 2 * cos * sin * _covariance(sums, state, extra, features)
            tangent += sin * sin * _covariance(sums, extra, extra, features)
            gain = math.sqrt(variance / tangent) if tangent > 1e-9 * variance else 0.0
            own[state], share[state], partners[state] = gain * cos, gain * sin, extra
            out[0, state] = wrap(sums[reference + state] + turn)
            extra += 1
        else:
            variance = max(_covariance(sums, state, state, features), 0.0)
            out[0, state] = sums[reference + state] + mean
        out[1, state] = math.sqrt(error)
        for other in range(state + 1):
            total = variance if other == state else 0.0
            for a, weight in ((state, own[state]), (int(partners[state]), share[state])):
                for b, times in ((other, own[other]), (int(partners[other]), share[other])):
                    if other < state and weight * times != 0.0:
                        total += weight * times * _covariance(sums, a, b, features)
            total = sampled * total + kalman * sums[carried + _packed(state, other)] / sums[TOTAL]
            out[2 + state, other] = out[2 + other, state] = total
    for state in range(states):
        if angles[state] and out[2 + state, state] > math.pi**2 / 3:
            shrink = math.sqrt(math.pi**2 / 3 / out[2 + state, state])
            for other in range(states):
                out[2 + state, other] *= shrink
                out[2 + other, state] *= shrink
