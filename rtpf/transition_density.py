"""The density of a move: the user's own, or derived from a motion that is affine in its noise.

If x' = a(x) + B(x) e with B square and nonsingular, a move tells which noise made it, and its
density is that noise's over |det B|. Both a and B are found by calling the motion.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf.distributions import Gaussian
from rtpf.errors import ModelError
from rtpf.functions import Step, UserFunction
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.noise import Noise

# Given new states and their own parents, both (d, n): log-densities, (1 + m, n). The first row is
# from each one's parent, and the others from the m ancestors that they all share.
Terms: TypeAlias = Callable[[Floats, Floats], Floats]

_NUDGE = 0.125  # deviations; small, so that a nudged angle does not wrap
_TOLERANCE = 1e-4  # of a state's noise, since a slope is a difference of large numbers
_TRIALS = 64
_STANDARD = Gaussian(0, 1)


class TransitionDensity(Protocol):
    def terms(self, ancestors: Floats, step: Step) -> Terms:
        """The densities of one step, for `ancestors` (d, m). NaN where there is none."""


def transition_density(model: Model) -> TransitionDensity:
    """Raises ValueError, saying why, if the model's motion has no density that can be found."""
    if not isinstance(model.motion, Transition):
        return _Affine(model)
    if model.motion.log_density is None:
        raise ValueError("the Transition has no log_density")
    return _Given(model, UserFunction(model.motion.log_density, "the transition's density", ()))


class NoiseDensity:
    """A random vector as its mean + `root` @ z, with a z for each part that is not a constant."""

    def __init__(self, noise: Noise, owner: str) -> None:
        self.mean, self._rows = noise.mean[:, None], np.flatnonzero(noise.std)
        rows = self._rows
        square = noise.std[rows, None] * np.linalg.cholesky(noise.correlation[rows][:, rows])
        self.root = np.zeros((noise.std.size, rows.size))
        self.root[rows], self._inverse = square, np.linalg.inv(square)
        self._log_volume = float(np.log(square.diagonal()).sum())
        self._parts = [noise.parts[row] for row in rows]
        self.gaussian = all(isinstance(part, Gaussian) for part in self._parts)
        for row, part in zip(rows, self._parts, strict=True):
            try:
                part.log_density(self.mean[row])
            except ModelError:
                raise ValueError(f"{owner} has no log_density for {noise.names[row]!r}") from None

    def standardised(self, values: Floats) -> Floats:
        return np.asarray(self._inverse @ (values - self.mean)[self._rows])

    def log_density(self, values: Floats) -> Floats:
        return self.of_standardised(self.standardised(values)) - self._log_volume

    def of_standardised(self, z: Floats) -> Floats:
        """The log-density of each column of z."""
        total = np.zeros(z.shape[1])
        for part, row in zip(self._parts, np.ascontiguousarray(z), strict=True):
            if isinstance(part, Gaussian):
                total += _STANDARD.log_density(row)
            else:
                mean, std = part.moments
                total += part.log_density(mean + std * row) + math.log(std)
        return total


class _Given:
    def __init__(self, model: Model, function: UserFunction) -> None:
        self._model, self._function = model, function

    def terms(self, ancestors: Floats, step: Step) -> Terms:
        def terms(new: Floats, parents: Floats) -> Floats:
            named, n = self._model.named, new.shape[1]
            before = np.hstack([parents, ancestors.repeat(n, axis=1)])
            after, logs = np.tile(new, 1 + ancestors.shape[1]), np.empty(before.shape[1])
            result = self._function(named(after), named(before), step)
            try:
                logs[:] = result
            except (TypeError, ValueError):
                label = self._function.label
                raise ModelError(f"{label} must return one number a particle") from None
            return logs.reshape(-1, n)

        return terms


