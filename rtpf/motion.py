"""How the state moves, and the inputs that drive it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution, Uniform, generator
from rtpf.errors import ModelError
from rtpf.functions import Step, record
from rtpf.noise import Correlation, Noise, parameter_priors


class Input:
    """The channels of one `input/<name>` topic, which functions read as `step.u.<channel>`.

    A value holds from its message's time until the next one, and is `initial` before the first.
    With `increments`, as for odometry, it is the change since the last message: the step that ends
    at the message sees it, and every other step sees zero.

    If it falls silent, the estimate widens by what it might have done; unless it is `sporadic`, as
    a control is that is sent only when it changes.
    """

    def __init__(
        self, *channels: str, increments: bool = False, sporadic: bool = False, initial: float = 0.0
    ) -> None:
        if not channels or not all(isinstance(channel, str) for channel in channels):
            raise ModelError("Input takes its channels' names, as in Input('distance', 'turn')")
        self.channels, self.increments, self.sporadic = channels, increments, sporadic
        if not np.isfinite(initial) or (increments and initial):
            raise ModelError(f"`initial` must be finite, and 0 for increments, not {initial}")
        self.initial = float(initial)


class Motion:
    """`function(x, noise, step)` returns a dict with every state's value at `step.t`.

    `parameters` (`step.p.<name>`) are numbers, or priors if they are to be identified. A
    discrete-time model gives its `period` (s): the function then runs once for each whole period,
    however messages are spaced.
    """

    def __init__(
        self,
        function: Callable[[Any, Any, Step], Any],
        noise: Mapping[str, Distribution] | None = None,
        *,
        correlation: Correlation | None = None,
        parameters: Mapping[str, Distribution | float] | None = None,
        period: float | None = None,
    ) -> None:
        self.function = function
        self.noise = Noise(noise or {}, correlation, "the motion's noise")
        self.noise_type = record("noise", self.noise.names)
        self.prior = parameter_priors(parameters, "the motion's")
        self.parameters = record("parameters", self.prior.names)._make(self.prior.mean.tolist())
        if period is not None and not period > 0:
            raise ModelError(f"the motion's period must be positive, not {period}")
        self.period = period


class Transition(Motion):
    """A motion given by its density: `sample(x, step, rng)` draws a dict of the next states.

    `rng` is a seeded `numpy.random.Generator`. `log_density(new, x, step)` is optional.
    """

    def __init__(
        self,
        sample: Callable[[Any, Step, np.random.Generator], Any],
        log_density: Callable[[Any, Any, Step], Floats] | None = None,
        *,
        parameters: Mapping[str, Distribution | float] | None = None,
        period: float | None = None,
    ) -> None:
        @functools.wraps(sample)
        def function(x: Any, noise: Any, step: Step) -> Any:
            return sample(x, step, generator(noise.seed))

        super().__init__(function, {"seed": Uniform(0, 1)}, parameters=parameters, period=period)
        self.log_density = log_density
