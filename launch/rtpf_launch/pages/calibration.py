"""The figures of `calibrate`: readings before and after, residuals, and parameters."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rtpf import Calibration
from rtpf.arrays import Floats, Indices
from rtpf.fields import LARGEST
from rtpf.instruments import Instrument
from rtpf.instruments.base import Data, select
from rtpf.instruments.rows import deviation
from rtpf.instruments.triad import Triad
from rtpf_launch.pages import figures, plots
from rtpf_launch.pages.calibration_residuals import misfit
from rtpf_launch.pages.plots import Part, Plot
from rtpf_sims.campaign import INTERVAL

_ROWS = 3000
_BENEATH = ("measured", "corrected")  # drawn larger, or a good fit would hide them


def calibration(instrument: Instrument, result: Calibration, columns: Data) -> Iterator[Part]:
    data, rows = _complete(columns)
    # At random, since a stride could keep step with a bench's cycle.
    shown = np.sort(np.random.default_rng(0).permutation(len(rows))[:_ROWS])
    with np.errstate(all="ignore"):
        found = misfit(instrument, result, data)
    before, rows = select(data, shown), rows[shown]
    after = _corrected(instrument, result, before)

    if isinstance(instrument, Triad):
        drawn = list(_triad(rows, before, after))
    elif found.reference:
        name, x = found.reference[0], found.reference[1][shown]
        reading, fit = before["reading"], (data["reading"] - found.residuals["reading"])[shown]
        drawn = [_dots("Before", name, x, {"measured": reading, "fit": fit})]
        if after:
            drawn.append(_dots("After", name, x, {"corrected": after["reading"], "ideal": x}))
        drawn.append(_dots("Residual", name, x, {"reading less fit": reading - fit}))
    else:
        drawn = [_dots(name, "row", rows, _both(name, before, after)) for name in after]
    remark = f"{len(shown)} of {len(next(iter(data.values())))} complete rows, outliers included."
    if not after:
        remark += " This calibration cannot be inverted, so no corrected readings are drawn."
    yield figures.section("Readings before and after", remark, drawn)

    if found.residuals:
        series = {name: values[shown] for name, values in found.residuals.items()}
        drawn = [_dots("Residuals by row", "row", rows, series), _histogram(found.residuals)]
        yield figures.section("Residuals", found.meaning, drawn, 2)

    drawn = [_parameter(name, value, result.std[name]) for name, value in result.value.items()]
    yield figures.section("Parameters", "One deviation, and the 95% interval.", drawn, 3)


def _complete(columns: Data) -> tuple[Data, Indices]:
    """The rows that a fit is given, and their numbers from 1."""
    data = {k: x for k, x in columns.items() if x.dtype != float or not np.isnan(x).all()}
    whole = np.all([np.abs(x) <= LARGEST for x in data.values() if x.dtype == float], axis=0)
    return select(data, whole), np.flatnonzero(whole) + 1


def _corrected(instrument: Instrument, result: Calibration, data: Data) -> Data:
    """Nothing if there is no inverse, as of a flat curve or of a user's function that has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return instrument.correct(result, data)
    except Exception:
        return {}


def _both(name: str, before: Data, after: Data) -> dict[str, Floats]:
    return {key: each[name] for key, each in (("before", before), ("after", after)) if name in each}


def _triad(rows: Indices, before: Data, after: Data) -> Iterator[Plot]:
    axes = {axis: _both(axis, before, after) for axis in "xyz"}
    for axis, series in axes.items():
        yield _dots(f"{axis} by row", "row", rows, series)
    for a, b in ("xy", "xz", "yz"):
        yield _dots(f"{b} against {a}", a, axes[a], axes[b], match_aspect=True)
    lengths = {key: np.linalg.norm([x[key] for x in axes.values()], axis=0) for key in axes["x"]}
    yield _dots("Length", "row", rows, lengths)


def _dots(title: str, axis: str, x: Any, series: Mapping[str, Floats], **options: Any) -> Plot:
    """`x` is shared, or else by name like the `series`."""
    plot, drawn = plots.plot(title, axis, height=300, **options), []
    for each in plot.axis:
        each.formatter.power_limit_high = 8  # so that rows and pascals are written out
    for (name, y), colour in zip(series.items(), plots.colours(), strict=False):
        size = 3 if len(y) > 200 else 5
        size *= 2 if name in _BENEATH else 1
        look = {"color": colour, "size": size, "alpha": 0.6, "line_width": 0}
        drawn.append((name, plot.scatter(x[name] if isinstance(x, dict) else x, y, **look)))
    plots.legend(plot, drawn)
    return plot


def _histogram(residuals: Mapping[str, Floats]) -> Plot:
    """Of all rows. Outliers are only counted, or they would squeeze the rest into one bar."""
    finite = {name: values[np.isfinite(values)] for name, values in residuals.items()}
    every = np.concatenate(list(finite.values()))
    reach = (6 * deviation(every) if every.size else 0.0) or np.abs(every).max(initial=0.0) or 1.0
    edges = np.linspace(-reach, reach, 42)
    title = f"Residuals: {np.sum(np.abs(every) > reach)} of {every.size} lie further out"
    plot, drawn = plots.plot(title, "residual", "rows", height=300), []
    for (name, values), colour in zip(finite.items(), plots.colours(), strict=False):
        counts = np.histogram(values, edges)[0]
        drawn.append((name, plot.quad(edges[:-1], edges[1:], counts, 0, color=colour, alpha=0.5)))
    plots.legend(plot, drawn)
    return plot


def _parameter(name: str, value: float, std: float) -> Plot:
    title = f"{name} = {value:.6g} ± {std:.2g}"
    plot = plots.plot(title, height=80, y_range=(-1, 1), toolbar_location=None)
    plot.yaxis.visible = plot.ygrid.visible = False
    plot.xaxis.ticker.desired_num_ticks = 3
    for reach, width in (INTERVAL * std, 2), (std, 6):
        plot.line([value - reach, value + reach], [0, 0], color=plots.BLUE, line_width=width)
    plot.scatter([value], [0], color=plots.BLACK, size=9)
    return plot
