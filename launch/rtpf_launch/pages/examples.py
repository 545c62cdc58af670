"""The figures of `examples`."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np

from rtpf_launch.pages import figures, plots
from rtpf_launch.pages.plots import Part, Plot
from rtpf_sims.examples.experiments import Comparison, Outcome
from rtpf_sims.examples.figures import LABELS

T = TypeVar("T")


def example(title: str, outcome: Outcome) -> Iterator[Part]:
    limits = {"mse": {"bound": outcome.bound}, "mean_n": {}, "gap_q99": {"asked for": [1.0]}}
    steps, drawn = np.arange(len(outcome.bound)), []
    # The grid filter has the fewest curves. With it last, each filter keeps its colour.
    curves = dict(sorted(outcome.curves.items(), key=lambda each: -len(each[1])))
    for name, limit in limits.items():
        if series := _having(name, curves):
            drawn.append(figures.curves(f"{LABELS[name]} by step", ("k", ""), steps, series, limit))
    yield figures.section(f"{title}: by step", "The bound is Cramér-Rao's.", drawn, len(drawn))
    drawn = [
        _compared(label, compared)
        for name, label in LABELS.items()
        if (compared := _having(name, outcome.figures))
    ]
    yield figures.section(f"{title}: beside the known values", "Bars: two standard errors.", drawn)


def _having(name: str, by_filter: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    return {key: each[name] for key, each in by_filter.items() if name in each}


def _compared(title: str, by_filter: Mapping[str, Comparison]) -> Plot:
    scale = figures.scale_of([each.measured.value for each in by_filter.values()])
    height = 130 + 28 * len(by_filter)
    plot = plots.plot(title, height=height, y_range=list(by_filter)[::-1], x_axis_type=scale)
    drawn = []
    for source, shift, colour in zip(
        Comparison._fields, (0.2, 0.0, -0.2), plots.colours(), strict=False
    ):
        known = {name: f for name, each in by_filter.items() if (f := getattr(each, source))}
        if known:
            places = [(name, shift) for name in known]
            values, errors = np.array([(f.value, f.error or 0.0) for f in known.values()]).T
            low = np.maximum(values - 2 * errors, values / 10 if scale == "log" else 0)
            plot.segment(low, places, values + 2 * errors, places, color=colour)
            drawn.append((source, plot.scatter(values, places, color=colour, size=7)))
    plots.legend(plot, drawn)
    return plot