class _Affine:
    def __init__(self, model: Model) -> None:
        self._model, self._noise = model, NoiseDensity(model.motion.noise, "the motion's noise")
        states, noises = len(model.names), self._noise.root.shape[1]
        if noises != states:
            raise ValueError(
                f"the motion has {noises} noises for {states} states; a density takes one for "
                "each, or a Transition with a log_density"
            )
        self._nudged = self._noise.mean + _NUDGE * self._noise.root @ np.eye(states, 1 + states, 1)
        self._additive = _alike(self._checked_slopes())

    def _checked_slopes(self) -> Floats:
        """Slopes at made-up states and inputs, once the motion has proved fit there."""
        model, motion = self._model, self._model.motion
        states = np.empty((len(model.names), _TRIALS))
        noise = np.empty((len(motion.noise.names), _TRIALS))
        model.prior.draw(states, 0, 0, 0, 0)
        motion.noise.draw(noise, 0, 1, 0, 0)
        dt, fault = motion.period or 0.1, "fails on made-up inputs"
        for guess in (0.5, 1.0, 1000.0, 0.0):
            inputs = model.input_type._make([guess] * len(model.input_type._fields))
            step = Step(dt, dt, inputs, motion.parameters, None)
            with contextlib.suppress(ModelError), np.errstate(all="ignore"):
                # From one step on, since the prior may put every state at one point.
                moved = model.move(states, noise[:, ::-1], step)
                centres, slopes = self._linearised(moved, step)
                line = centres + np.einsum("nij,jn->in", slopes, self._noise.standardised(noise))
                misses = wrapped(model.move(moved, noise, step) - line, model.angles)
                model.transition.check_finite(misses)
                if (np.abs(misses.T) > 100 * _TOLERANCE * np.abs(slopes).sum(axis=2)).any():
                    fault = "is not affine in its noise"
                    break
                if not np.isnan(_inverted(slopes)[1]).all():
                    return slopes
                fault = "has a noise that does not reach every direction of the state"
        raise ValueError(f"{model.transition.label} {fault}; use a Transition with a log_density")

    def _linearised(self, states: Floats, step: Step) -> tuple[Floats, Floats]:
        """Where the mean noise takes each state, (d, n), and the slopes in z, (n, d, d)."""
        (d, n), angles = states.shape, self._model.angles
        moved = self._model.move(np.tile(states, 1 + d), self._nudged.repeat(n, axis=1), step)
        moved = moved.reshape(d, 1 + d, n)
        slopes = wrapped(moved[:, 1:] - moved[:, :1], angles) / _NUDGE
        return moved[:, 0], slopes.transpose(2, 0, 1)

    def terms(self, ancestors: Floats, step: Step) -> Terms:
        model, density = self._model, self._noise.of_standardised
        centres, slopes = self._linearised(ancestors, step)
        additive = self._additive and _alike(slopes)
        inverses, log_volumes = _inverted(slopes[:1] if additive else slopes)

        if additive and self._noise.gaussian and not model.angles.any():
            return self._gaussian_terms(centres, inverses[0], log_volumes[0], step)

        def terms(new: Floats, parents: Floats) -> Floats:
            d, n = new.shape
            gaps = np.empty((d, 1 + centres.shape[1], n))
            np.subtract(new[:, None], centres[:, :, None], out=gaps[:, 1:])
            if additive:
                gaps[:, 0] = new - self._centres(parents, step)
                z = np.dot(inverses[0], wrapped(gaps, model.angles).reshape(d, -1))
                return np.asarray(density(z).reshape(-1, n) - log_volumes[0])
            own_centres, own_slopes = self._linearised(parents, step)
            own_inverses, own_volumes = _inverted(own_slopes)
            gaps[:, 0] = new - own_centres
            wrapped(gaps, model.angles)
            gaps[:, 0] = np.einsum("nij,jn->in", own_inverses, gaps[:, 0])
            gaps[:, 1:] = np.einsum("mij,jmn->imn", inverses, gaps[:, 1:])
            logs = density(gaps.reshape(d, -1)).reshape(-1, n)
            logs[0] -= own_volumes
            logs[1:] -= log_volumes[:, None]
            return logs

        return terms

    def _centres(self, states: Floats, step: Step) -> Floats:
        return self._model.move(states, self._noise.mean.repeat(states.shape[1], axis=1), step)

    def _gaussian_terms(
        self, centres: Floats, inverse: Floats, log_volume: float, step: Step
    ) -> Terms:
        """The usual case. Expanding the squares makes all the pairs one matrix product."""
        origin = centres[:, :1]  # near the cloud, so that the squares cancel little
        shared = (inverse @ (centres - origin)).T
        slopes = np.column_stack([shared, np.ones(len(shared)), -0.5 * (shared**2).sum(axis=1)])

        def terms(new: Floats, parents: Floats) -> Floats:
            density, (d, n) = self._noise.of_standardised, new.shape
            logs, features = np.empty((1 + len(shared), n)), np.ones((d + 2, n))
            logs[0] = density(np.dot(inverse, new - self._centres(parents, step))) - log_volume
            np.dot(inverse, new - origin, out=features[:d])
            features[d] = density(features[:d]) - log_volume
            np.dot(slopes, features, out=logs[1:])
            return logs

        return terms


def _alike(slopes: Floats) -> bool:
    """Whether the noise enters the same way from every state."""
    scales = np.abs(slopes[0]).sum(axis=1, keepdims=True)
    return bool((np.abs(slopes - slopes[0]) <= _TOLERANCE * scales).all())


def _inverted(slopes: Floats) -> tuple[Floats, Floats]:
    """Each matrix's inverse and log |determinant|; the latter is NaN for a singular one."""
    with np.errstate(all="ignore"):
        log_volumes = np.linalg.slogdet(slopes)[1]
        # Against the box that its rows could span, so that the states' units do not matter.
        regular = log_volumes - np.log(np.abs(slopes).max(axis=2)).sum(axis=1) > -20
    usable = np.where(regular[:, None, None], slopes, np.eye(slopes.shape[1]))
    return np.asarray(np.linalg.inv(usable), dtype=float), np.where(regular, log_volumes, np.nan)
