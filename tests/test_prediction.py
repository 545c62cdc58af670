"""Predictions between readings: what they cost, and that saving on it leaves them right."""

import numpy as np
import pytest

from linear import Kalman
from rtpf import Fixed, Gaussian, Input, Model, Motion, ParticleFilter, Sensor, State, Uniform


def pushed(noise, times):
    """A walk that the input "push" drives. Its motion notes the `times` that it is run for."""

    def motion(x, e, step):
        times.append(step.t)
        return {"x": x.x + step.u.by + e.w}

    return Model(
        {"x": State(Gaussian(0, 1))},
        Motion(motion, {"w": noise}),
        {"s": Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 1)})},
        inputs={"push": Input("by", increments=True)},
    )


def test_a_reading_does_not_trace_again_the_legs_that_inputs_have_taken():
    times = []
    pf = ParticleFilter(pushed(Gaussian(0, 1), times), Fixed(4000), seed=1, regularise=False)
    pf.input("push", by=0.0, t=0)
    times.clear()
    for t in 1, 2, 3:
        pf.input("push", by=t, t=t)
    estimate = pf.update("s", y=7, t=3)
    assert times == [1, 2, 3]
    exact = Kalman([6], [[5]])
    exact.update(np.array([7]), np.eye(1), np.eye(1))
    exact.assert_matches(estimate)


@pytest.mark.parametrize(
    ("noise", "within"), [(Gaussian(0, 1), 1e-12), (Uniform(-(3**0.5), 3**0.5), 0.3)]
)
def test_one_marginalised_particle_predicts_as_a_kalman_filter_does(noise, within):
    pf = ParticleFilter(pushed(noise, []), Fixed(1), seed=1, marginalise="x")
    pf.update("s", y=2, t=0)
    for t in 1, 2:
        estimate = pf.input("push", by=5.0, t=t)
        assert estimate.mean[0] == pytest.approx(1 + 5 * t, rel=within)
        assert estimate.cov[0, 0] == pytest.approx(0.5 + t, rel=within)
    pf.update("s", y=11, t=2)
    assert pf.innovation().cov[0, 0] == pytest.approx(3.5, rel=0.3)
