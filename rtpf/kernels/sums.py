"""Running weighted sums, from which an estimate is ready after any chunk.

Weights are u = exp(log weight - peak). Sums are taken in fixed blocks and a block that is still
filling is summed afresh, so the result does not depend on how particles were split into chunks.
States are summed as differences from a heavy particle, to avoid cancellation. An angle takes two
features, its sine and its versine.

A sums array has shape (2, size): row 0 covers every particle and row 1 the full blocks.
"""

import math

import numpy as np

from rtpf.arrays import Flags, Floats
from rtpf.kernels.compiler import inline, kernel, reduction
from rtpf.kernels.elementary import exp, sine_and_versine, wrap

BLOCK = 512
PEAK, TOTAL, SQUARES, _HEAD = 0, 1, 2, 3
# After the head, each feature has: its reference, three sums, then its row of cross products.
_REFERENCE, _FIRST, _HEAVY_FIRST, _HEAVY_SECOND, _CROSS = 0, 1, 2, 3, 4


def empty_sums(angles: Flags) -> Floats:
    features = angles.size + int(angles.sum())
    return np.zeros((2, _HEAD + features * (_CROSS + features)))


def empty_scratch(angles: Flags) -> Floats:
    return np.zeros((2 + angles.size + int(angles.sum()), BLOCK))


@inline
def _at(feature: int, features: int) -> int:
    return _HEAD + feature * (_CROSS + features)


