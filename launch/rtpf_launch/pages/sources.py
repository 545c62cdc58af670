"""The data behind a page's plots, which follows the curves as they grow."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from rtpf.arrays import Floats
from rtpf_launch.pages import plots
from rtpf_launch.pages.curves import Curves, Of


class Sources:
    """Keeps Bokeh's data sources and texts up to date, and sends nothing that has not changed."""

    def __init__(self) -> None:
        self._updates: list[tuple[Callable[[], object], Callable[[], None]]] = []
        self._versions: dict[int, object] = {}
        self._curves: dict[Curves, tuple[Any, dict[str, Callable[[], Floats]]]] = {}

    def data(self, version: Callable[[], object], make: Callable[[], Mapping[str, Any]]) -> Any:
        """A source that is made anew whenever its `version` has changed."""
        source = plots.models.ColumnDataSource()
        self._updates.append((version, lambda: source.update(data=dict(make()))))
        return source

    def part(self, shown: Callable[[], bool]) -> "Sources":
        """Sources that are filled once, and then only while they are `shown`."""
        part = Sources()
        self._updates.append((lambda: shown() and object(), part.refresh))
        return part

    def text(self, html: Callable[[], str]) -> plots.Part:
        block = plots.block()
        self._updates.append((html, lambda: block.update(text=html())))
        return block

    def of(self, curves: Curves, **fields: tuple[Hashable, Of | None]) -> dict[str, Any]:
        """The arguments of a glyph. Each field is a curve and what of it, or None for its means."""
        if curves not in self._curves:
            columns: dict[str, Callable[[], Floats]] = {}
            data = self.data(
                lambda: curves.rows,
                lambda: {key: np.ascontiguousarray(get()) for key, get in columns.items()},
            )
            self._curves[curves] = data, columns
        source, columns = self._curves[curves]
        arguments = {"source": source}
        for argument, (name, of) in ({"x": ("t", Of.LAST)} | fields).items():
            arguments[argument] = key = f"{name} {of}"
            columns[key] = _column(curves, name, of)
        return arguments

    def refresh(self) -> None:
        for index, (version, update) in enumerate(self._updates):
            if (now := version()) != self._versions.get(index):
                self._versions[index] = now
                update()


def _column(curves: Curves, name: Hashable, of: Of | None) -> Callable[[], Floats]:
    return lambda: curves.means(name) if of is None else curves(name, of)
