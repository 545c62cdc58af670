"""The density of a move: the user's own, or derived from a motion that is affine in its noise.

If x' = a(x) + B(x) e with B square and nonsingular, a move tells which noise made it, and its
density is that noise's over |det B|. Here e is the noise's mean plus its root times z.
"""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, reduce
from typing import TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf.errors import ModelError
from rtpf.evaluation import Formula
from rtpf.functions import Step, UserFunction
from rtpf.kernels.matrices import root
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.noise import Noise
from rtpf.stages import Stage
from rtpf.vector.algebra import Vector, whiten, wrap

# Given new states and their own parents, both (d, n): log-densities, (1 + m, n). The first row is
# from each one's parent, and the others from the m ancestors that they all share.
Terms: TypeAlias = Callable[[Floats, Floats], Floats]

_TOLERANCE = 1e-4  # of a state's noise, since a slope is a difference of large numbers
_TRIALS = 64
_MOST_COMPILED = 32  # ancestors, as each lengthens the code
_FAINT = -100.0  # nats; subnormal results are slow, and add nothing


class TransitionDensity(ABC):
    @abstractmethod
    def terms(self, ancestors: Floats, step: Step) -> Terms:
        """The densities of one step, for `ancestors` (d, m). NaN where there is none."""

    def mixture(self, ancestors: Floats, step: Step) -> Terms:
        """Like `terms`, but with the rows' densities summed into one row."""
        terms = self.terms(ancestors, step)
        return lambda new, parents: _log_sums(terms(new, parents))


def transition_density(model: Model) -> TransitionDensity:
    """Raises ValueError, saying why, if the model's motion has no density that can be found."""
    if not isinstance(model.motion, Transition):
        return _Affine(model)
    if model.motion.log_density is None:
        raise ValueError("the Transition has no log_density")
    return _Given(model, UserFunction(model.motion.log_density, "the transition's density", ()))


def varying(noise: Noise, owner: str) -> tuple[list[int], Noise]:
    """The rows of the parts that are not constants, and those parts, which have a joint density."""
    rows, names = np.flatnonzero(noise.std).tolist(), noise.names
    for row in rows:
        try:
            noise.parts[row].log_density(noise.mean[row : row + 1])
        except ModelError:
            raise ValueError(f"{owner} has no log_density for {names[row]!r}") from None
    pairs = [(a, b) for a, b in itertools.combinations(rows, 2) if noise.correlation[a, b]]
    correlation = {(names[a], names[b]): noise.correlation[a, b] for a, b in pairs}
    return rows, Noise({names[row]: noise.parts[row] for row in rows}, correlation, owner)


class _Given(TransitionDensity):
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


class _Affine(TransitionDensity):
    def __init__(self, model: Model) -> None:
        rows, self._noise = varying(model.motion.noise, "the motion's noise")
        self._model, self._stage = model, Stage.of_motion(model)
        self._rows, states, noises = self._stage.rows(rows), len(model.names), len(rows)
        if noises != states:
            raise ValueError(
                f"the motion has {noises} noises for {states} states; a density takes one for "
                "each, or a Transition with a log_density"
            )
        self._unroot = np.linalg.inv(self._noise.root)
        self._log_root = float(np.log(self._noise.root.diagonal()).sum())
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
                drawn = np.vstack((moved, noise))[self._rows] - self._noise.mean[:, None]
                line = centres + (slopes @ (self._unroot @ drawn).T[:, :, None])[:, :, 0].T
                misses = wrapped(model.move(moved, noise, step) - line, model.angles)
                model.transition.check_finite(misses)
                if (np.abs(misses.T) > 100 * _TOLERANCE * np.abs(slopes).sum(axis=2)).any():
                    fault = "is not affine in its noise"
                    break
                if not np.isnan(_inverted(slopes)[1]).all():
                    return slopes
                fault = "has a noise that does not reach every direction of the state"
        raise ValueError(f"{model.transition.label} {fault}; use a Transition with a log_density")

    def _stacked(self, states: Floats) -> Floats:
        """On the mean noise."""
        points = np.empty((len(self._stage.scale), states.shape[1]))
        points[: len(states)], points[len(states) :] = states, self._stage.noise.mean[:, None]
        return points

    def _linearised(self, states: Floats, step: Step) -> tuple[Floats, Floats]:
        """Where the mean noise takes each state, (d, n), and the slopes in z, (n or 1, d, d)."""
        centres, slopes = self._stage.map.jacobian(self._stacked(states), step, self._rows)
        return centres, slopes.transpose(2, 0, 1) @ self._noise.root

    def _density(self, z: Floats) -> Floats:
        """The log-density of each column of z."""
        noise = self._noise
        return np.asarray(noise.log_density(noise.mean[:, None] + noise.root @ z) + self._log_root)

    def terms(self, ancestors: Floats, step: Step) -> Terms:
        model, density = self._model, self._density
        centres, slopes = self._linearised(ancestors, step)
        additive = self._additive and _alike(slopes)
        inverses, log_volumes = _inverted(slopes[:1] if additive else slopes)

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
            gaps[:, 0] = np.einsum("...ij,j...->i...", own_inverses, gaps[:, 0])
            gaps[:, 1:] = (inverses @ gaps[:, 1:].swapaxes(0, 1)).swapaxes(0, 1)
            logs = density(gaps.reshape(d, -1)).reshape(-1, n)
            logs[0] -= own_volumes
            logs[1:] -= log_volumes[:, None]
            return logs

        return terms

    def _centres(self, states: Floats, step: Step) -> Floats:
        return self._stage.map(self._stacked(states), step)

    def mixture(self, ancestors: Floats, step: Step) -> Terms:
        """The usual case, of additive Gaussian noise, is compiled."""
        count = ancestors.shape[1]
        if self._additive and self._noise.all_gaussian and count <= _MOST_COMPILED:
            centres, slopes = self._linearised(ancestors, step)
            lower = root(slopes[0].dot(slopes[0].T))
            if _alike(slopes) and lower.diagonal().all():
                formula = _gaussian_mixture(tuple(self._model.angles.tolist()), count)
                constants = np.concatenate((lower, centres.T), axis=None)
                return lambda new, parents: formula(
                    np.concatenate((new, self._centres(parents, step))), constants
                )[0]
        return super().mixture(ancestors, step)


@cache
def _gaussian_mixture(angles: tuple[bool, ...], count: int) -> Formula:
    """Rows: new states, then their own centres. Constants: the root, then `count` more centres."""
    d = len(angles)

    def mixture(rows: Vector, constants: Vector) -> Vector:
        matrix, logs = [constants[first : first + d] for first in range(0, len(constants), d)], []
        for centre in (rows[d:], *matrix[d:]):
            gaps = [x - middle for x, middle in zip(rows[:d], centre, strict=True)]
            gaps = [wrap(x) if turns else x for x, turns in zip(gaps, angles, strict=True)]
            logs.append(whiten(matrix[:d], gaps)[1])
        largest = reduce(np.maximum, logs)
        return [largest + np.log(sum(np.exp(np.maximum(x - largest, _FAINT)) for x in logs))]

    return Formula(mixture, 2 * d, (d + count) * d)


def _log_sums(terms: Floats) -> Floats:
    """log(sum(exp)) down each column."""
    with np.errstate(invalid="ignore"):
        largest = terms.max(axis=0)
        terms -= largest
        np.exp(np.fmax(terms, _FAINT, out=terms), out=terms)
        return np.asarray(largest + np.log(terms.sum(axis=0)))


def _alike(slopes: Floats) -> bool:
    """Whether the noise enters the same way from every state."""
    if len(slopes) == 1:
        return True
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
