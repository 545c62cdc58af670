"""Several named distributions taken together, with correlations among the Gaussian ones."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution, Gaussian
from rtpf.errors import ModelError
from rtpf.kernels import affine, batched, random

Correlation: TypeAlias = Mapping[tuple[str, str], float]


class Noise:
    """A random vector: a prior, a motion's noise, or the noise on a sensor's channels."""

    def __init__(
        self, parts: Mapping[str, Distribution], correlation: Correlation | None, owner: str
    ) -> None:
        if not isinstance(parts, Mapping):
            raise ModelError(f"{owner} must be a dict of names and distributions, not {parts!r}")
        self.names, self.parts = tuple(parts), tuple(parts.values())
        for name, part in parts.items():
            if not isinstance(part, Distribution):
                raise ModelError(
                    f"{owner}: {name!r} must be a distribution such as Gaussian(0, 1), not {part!r}"
                )
        self._gaussian = np.array([isinstance(part, Gaussian) for part in self.parts], dtype=bool)
        self.gaussian: list[int] = np.flatnonzero(self._gaussian).tolist()
        self._others = [(row, p) for row, p in enumerate(self.parts) if not self._gaussian[row]]
        self._moments = np.array([part.moments for part in self.parts]).reshape(-1, 2)
        self.mean, self.std = self._moments.T.copy()
        self.correlation = self._correlation_matrix(correlation or {}, owner)
        self.cov = self.correlation * np.outer(self.std, self.std)
        self.correlated = [
            row for row, others in enumerate(self.correlation) if np.count_nonzero(others) > 1
        ]
        joint = np.isin(range(len(self.names)), self.correlated)
        self._offsets, scales = np.where(joint, self.mean, 0.0), np.where(joint, self.std, 1.0)
        try:
            self._mixing = scales[:, None] * np.linalg.cholesky(self.correlation)
        except np.linalg.LinAlgError:
            raise ModelError(f"{owner}: the correlations are not positive definite") from None
        self._moments[self.correlated] = 0.0, 1.0

    def _correlation_matrix(self, pairs: Correlation, owner: str) -> Floats:
        matrix = np.eye(len(self.names))
        rows = {name: row for row, name in enumerate(self.names) if self._gaussian[row]}
        if not isinstance(pairs, Mapping):
            raise ModelError(f"{owner}: give the correlation as a dict, like {{('a', 'b'): 0.5}}")
        for pair, value in pairs.items():
            if not (isinstance(pair, tuple) and len(pair) == len(rows.keys() & pair) == 2):
                raise ModelError(
                    f"{owner}: the correlation {pair!r} must pair two of the Gaussians {list(rows)}"
                )
            matrix[rows[pair[0]], rows[pair[1]]] = matrix[rows[pair[1]], rows[pair[0]]] = value
        return matrix

    def draw(self, out: Floats, seed: int, step: int, stream: int, start: int) -> None:
        """Fill `out`, (names, particles), for the particles numbered from `start`."""
        random.fill(out, self._gaussian, self._moments, seed, step, stream, start)
        for row, part in self._others:
            out[row] = part.from_uniform(out[row])
        if self.correlated:
            affine.mix(self._mixing, self._offsets, out)

    def log_density(self, values: Floats) -> Floats:
        """The joint log-density of each column."""
        logs = np.zeros(values.shape[1])
        for row, part in enumerate(self.parts):
            if row not in self.correlated:
                part.add_log_density(values[row], logs)
        self.add_joint_log_density(self.correlated, values[self.correlated], logs)
        return logs

    def add_joint_log_density(self, rows: list[int], values: Floats, logs: Floats) -> None:
        """For some of the Gaussians, whose `values` have a row each."""
        if rows:
            lower = np.linalg.cholesky(self.cov[rows][:, rows])[:, :, None].copy()
            batched.whiten(lower, values - self.mean[rows, None], logs)


def parameter_priors(parameters: Mapping[str, Distribution | float] | None, owner: str) -> Noise:
    """A function's parameters, of which plain numbers are known exactly."""
    priors = {
        name: Gaussian(prior, 0) if isinstance(prior, int | float) else prior
        for name, prior in (parameters or {}).items()
    }
    return Noise(priors, None, f"{owner} parameters")
