"""The filter's handling of messages, with no sockets: a cart on a line, and its Kalman filter."""

import dataclasses
from collections import Counter
from functools import partial

import numpy as np

from linear import Kalman
from rtpf import Fixed, Gaussian, Input, Model, Motion, ParticleFilter, Refused, Sensor, State
from rtpf_nodes.filter.filtering import Filtering
from rtpf_nodes.filter.settings import Settings
from rtpf_nodes.filter.steps import Pace, complete
from rtpf_nodes.tally import Tally

SETTINGS = Settings(None, 1.0, {}, 0, None, [], 1000, 60.0, (), ())
OUTCOMES = ("fused", "gated", "impossible", "empty", "inputs", "disabled", "passed", "refused")


def move(x, noise, step):
    return {"x": x.x + step.u.speed * step.dt + step.u.distance + noise.w * step.dt**0.5}


CART = Model(
    {"x": State(Gaussian(0, 2))},
    Motion(move, {"w": Gaussian(0, 1)}),
    {name: Sensor(lambda x, step: {"y": x.x}, {"y": Gaussian(0, 1)}) for name in "ab"},
    inputs={"drive": Input("speed"), "wheel": Input("distance", increments=True)},
)


def exact(readings):
    """The Kalman filter after (t, y) pairs, taken in time order."""
    kalman, now = Kalman([0], [[4]]), min(t for t, _ in readings)
    for t, y in sorted(readings):
        kalman.predict(np.eye(1), np.eye(1) * (t - now))
        kalman.update(np.array([y]), np.eye(1), np.eye(1))
        now = t
    return kalman


def assert_exact(estimate, mean, variance):
    assert abs(estimate["state"]["x"] - mean) < 0.06 * variance**0.5
    assert abs(estimate["cov"][0][0] / variance - 1) < 0.1


class Desk:
    def __init__(self, model=CART, particles=8000, options=None, **settings):
        options = {"seed": 1} | (options or {})
        build = partial(ParticleFilter, model, Fixed(particles), **options)
        settings = dataclasses.replace(SETTINGS, **settings)
        self.filtering = Filtering(lambda clock: build(clock=clock), settings, self, Tally("test"))
        self.tally, self.sent, self._numbers = self.filtering.tally, [], Counter()

    def wanted(self, topic):
        return True

    def send(self, topic, fields):
        self.sent.append((topic, fields | {"seq": self._numbers[topic]}))
        self._numbers[topic] += 1

    def of(self, topic):
        return [fields for name, fields in self.sent if name == topic]

    def give(self, topic, mend=True, pace=None, **fields):
        """Returns the estimates that follow from the message."""
        filtering, before = self.filtering, len(self.sent)
        try:
            if filtering.admits(topic, fields):
                complete(filtering.take(topic, fields, 0.0, pace or Pace(None)))
        except Refused as error:
            filtering.answers.refuse(error, topic, fields)
        if mend:
            filtering.mend_all()
        counts = self.tally.counts
        assert counts["received"] == sum(map(counts.__getitem__, OUTCOMES)) + filtering.waiting()
        return [fields for name, fields in self.sent[before:] if name.endswith("estimate")]

    def command(self, topic="command/filter", **fields):
        self.filtering.obey(topic, fields)
