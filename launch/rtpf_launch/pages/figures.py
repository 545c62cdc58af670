"""What the figures of studies and calibrations share."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rich.table import Table

from rtpf.arrays import Floats, Indices
from rtpf_launch.pages import plots
from rtpf_launch.pages.plots import Part, Plot


def save(path: Path, title: str, printed: Iterable[str | Table], drawn: Iterable[Part]) -> None:
    """A page with what the command has `printed` in the terminal, and then its figures."""

    def html() -> Iterator[str]:
        for part in printed:
            if isinstance(part, Table):
                rows = zip(*(map(str, each.cells) for each in part.columns), strict=True)
                yield plots.table([str(each.header) for each in part.columns], rows)
            else:
                yield plots.element("p", part.strip()) if part else "<br>"

    plots.save(path, title, [plots.block(*html()), *drawn])


def section(title: str, remark: str, drawn: list[Plot], columns: int = 3) -> Part:
    heading = plots.block(plots.element("h2", title), plots.element("p", remark))
    return plots.column([heading, plots.grid(drawn, columns)])


def scale_of(*series: ArrayLike) -> str:
    """Logarithmic from two decades on: over fewer, Bokeh spaces its ticks badly."""
    values = np.concatenate([np.ravel(each) for each in series])
    values = values[np.isfinite(values)]
    return "log" if values.size and 0 < 100 * values.min() < values.max() else "linear"


def extremes(values: Floats, room: int) -> Indices:
    """At most `room` places, in order: of each stretch, its lowest and its highest value."""
    if len(values) <= room:
        return np.arange(len(values))
    stretches = np.array_split(np.arange(len(values)), room // 2)
    return np.unique([each[[values[each].argmin(), values[each].argmax()]] for each in stretches])


def curves(
    title: str,
    axes: tuple[str, str],
    x: ArrayLike,
    series: Mapping[str, ArrayLike],
    limits: Mapping[str, ArrayLike],
    room: int = 1000,
) -> Plot:
    """`series` in colours and `limits` dashed, each thinned to `room` points."""
    x, every = np.asarray(x, float), {**series, **limits}
    scale, hues = scale_of(*every.values()), len(plots.PALETTE)
    plot, drawn = plots.plot(title, *axes, height=280, y_axis_type=scale), []
    looks: list[dict[str, Any]] = [
        {"color": colour, "line_width": 1.5, "line_dash": "solid" if k < hues else "dotted"}
        for k, colour in zip(range(len(series)), plots.colours(), strict=False)
    ]
    looks += [{"color": plots.BLACK, "line_dash": "dashed"}] * len(limits)
    for (name, given), look in zip(every.items(), looks, strict=True):
        values = np.broadcast_to(np.asarray(given, float), x.shape)
        kept = extremes(values, room)
        draw = plot.line if len(x) > 1 else plot.scatter
        drawn.append((name, draw(x[kept], values[kept], **look)))
    plots.legend(plot, drawn, columns=3)
    return plot
