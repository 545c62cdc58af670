"""The pacer against made-up costs, on a clock that moves only by them."""

import numpy as np
import pytest

from linear import Ticks, walk
from rtpf import Fixed, ParticleFilter
from rtpf.pacing import Pacer


class Steps:
    def __init__(self, deadline):
        self.deadline, self.clock, self.n = deadline, Ticks(), 64
        self.pacer = Pacer(self.clock)

    def take(self, fixed, each, sorting=0.0, sensor="s", stall=0.0):
        """The share of the deadline that a step uses."""
        clock, pacer, arrived = self.clock, self.pacer, self.clock.now
        pacer.begin(arrived, self.deadline, sensor)
        clock.now += sorting * self.n
        pacer.prepared(self.n, sorting * self.n)
        self.n = self.chunks = 0
        while size := pacer.fit(10**9, 1, self.n):
            clock.now += fixed + each * size + stall
            self.n, self.chunks, stall = self.n + size, self.chunks + 1, 0.0
            pacer.done()
        return (clock.now - arrived) / self.deadline


@pytest.mark.parametrize("deadline", [0.00025, 0.001, 0.02])
@pytest.mark.parametrize("each", [3e-9, 30e-9])
@pytest.mark.parametrize("sorting", [0.0, 15e-9])
def test_the_time_is_used_in_few_chunks_even_if_sorting_costs_most(deadline, each, sorting):
    steps = Steps(deadline)
    used = [steps.take(5e-6, each, sorting) for _ in range(40)]
    assert max(used) < 0.95
    assert np.median(used) > 0.83
    assert steps.chunks <= 6


@pytest.mark.parametrize(("fixed", "each"), [(300e-6, 100e-9), (100e-6, 5e-6), (1e-3, 10e-9)])
def test_a_slow_model_keeps_its_deadline(fixed, each):
    steps = Steps(0.005)
    used = [steps.take(fixed, each) for _ in range(40)]
    assert max(used) <= 1
    assert np.median(used) > 0.65


def test_costs_may_jump_tenfold_between_steps():
    steps = Steps(0.005)
    used = [steps.take(5e-6, each) for each in ([10e-9] * 5 + [100e-9] * 5) * 3]
    assert 0.85 < min(used) <= max(used) < 1


def test_cold_caches_may_slow_a_step_fivefold_when_sorting_has_left_little_time():
    steps = Steps(0.001)
    for _ in range(20):
        steps.take(20e-6, 18e-9, 8e-9)
    assert steps.take(20e-6, 90e-9, 20e-9) < 1


def test_each_sensor_has_its_own_costs():
    steps = Steps(0.001)
    costs = [("cheap", 3e-9), ("dear", 1e-6)] * 10
    assert max(steps.take(5e-6, each, sensor=sensor) for sensor, each in costs) < 0.9


def test_what_only_a_first_chunk_costs_is_not_expected_of_the_others():
    steps = Steps(0.001)
    used = [steps.take(5e-6, 3e-9, stall=80e-6) for _ in range(40)]
    assert 0.85 < min(used[5:]) <= max(used) < 0.9


def test_a_stall_spoils_no_later_step():
    steps = Steps(0.001)
    used = [steps.take(5e-6, 10e-9, stall=0.01 * (step == 9)) for step in range(15)]
    assert 0.85 < min(used[10:]) <= max(used[10:]) < 0.9


def test_a_first_chunk_drawn_in_pieces_is_the_same_sample():
    whole, pieces = (
        ParticleFilter(walk(), Fixed(5000), seed=1, n_min=2000, n_delta=n) for n in (None, 2000)
    )
    (sensor,) = whole.model.sensors
    fields = dict.fromkeys(whole.model.sensors[sensor].channels, 0.3)
    for t in range(3):
        update, sizes = pieces.begin(sensor, fields, t=t), [0]
        update.promise()
        while update.draw():
            sizes.append(update.n)
        assert sizes == [0, 2000, 4000]
        assert update.finish().state == whole.update(sensor, fields, t=t).state