@reduction
def _dot(a: Floats, b: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@reduction
def _weigh(logs: Floats, peak: float, weights: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(logs.size):
        weights[i] = weight = exp(logs[i] - peak)
        total += weight
        squares += weight * weight
    return total, squares


@reduction
def _own_sums(row: Floats, weights: Floats, weighted: Floats, n: int) -> tuple[float, ...]:
    first = heavy_first = heavy_second = second = 0.0
    for i in range(n):
        value, weight = row[i], weights[i]
        weighted[i] = product = weight * value
        first += product
        heavy_first += product * weight
        heavy_second += product * product
        second += product * value
    return first, heavy_first, heavy_second, second


@inline
def _largest(values: Floats) -> float:
    """Compares bit patterns, since an integer maximum vectorises and a float one does not."""
    flip = 0x7FFFFFFFFFFFFFFF
    best = -flip - 1
    for i in range(values.size):
        bits = int(np.float64(values[i]).view(np.int64))
        best = max(best, bits ^ ((bits >> 63) & flip))
    return float(np.int64(best ^ ((best >> 63) & flip)).view(np.float64))


@inline
def _raise_peak(sums: Floats, peak: float, features: int) -> None:
    factor = math.exp(sums[PEAK] - peak)
    sums[PEAK] = peak
    sums[TOTAL] *= factor
    sums[SQUARES] *= factor * factor
    for feature in range(features):
        at = _at(feature, features)
        for place in range(_FIRST, _CROSS + features):
            heavy = place in (_HEAVY_FIRST, _HEAVY_SECOND)
            sums[at + place] *= factor * factor if heavy else factor


@inline
def _add_block(
    particles: Floats,
    log_weights: Floats,
    start: int,
    stop: int,
    angles: Flags,
    sums: Floats,
    scratch: Floats,
) -> None:
    n, features, logs = stop - start, scratch.shape[0] - 2, log_weights[start:stop]
    weights, weighted = scratch[features], scratch[features + 1]
    peak = _largest(logs)
    if sums[TOTAL] == 0.0:
        heaviest = start
        while heaviest < stop - 1 and log_weights[heaviest] != peak:
            heaviest += 1
        for state in range(angles.size):
            sums[_at(state, features) + _REFERENCE] = particles[state, heaviest]
    if peak > sums[PEAK]:
        _raise_peak(sums, peak, features)
    # A finite peak, so that zero weights give exp(-inf) and not exp(NaN).
    total, squares = _weigh(logs, max(sums[PEAK], -1.7e308), weights)
    sums[TOTAL] += total
    sums[SQUARES] += squares

    extra = angles.size
    for state in range(angles.size):
        values, row = particles[state, start:stop], scratch[state]
        reference = sums[_at(state, features) + _REFERENCE]
        for i in range(n):
            gap = values[i] - reference
            row[i] = gap if weights[i] > 0.0 else 0.0
        if angles[state]:
            versine = scratch[extra]
            for i in range(n):
                row[i], versine[i] = sine_and_versine(row[i])
            extra += 1

    for feature in range(features):
        at, row = _at(feature, features), scratch[feature]
        first, heavy_first, heavy_second, second = _own_sums(row, weights, weighted, n)
        sums[at + _FIRST] += first
        sums[at + _HEAVY_FIRST] += heavy_first
        sums[at + _HEAVY_SECOND] += heavy_second
        sums[at + _CROSS + feature] += second
        for other in range(feature):
            sums[at + _CROSS + other] += _dot(weighted, scratch[other], n)


@inline
def _copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target[i] = source[i]


@kernel
def append(
    chunk: Floats,
    chunk_log_weights: Floats,
    particles: Floats,
    log_weights: Floats,
    start: int,
    angles: Flags,
    sums: Floats,
    scratch: Floats,
) -> tuple[float, float]:
    """Store a chunk from column `start` on and add it to the sums.

    Returns the effective sample size and the logarithm of the mean weight. The first is NaN if
    any weight, or any state of a particle with weight, is not finite.
    """
    stop, everything, full = start + chunk.shape[1], sums[0], sums[1]
    for state in range(angles.size):
        _copy(chunk[state], particles[state, start:stop])
    _copy(chunk_log_weights, log_weights[start:stop])
    if start == 0:
        full[:] = 0.0
        full[PEAK] = -math.inf
    _copy(full, everything)
    for block in range(start - start % BLOCK, stop, BLOCK):
        end = min(block + BLOCK, stop)
        _add_block(particles, log_weights, block, end, angles, everything, scratch)
        if end - block == BLOCK:
            _copy(everything, full)
    if everything[TOTAL] == 0.0:
        return 0.0, -math.inf
    poison = 0.0
    for place in range(everything.size):
        poison += 0.0 * everything[place]
    total = everything[TOTAL]
    return total * total / everything[SQUARES] + poison, everything[PEAK] + math.log(total / stop)


@inline
def _covariance(sums: Floats, a: int, b: int, features: int) -> float:
    row, other = _at(max(a, b), features), _at(min(a, b), features)
    product = sums[row + _FIRST] * sums[other + _FIRST] / sums[TOTAL]
    return float((sums[row + _CROSS + min(a, b)] - product) / sums[TOTAL])


@inline
def _variance_of_mean(sums: Floats, feature: int, features: int) -> float:
    at = _at(feature, features)
    mean = sums[at + _FIRST] / sums[TOTAL]
    spread = sums[at + _HEAVY_SECOND] - 2 * mean * sums[at + _HEAVY_FIRST]
    return float(max(spread + mean * mean * sums[SQUARES], 0.0) / sums[TOTAL] ** 2)


@kernel
def summarise(sums: Floats, angles: Flags, out: Floats) -> None:
    """Write the mean, its Monte Carlo error and the covariance to the rows of `out`, (2 + d, d).

    An angle gets the circular mean and deviation (Mardia and Jupp 2000), the deviation at most
    that of a uniform angle, and the correlations of sin(angle - mean).
    """
    states = angles.size
    features = states + angles.sum()
    # Each state's deviation from its mean is own * its feature + share * its partner feature.
    own, share, partner = np.empty(states), np.empty(states), np.empty(states, np.int64)
    extra = states
    for state in range(states):
        at = _at(state, features)
        own[state], share[state], partner[state] = 1.0, 0.0, state
        first = sums[at + _FIRST] / sums[TOTAL]
        error = _variance_of_mean(sums, state, features)
        if angles[state]:
            versine = sums[_at(extra, features) + _FIRST] / sums[TOTAL]
            scatter = min(max(versine * (2 - versine) - first * first, 0.0), 1 - 1e-15)
            variance = min(-math.log1p(-scatter), math.pi**2 / 3)
            error += _variance_of_mean(sums, extra, features)
            error = min(error / (1 - scatter), math.pi**2 / 3)
            turn = math.atan2(first, 1 - versine)
            cos, sin = math.cos(turn), math.sin(turn)
            tangent = cos * cos * _covariance(sums, state, state, features)
            tangent += 2 * cos * sin * _covariance(sums, state, extra, features)
            tangent += sin * sin * _covariance(sums, extra, extra, features)
            gain = math.sqrt(variance / tangent) if tangent > 1e-9 * variance else 0.0
            own[state], share[state], partner[state] = gain * cos, gain * sin, extra
            out[0, state] = wrap(sums[at + _REFERENCE] + turn)
            extra += 1
        else:
            variance = max(_covariance(sums, state, state, features), 0.0)
            out[0, state] = sums[at + _REFERENCE] + first
        out[1, state] = math.sqrt(error)
        out[2 + state, state] = variance
        for other in range(state):
            total = 0.0
            for a, weight in ((state, own[state]), (partner[state], share[state])):
                total += weight * own[other] * _covariance(sums, a, other, features)
                total += weight * share[other] * _covariance(sums, a, partner[other], features)
            out[2 + state, other] = out[2 + other, state] = total
