"""The figures of `campaign` and `design`."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtri

from rtpf.arrays import Floats
from rtpf_launch.pages import figures, plots
from rtpf_launch.pages.plots import Part, Plot
from rtpf_launch.studies import Study
from rtpf_nodes.wire import Fields
from rtpf_sims.campaign import INTERVAL, Track, by_step, rms
from rtpf_sims.design import TOLERANCE

_POINTS = 10_000  # of one kind of curve, shared among the states, so that a page stays small


def campaign(study: Study) -> Iterator[Part]:
    tracks, names = study.tracks, list(study.summary["rmse"])
    t, kept = tracks[0].t, [each for each in tracks if not each.lost[-1]]
    room = int(np.clip(_POINTS // (len(names) + len(tracks[0].parameters)), 20, 1000))
    thinned = " Only the extremes of neighbouring runs are drawn." if len(tracks) > room else ""

    series = {
        "RMSE": rms(np.array([each.error for each in tracks])),
        "reported": np.sqrt(np.mean([each.variance for each in tracks], axis=0)),
    }
    if 0 < len(kept) < len(tracks):
        series["RMSE, not lost"] = rms(np.array([each.error for each in kept]))
    limits = {} if study.bound is None else {"bound": study.bound}
    errors = []
    for k, name in enumerate(names):
        own, bound = ({key: x[:, k] for key, x in each.items()} for each in (series, limits))
        axes = "t (s)", study.units[name]
        errors.append(figures.curves(f"{name}: error", axes, t, own, bound, room))
    remark = "An honest filter's RMSE follows the deviation that it reports. "
    remark += (
        "The Cramér-Rao bound takes inputs and sensors' parameters as known."
        if limits
        else "This model has no Cramér-Rao bound."
    )
    yield figures.section("Errors over time", remark, errors)

    steps = by_step(names, tracks)
    load = [
        _nees(tracks, steps["nees"]),
        figures.curves("Particles", ("t (s)", "N"), t, {"mean": steps["mean_n"]}, {}),
        figures.curves("Lost runs", ("t (s)", "runs"), t, {"lost": steps["lost"]}, {}),
    ]
    remark = "With Gaussian errors, an honest NEES is in its band at 95% of the steps."
    yield figures.section("Consistency and effort", remark, load)

    error = np.array([each.error[-1] for each in tracks]).T
    std = np.sqrt([each.variance[-1] for each in tracks]).T
    finals = [
        _by_run(f"{name}: final error", study.units[name], error[k], std[k], room)
        for k, name in enumerate(names)
    ]
    remark = f"Each run's error, and the 95% interval that it reported.{thinned}"
    yield figures.section("Final errors", remark, finals)

    fitted = []
    for key in tracks[0].parameters:
        error, std = np.array([each.parameters[key] for each in tracks]).T
        fitted.append(_by_run(f"{key}: error", "", error, std, room))
    if fitted:
        yield figures.section("Calibration coverage", remark, fitted)


def _nees(tracks: Sequence[Track], nees: Sequence[float]) -> Plot:
    # The sum over runs is chi-squared. A state that is known exactly adds nothing to it.
    freedom = np.sum([each.variance > 0 for each in tracks], axis=(0, 2))
    band = {
        name: chdtri(freedom, above) / len(tracks)
        for name, above in (("band, low", 0.975), ("band, high", 0.025))
    }
    return figures.curves("NEES", ("t (s)", ""), tracks[0].t, {"mean": nees}, band)


def _by_run(title: str, unit: str, error: Floats, std: Floats, room: int) -> Plot:
    half = INTERVAL * std
    inside, runs = np.abs(error) <= half, figures.extremes(error, room)
    plot = plots.plot(f"{title}, {inside.mean():.0%} inside", "run", unit, height=250)
    bars = plot.vbar(runs, 0.8, half[runs], -half[runs], color=plots.GREY, alpha=0.3)
    drawn = [("95% interval", bars)]
    for name, colour, shown in ("inside", plots.BLUE, inside), ("outside", plots.RED, ~inside):
        some = runs[shown[runs]]
        drawn.append((name, plot.scatter(some, error[some], color=colour, size=5)))
    plots.legend(plot, drawn)
    return plot


def design(study: Study) -> Iterator[Part]:
    summary = study.summary
    distance, lost, std = (
        np.array([each[key] for each in summary["candidates"]])
        for key in ("distance", "lost", "excess_std")
    )
    enough = "tolerance", distance[-1] + TOLERANCE
    choice = [
        _by_size(summary, "Distance from the bound", "V", distance, enough, 2 * std),
        _by_size(summary, "Lost runs", f"of {summary['runs']}", lost),
    ]
    remark = "Bars are two deviations of the difference from the largest N."
    yield figures.section("The choice", remark, choice)
    errors = []
    for name, bound in summary["bound"].items():
        rmse = np.array([each["rmse"][name] for each in summary["candidates"]])
        errors.append(_by_size(summary, f"{name}: RMSE", study.units[name], rmse, ("bound", bound)))
    remark = "Over all steps. With few runs, an RMSE may fall below the bound by chance."
    yield figures.section("Errors beside the Cramér-Rao bound", remark, errors)


def _by_size(
    summary: Fields,
    title: str,
    unit: str,
    values: Floats,
    limit: tuple[str, float] | None = None,
    reach: Floats | None = None,
) -> Plot:
    sizes, n = [each["n"] for each in summary["candidates"]], summary["recommended"]
    scale = figures.scale_of(values, limit[1] if limit else [])
    plot = plots.plot(title, "N", unit, height=280, x_axis_type="log", y_axis_type=scale)
    plot.xaxis.update(ticker=sizes, major_label_overrides={size: str(size) for size in sizes})
    plot.line(sizes, values, color=plots.BLUE)
    drawn = [("measured", plot.scatter(sizes, values, color=plots.BLUE, size=6))]
    if reach is not None:
        low = np.maximum(values - reach, values.min() / 2 if scale == "log" else 0)
        plot.segment(sizes, low, sizes, values + reach, color=plots.BLUE)
    if limit:
        level = plot.line(sizes, [limit[1]] * len(sizes), color=plots.BLACK, line_dash="dashed")
        drawn.append((limit[0], level))
    ring = {"size": 14, "fill_color": None, "line_color": plots.RED, "line_width": 2}
    drawn.append((f"chosen: {n}", plot.scatter([n], [values[sizes.index(n)]], **ring)))
    plots.legend(plot, drawn)
    return plot
