"""A vehicle's plots, which the live page and the report share."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from rtpf_launch.pages import plots
from rtpf_launch.pages.curves import Curves, Of
from rtpf_launch.pages.plots import BLACK, BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Part, Plot
from rtpf_launch.pages.sources import Sources
from rtpf_launch.pages.story import BAND, STOPS, Series, Story
from rtpf_launch.pages.track import track_plots

_MOST_PLOTS = 24  # in a section; a browser needs seconds for so many
_LOG_TICKS = [float(f"{digit}e{power}") for power in range(-15, 13) for digit in (1, 3)]
_STOP_COLOURS = dict(zip(STOPS, (GREEN, RED, PURPLE), strict=True))


def layout_of(story: Story) -> Hashable:
    """What decides which plots there are."""
    series = *story.innovations.values(), *story.calibrations.values()
    present = story.steps.rows, story.errors.rows, story.landmarks
    return story, *series, *map(bool, present)


class Panels:
    """`parts` go on the page, and show what the story holds after each `sources.refresh()`."""

    def __init__(self, story: Story, sources: Sources, live: bool = False) -> None:
        self._story, self._sources = story, sources
        # Plots that share an axis zoom together, but each update then costs a pass over them all.
        self._time = {} if live else {"x_range": plots.models.DataRange1d(range_padding=0.02)}
        self.parts: list[Part] = []
        if story.steps.rows:
            first = [*track_plots(story, sources, live or bool(story.cloud)), self._work()]
            self.parts += [plots.grid(first, len(first)), self._states()]
        checks: list[Callable[[], Plot]] = [self._nees] * bool(story.errors.rows)
        checks += [partial(self._innovations, *each) for each in story.innovations.items()]
        for sensor, series in story.calibrations.items():
            checks += [partial(self._parameter, sensor, series, name) for name in series.names]
            checks += [partial(self._convergence, sensor, series)] * bool(series.names)
        if checks:
            title = plots.block(
                plots.element("h2", _cut("Consistency and calibration", len(checks)))
            )
            self.parts += [title, plots.grid([make() for make in checks[:_MOST_PLOTS]])]

    def _plot(self, title: str, height: int = 180, log: bool = False) -> Plot:
        scale = "log" if log else "linear"
        plot = plots.plot(title, "t (s)", "", height, y_axis_type=scale, **self._time)
        plot.yaxis.major_label_policy = plots.models.NoOverlap(min_distance=1)
        if log:  # over less than two decades, Bokeh spaces its own ticks evenly
            plot.yaxis.ticker = _LOG_TICKS
            plot.yaxis.formatter = plots.models.PrintfTickFormatter(format="%g")
        return plot

    def _line(self, plot: Plot, curves: Curves, name: Hashable, colour: str, of: Any = None) -> Any:
        return plot.line(**self._sources.of(curves, y=(name, of)), color=colour, line_width=1.5)

    def _area(self, plot: Plot, curves: Curves, low: Hashable, high: Hashable, colour: str) -> Any:
        edges = self._sources.of(curves, y1=(low, Of.LOW), y2=(high, Of.HIGH))
        return plot.varea(**edges, color=colour, alpha=0.25)

    def _spread(self, plot: Plot, curves: Curves, name: Hashable, colour: str) -> Any:
        """Each point's mean, and a stroke from its least to its greatest."""
        ends = self._sources.of(curves, y0=(name, Of.LOW), y1=(name, Of.HIGH))
        plot.segment(x0=(t := ends.pop("x")), x1=t, **ends, color=colour, alpha=0.35)
        return self._dots(plot, curves, name, colour)

    def _dots(self, plot: Plot, curves: Curves, name: Hashable, colour: str) -> Any:
        means = self._sources.of(curves, y=(name, None))
        return plot.scatter(**means, marker="square", size=2.5, color=colour, line_color=None)

    def _work(self) -> Part:
        steps, deadline = self._story.steps, self._story.scene.deadline
        size = self._plot("Particles drawn, by why the step stopped", 160, log=True)
        drawn = [(s, self._dots(size, steps, ("n", s), c)) for s, c in _STOP_COLOURS.items()]
        plots.legend(size, [*drawn, ("effective", self._dots(size, steps, "ess", GREY))])
        quality = self._plot("Quality: N over what the rule asked for", 130)
        self._spread(quality, steps, "quality", BLUE)
        _level(quality, 1.0)
        title = f"Step time (ms), against the deadline of {1000 * (deadline or 0):g}"
        time = self._plot(title if deadline else "Step time (ms)", 160, log=True)
        self._spread(time, steps, "milliseconds", BLUE)
        if deadline:
            _level(time, 1000 * deadline, RED)
        size.xaxis.axis_label = quality.xaxis.axis_label = None
        return plots.column([size, quality, time])

    def _states(self) -> Part:
        story, names, whole = self._story, self._story.names[:_MOST_PLOTS], self._sources
        tabs = plots.models.Tabs(sizing_mode="stretch_width")

        def add(title: str, makers: list[Callable[[], Plot]]) -> None:
            index = len(tabs.tabs)
            self._sources = whole.part(lambda: bool(tabs.active == index))
            child = plots.grid([make() for make in makers])
            tabs.tabs.append(plots.models.TabPanel(title=title, child=child))
            self._sources = whole

        truth = ", and the truth in black" * bool(story.errors.rows)
        title = _cut(f"States ± {BAND:g} deviations{truth}", len(story.names))
        add(title, [partial(self._state, name) for name in names])
        if truth:
            known = [name for name in names if story.errors.count(("error", name))]
            add("Errors", [partial(self._error, name) for name in known])
        return tabs

    def _state(self, name: str) -> Plot:
        story = self._story
        plot = self._plot(story.scene.titled(name))
        self._area(plot, story.steps, ("lower", name), ("upper", name), BLUE)
        self._line(plot, story.steps, ("value", name), BLUE, Of.LAST)
        if story.errors.rows:
            self._line(plot, story.errors, ("truth", name), BLACK, Of.LAST).glyph.line_width = 1
        return plot

    def _error(self, name: str) -> Plot:
        errors = self._story.errors
        plot = self._plot(self._story.scene.titled(name, f"{name}: estimate less truth"))
        self._area(plot, errors, ("lower", name), ("upper", name), BLUE)
        self._spread(plot, errors, ("error", name), BLACK)
        return plot

    def _nees(self) -> Plot:
        plot = self._plot("NEES for each state: 1 on average is right", 210, log=True)
        self._spread(plot, self._story.errors, "nees", BLUE)
        _level(plot, 1.0)
        return plot

    def _innovations(self, sensor: str, series: Series) -> Plot:
        plot = self._plot(f"{sensor}: innovations, in deviations", 210)
        colours = zip(series.names, plots.colours(), strict=False)
        drawn = [(n, self._spread(plot, series, ("scaled", n), colour)) for n, colour in colours]
        rejected = self._sources.data(
            lambda: series.rows, lambda: {"x": series("t")[series("rejected", Of.HIGH) > 0]}
        )
        drawn.append(
            ("rejected", plot.scatter(y=0, source=rejected, marker="x", color=RED, size=7))
        )
        for level in (-BAND, BAND):
            _level(plot, level)
        plots.legend(plot, drawn)
        return plot

    def _parameter(self, sensor: str, series: Series, name: str) -> Plot:
        plot = self._plot(f"{sensor}.{name} ± {BAND:g} deviations", 210)
        self._area(plot, series, ("lower", name), ("upper", name), ORANGE)
        self._line(plot, series, ("value", name), ORANGE, Of.LAST)
        return plot

    def _convergence(self, sensor: str, series: Series) -> Plot:
        """The deviation is the inverse of the information so far, which is the Cramér-Rao bound."""

        def distances() -> dict[str, Any]:
            values = [series(("value", name)) for name in series.names]
            gaps = {str(index): np.abs(each - each[-1:]) for index, each in enumerate(values)}
            return {"x": series("t").copy()} | {k: np.where(v, v, np.nan) for k, v in gaps.items()}

        title = f"{sensor}: distance from the latest value, and its bound"
        plot, drawn = self._plot(title, 210, log=True), []
        source = self._sources.data(lambda: series.rows, distances)
        for index, (name, colour) in enumerate(zip(series.names, plots.colours(), strict=False)):
            plot.scatter(y=str(index), source=source, size=2.5, color=colour, alpha=0.6)
            drawn.append((name, self._line(plot, series, ("std", name), colour, Of.LAST)))
        plots.legend(plot, drawn)
        return plot


def _level(plot: Plot, level: float, colour: str = GREY) -> None:
    plot.hspan(y=[level], color=colour, line_dash="dashed")


def _cut(title: str, wanted: int) -> str:
    return title + f" (the first {_MOST_PLOTS} of {wanted} plots)" * (wanted > _MOST_PLOTS)
