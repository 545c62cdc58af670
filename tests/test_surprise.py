"""The quick comparison of a reading with its prediction, against a Kalman filter's."""

import math
from collections import Counter

import numpy as np
import pytest

import rtpf
from linear import Kalman, Linear, walk
from rtpf import EffectiveSize, Fixed, Gaussian, ParticleFilter

SYSTEM = Linear([[1, 0.5], [0, 0.9]], np.diag([0.3, 0.2]), [[1, 0], [1, 2]], np.eye(2), np.eye(2))


def surprised(pf, sensor, t, **fields):
    update = pf.begin(sensor, fields, t=t)
    return update.complete(), update.surprise()


def opaque(function, calls):
    def call(x, *rest):
        calls[function.__name__] += 1
        return function(x._make(np.array(x, float)), *rest)

    return call


def system(calls, *in_numpy):
    move, sense = (
        opaque(f, calls) if f.__name__ in in_numpy else f for f in (SYSTEM.move, SYSTEM.sense)
    )
    noise = {"x0": Gaussian(0, 0.3**0.5), "x1": Gaussian(0, 0.2**0.5)}
    sensor = rtpf.Sensor(sense, {"y0": Gaussian(0, 1), "y1": Gaussian(0, 1)})
    return rtpf.Model(SYSTEM.model.state, rtpf.Motion(move, noise, period=1), {"sensor": sensor})


def readings():
    """Whole, then one channel with its own noise; every third of those comes at the same time."""
    for t, fields, _, _ in SYSTEM.record(40, seed=3):
        std = (0.4, 1.0, 6.0, 3.0)[t % 4]
        yield t, fields if t % 2 else {"y1": fields["y1"]}, std
        if t % 3 == 0:
            yield t, {"y0": fields["y0"]}, 0.7


@pytest.mark.parametrize(
    ("in_numpy", "settings"),
    [
        ((), {}),
        ((), {"quasi": False}),
        ((), {"proposal": "adapted"}),
        ((), {"marginalise": "x1", "proposal": "linearised"}),
        ((), {"marginalise": ["x0", "x1"]}),
        (("move",), {}),
        (("sense",), {"proposal": "auxiliary"}),
        (("move", "sense"), {}),
        (("move", "sense"), {"marginalise": "x1"}),
    ],
)
def test_the_surprise_is_a_kalman_filters_and_changes_no_estimate(in_numpy, settings):
    model = system(Counter(), *in_numpy)
    pf, twin = (ParticleFilter(model, EffectiveSize(2000), seed=1, **settings) for _ in range(2))
    exact, now, errors, ratios = Kalman([0, 0], SYSTEM.P), 0, [], []
    for t, values, std in readings():
        fields = values | {f"{name}_std": std for name in values}
        estimate, (residual, deviations, ratio) = surprised(pf, "sensor", t, **fields)
        assert estimate.plain() == twin.update("sensor", fields, t=t).plain()
        if t > now:
            exact.predict(SYSTEM.F, SYSTEM.Q)
        rows, now = SYSTEM.H[[int(name[1]) for name in values]], t
        y, noise = np.array(list(values.values())), std**2 * np.eye(len(rows))
        spread = np.sqrt((rows @ exact.cov @ rows.T + noise).diagonal())
        assert list(residual) == list(deviations) == list(values)
        gaps, given = np.array(list(residual.values())), np.array(list(deviations.values()))
        assert ratio == pytest.approx(max((gaps / given / 5) ** 2))
        errors += list((gaps - (y - rows @ exact.mean)) / spread)
        ratios += list(given / spread - 1)
        exact.update(y, rows, noise)
    for each in errors, ratios:
        assert np.sqrt(np.mean(np.square(each))) < 0.07
        assert np.abs(each).max() < 0.2


@pytest.mark.parametrize("in_numpy", [("move",), ("sense",), ("move", "sense")])
def test_a_function_that_runs_in_numpy_is_not_called_again(in_numpy):
    pf = ParticleFilter(system(calls := Counter(), *in_numpy), Fixed(13_000), seed=1)
    for t, values, _ in list(readings())[:6]:
        update = pf.begin("sensor", values, t=t)
        update.complete()
        before = calls.copy()
        assert update.surprise()
        assert calls == before


def test_an_angle_is_compared_the_short_way_round():
    pf = ParticleFilter(walk(Gaussian(math.pi, 0.2), Gaussian(0.05, 0.1), angles="y"), seed=1)
    _, (residual, std, _) = surprised(pf, "s", 0, y=0.25 - math.pi)
    assert (residual["y"], std["y"]) == pytest.approx((0.2, 0.05**0.5), abs=0.01)


def test_a_gated_reading_has_a_ratio_above_one_however_close_to_the_gate():
    pf = ParticleFilter(walk(noise=Gaussian(0, 0.1)), Fixed(300), seed=1)
    start, verdicts = pf.snapshot(), set()
    for y in np.linspace(4.7, 5.4, 50).tolist():
        pf.restore(start)
        estimate, (_, _, ratio) = surprised(pf, "s", 0, y=y)
        verdicts.add(estimate.rejected)
        assert ratio > 1 or not estimate.rejected
    assert verdicts == {None, "gated"}


def test_there_is_no_surprise_without_a_prediction_or_once_the_filter_has_moved_on():
    base = walk()
    density = rtpf.Likelihood(lambda x, reading, step: -((x.x - reading.y) ** 2), "y")
    pf = ParticleFilter(rtpf.Model(base.state, base.motion, base.sensors | {"l": density}), seed=1)
    assert surprised(pf, "l", 0, y=0.0)[1] is surprised(pf, "s", 1)[1] is None
    (update := pf.begin("s", y=0.0, t=2)).complete()
    pf.predict(3)
    assert update.surprise() is None
