"""How far the calibration of each of a model's sensors has come."""

from __future__ import annotations

from collections.abc import Mapping

from rtpf.arrays import Floats
from rtpf.calibration.layout import Layout
from rtpf.calibration.observability import CONVERGED
from rtpf.calibration.result import Calibration


class Status:
    """Judges errors against those of the prior."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._converged = (CONVERGED * layout.std) ** 2
        self._untouched = (1 - 1e-9) * layout.std**2

    def mark(self, results: Mapping[str, Calibration], root: Floats, unobserved: Floats) -> None:
        """Fill in `results`, whose covariance is root @ root.T. `unobserved` has whitened rows."""
        layout, variances = self._layout, root.dot(root.T).diagonal()
        narrow = (variances <= self._converged).tolist()
        untouched = (variances >= self._untouched).tolist()
        for name, result in results.items():
            result.unobserved = layout.directions(name, unobserved)
            if result.unobserved:
                result.status, result.advice = "unobservable", _advice(result.unobserved)
            elif all(narrow[row] for row in layout.rows[name]):
                result.status = "converged"
            elif all(untouched[row] for row in layout.rows[name]):
                result.status = "prior"


def _advice(directions: list[Mapping[str, float]]) -> str:
    names = ", ".join(dict.fromkeys(name for each in directions for name in each))
    return (
        f"The readings no longer tell {names} from the state or from other parameters. "
        "Move through a wider range, or add a sensor or a reference for the same quantity."
    )
