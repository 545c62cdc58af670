"""Several named distributions taken together, with correlations among the Gaussian ones."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rtpf.arrays import Floats
from rtpf.distributions import Distribution, Gaussian, normal
from rtpf.errors import ModelError
from rtpf.kernels import random
from rtpf.vector.algebra import Vector, applied, whiten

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
        self.gaussian = [row for row, part in enumerate(self.parts) if isinstance(part, Gaussian)]
        self.all_gaussian = len(self.gaussian) == len(self.parts)
        moments = np.array([part.moments for part in self.parts]).reshape(-1, 2)
        self.mean, self.std = moments.T.copy()
        self.correlation = self._correlation_matrix(correlation or {}, owner)
        self.cov = self.correlation * np.outer(self.std, self.std)
        self.correlated = [
            row for row, others in enumerate(self.correlation) if np.count_nonzero(others) > 1
        ]
        try:
            self.root = self.std[:, None] * np.linalg.cholesky(self.correlation)
        except np.linalg.LinAlgError:
            raise ModelError(f"{owner}: the correlations are not positive definite") from None

    def _correlation_matrix(self, pairs: Correlation, owner: str) -> Floats:
        matrix = np.eye(len(self.names))
        rows = {self.names[row]: row for row in self.gaussian}
        if not isinstance(pairs, Mapping):
            raise ModelError(f"{owner}: give the correlation as a dict, like {{('a', 'b'): 0.5}}")
        for pair, value in pairs.items():
            if not (isinstance(pair, tuple) and len(pair) == len(rows.keys() & pair) == 2):
                raise ModelError(
                    f"{owner}: the correlation {pair!r} must pair two of the Gaussians {list(rows)}"
                )
            if not (isinstance(value, int | float | np.number) and -1 <= value <= 1):
                raise ModelError(f"{owner}: the correlation {pair!r} cannot be {value!r}")
            matrix[rows[pair[0]], rows[pair[1]]] = matrix[rows[pair[1]], rows[pair[0]]] = value
        return matrix

    def draw(self, out: Floats, seed: int, step: int, stream: int, start: int) -> None:
        """Fill `out`, (names, particles), for the particles numbered from `start`."""
        random.fill(out, seed, step, stream, start)
        others = [row for row in range(len(out)) if row not in self.gaussian]
        normals = list(normal(out[self.gaussian]))
        for row, values in enumerate(self._from(normals, list(out[others]), ())):
            out[row] = values

    def sketched(self, sketch: Any, held: Sequence[int] = ()) -> Vector:
        """A draw for a `Sketch`, with some Gaussians, and all that go with them, at their means."""
        normals = sketch.normals(len(self.gaussian) - len(held))
        if sketch.quiet:
            return list(self.mean.tolist())
        return self._from(normals, sketch.uniforms(len(self.names) - len(self.gaussian)), held)

    def _from(self, normals: Vector, uniforms: Vector, held: Sequence[int]) -> Vector:
        drawn, shares = [row for row in self.gaussian if row not in held], iter(uniforms)
        values = applied(self.root[:, drawn].tolist(), normals, self.mean.tolist())
        for row, part in enumerate(self.parts):
            if row not in self.gaussian:
                values[row] = part.from_uniform(next(shares))
        return values

    def log_density(self, values: Any) -> Any:
        """The joint log-density, of a row of `values` for each name."""
        rows, means = self.gaussian, self.mean.tolist()
        gaps = [values[row] - means[row] for row in rows]
        total = whiten(self.root[rows][:, rows].tolist(), gaps)[1]
        for row, part in enumerate(self.parts):
            if row not in rows:
                total = total + part.log_density(values[row])
        return total


def parameter_priors(parameters: Mapping[str, Distribution | float] | None, owner: str) -> Noise:
    """A function's parameters, of which plain numbers are known exactly."""
    priors = {
        name: Gaussian(float(prior), 0) if isinstance(prior, int | float | np.number) else prior
        for name, prior in (parameters or {}).items()
    }
    return Noise(priors, None, f"{owner} parameters")
