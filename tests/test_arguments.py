"""The library's arguments in forms that are odd but right, or wrong."""

import math

import numpy as np
import pytest

from linear import Kalman, walk
from rtpf import Fixed, Gaussian, Grid, ModelError, Motion, ParticleFilter


@pytest.mark.parametrize(("fields", "std"), [({}, 3), ({"y_std": 1.0}, 1), ({"y_std": 2.0}, 2)])
def test_a_readings_own_deviation_overrides_the_scale_even_if_it_is_the_declared_one(fields, std):
    model = walk(scale=lambda x, reading, step: np.where(reading.y > 0, 3.0, 1.0))
    estimate = ParticleFilter(model, Fixed(5000), seed=1).update("s", y=1.0, t=0, **fields)
    exact = Kalman([0], [[1]])
    exact.update(np.ones(1), np.eye(1), np.eye(1) * std**2)
    exact.assert_matches(estimate)


def test_numpys_numbers_serve_as_parameters_and_a_whole_float_as_a_lag():
    model = walk(parameters={"a": np.float32(2), "b": np.int64(1)})
    assert tuple(model.sensors["s"].nominal) == (2, 1)
    pf = ParticleFilter(model, Fixed(100), seed=1, lag=2.0)
    for t in range(4):
        pf.update("s", y=0.0, t=t)
    assert pf.smoothed().t == 1


def correlated(value):
    return Motion(print, dict.fromkeys("ab", Gaussian(0, 1)), correlation={("a", "b"): value})


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda: Fixed(math.inf), ValueError, "whole number"),
        (lambda: Fixed(3) & 5, TypeError, "unsupported operand"),
        (lambda: ParticleFilter(walk(), gate="5"), ValueError, "gate .* not '5'"),
        (lambda: correlated(math.nan), ModelError, "correlation .* cannot be nan"),
        (lambda: Grid(np.eye(2), (0, 0), 30), ModelError, "spacing must be two"),
        (lambda: Grid(np.eye(2), (0, 0), (1, math.inf)), ModelError, "spacing must be two"),
        (lambda: Grid(np.eye(2), (0, math.nan), (1, 1)), ModelError, "origin must be two"),
    ],
)
def test_a_wrong_argument_is_named_at_once(make, kind, words):
    with pytest.raises(kind, match=words):
        make()
