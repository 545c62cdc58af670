"""The density of a move: the user's own, or derived from a motion that is affine in its noise.

If x' = a(x) + B(x) e with B square and nonsingular, a move tells which noise made it, and its
density is that noise's over |det B|. Here e is the noise's mean plus its root times z.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.cloud import wrapped
from rtpf.errors import ModelError
from rtpf.functions import Step, UserFunction
from rtpf.model import Model
from rtpf.motion import Transition
from rtpf.noise import Noise
from rtpf.stages import Stage
from rtpf.vector.algebra import LOG_ROOT_TURN

# Given new states and their own parents, both (d, n): log-densities, (1 + m, n). The first row is
# from each one's parent, and the others from the m ancestors that they all share.
Terms: TypeAlias = Callable[[Floats, Floats], Floats]

_TOLERANCE = 1e-4  # of a state's noise, since a slope is a difference of large numbers
_TRIALS = 64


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

        if additive and len(self._noise.gaussian) == len(self._rows) and not model.angles.any():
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
            gaps[:, 0] = np.einsum("...ij,j...->i...", own_inverses, gaps[:, 0])
            gaps[:, 1:] = (inverses @ gaps[:, 1:].swapaxes(0, 1)).swapaxes(0, 1)
            logs = density(gaps.reshape(d, -1)).reshape(-1, n)
            logs[0] -= own_volumes
            logs[1:] -= log_volumes[:, None]
            return logs

        return terms

    def _centres(self, states: Floats, step: Step) -> Floats:
        return self._stage.map(self._stacked(states), step)

    def _gaussian_terms(
        self, centres: Floats, inverse: Floats, log_volume: float, step: Step
    ) -> Terms:
        """The usual case. Expanding the squares makes all the pairs one matrix product."""
        origin = centres[:, :1]  # near the cloud, so that the squares cancel little
        shared, d = inverse.dot(centres - origin).T, len(centres)
        level, slopes = -d * LOG_ROOT_TURN - log_volume, np.full((len(shared), d + 2), -0.5)
        slopes[:, :d], slopes[:, d + 1] = shared, level - 0.5 * (shared * shared).sum(axis=1)

        def terms(new: Floats, parents: Floats) -> Floats:
            n, z = new.shape[1], inverse.dot(new - self._centres(parents, step))
            logs, features = np.empty((1 + len(shared), n)), np.empty((d + 2, n))
            logs[0] = level - 0.5 * np.einsum("in,in->n", z, z)
            z = np.dot(inverse, new - origin, out=features[:d])
            features[d], features[d + 1] = np.einsum("in,in->n", z, z), 1.0
            np.dot(slopes, features, out=logs[1:])
            return logs

        return terms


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
