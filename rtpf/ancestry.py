"""The ways in which a finished cloud offers its particles as ancestors."""

from __future__ import annotations

import math

import numpy as np

from rtpf.arrays import Floats, Table
from rtpf.cloud import Cloud
from rtpf.kernels import resampling, sorting
from rtpf.vector.emitter import PADDING
from rtpf.workspace import Source, Workspace

_AS_THEY_ARE = np.zeros(0, np.uint32)


class Ancestry:
    """For `quasi`-random points they are sorted first. A cloud is sorted and resampled once."""

    def __init__(self, workspace: Workspace, quasi: bool) -> None:
        self._workspace, self._quasi = workspace, quasi
        self._spares = list(np.zeros((workspace.threads * quasi, sorting.SPARE), np.uint32))

    def kept(self, cloud: Cloud, seed: int) -> Source:
        """Each is as likely, and passes its weight on."""
        return cloud.as_source(self._order(cloud, seed), cloud.log_mean)

    def resampled(self, cloud: Cloud, seed: int) -> Source:
        if not cloud.tabulated:
            order = self._order(cloud, seed)
            tools, logs = self._workspace.tools, cloud.log_weights
            resampling.tabulate(
                logs, order, cloud.n, cloud.sums, cloud.table, tools, seed, cloud.serial
            )
            cloud.tabulated = True
        return cloud.as_source(cloud.table)

    def tilted(self, cloud: Cloud, chances: Floats, seed: int) -> Source:
        """By other `chances` than the weights, with weights that make up for that."""
        n, order, tools = cloud.n, self._order(cloud, seed), self._workspace.tools
        logs, table = np.zeros(n + PADDING), np.empty(n + resampling.SLACK, dtype=np.uint32)
        with np.errstate(divide="ignore", invalid="ignore"):
            corrections = cloud.log_weights[:n] - np.log(chances, out=logs[:n])
        resampling.tabulate(
            logs, order, n, np.array([[0.0, 1.0]]), table, tools, seed, cloud.serial
        )
        rows, _, *rest = cloud.as_source(table, cloud.log_mean + math.log(n))
        return rows, corrections, *rest  # type: ignore[return-value]

    def _order(self, cloud: Cloud, seed: int) -> Table:
        if not self._quasi:
            return _AS_THEY_ARE
        if not cloud.arranged:
            summary, n = cloud.summary(1.0, 0.0), cloud.n

            def arrange(thread: int, start: int, stop: int) -> None:
                rest = summary, cloud.angles, cloud.order, self._spares[thread], seed, cloud.serial
                sorting.arrange(cloud.rows, start, stop, *rest)

            self._workspace.share(arrange, 0, n, sorting.SEGMENT)
            cloud.arranged = True
        return cloud.order
