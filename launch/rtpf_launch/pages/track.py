"""The track and the particles, above the ground and among the landmarks."""

from functools import partial
from typing import Any

import numpy as np

from rtpf_launch.pages import plots
from rtpf_launch.pages.curves import Curves, Of
from rtpf_launch.pages.scene import Ground
from rtpf_launch.pages.sources import Sources
from rtpf_launch.pages.story import Story

_HEIGHT = 440
_LOW, _HIGH = np.array([120, 155, 115]), np.array([250, 245, 232])  # the ground's colours


def track_plots(story: Story, sources: Sources, particles: bool) -> list[plots.Plot]:
    """The whole track and, with `particles`, a close view of the cloud."""
    if len(story.axes) < 2:
        return [_histogram(story, sources)] if particles else []
    across, up = (1, 0) if story.axes[0].name.startswith("north") else (0, 1)
    path = {"x": (("place", across), Of.LAST), "y": (("place", up), Of.LAST)}
    cloud = sources.data(
        lambda: story.cloud_t,
        lambda: {"x": story.cloud[across], "y": story.cloud[up]} if story.cloud else _NONE,
    )
    landmarks = sources.data(lambda: len(story.landmarks), lambda: _landmarks(story, across, up))
    labels = [story.scene.titled(story.axes[i].state, story.axes[i].name) for i in (across, up)]
    units = {story.scene.units.get(axis.state) for axis in story.axes}
    picture = story.scene.ground and _picture(story.scene.ground, across, up)

    made = []
    for title in ["Track", "Particles"][: 1 + particles]:
        plot = plots.plot(title, labels[0], labels[1], _HEIGHT, match_aspect=len(units) == 1)
        if picture:
            plot.image(**picture)
        drawn = {}
        if particles:
            look = {"size": 3.5, "color": plots.RED, "alpha": 0.5, "line_color": None}
            drawn["particles"] = plot.scatter(source=cloud, **look)
        paths = {"truth": (story.errors, plots.BLACK), "estimate": (story.steps, plots.BLUE)}
        for name, (curves, colour) in paths.items():
            if curves.rows and title == "Track":
                drawn[name] = plot.line(**sources.of(curves, **path), color=colour, line_width=2)
            elif curves.rows:
                tip = sources.data(lambda: story.cloud_t, partial(_at_cloud, story, curves, path))
                drawn[name] = plot.scatter(source=tip, marker="cross", size=16, line_width=3)
                drawn[name].glyph.line_color = colour
        if story.landmarks and title == "Track":
            look = {"marker": "triangle", "size": 11, "color": plots.GREEN}
            drawn["landmarks"] = plot.scatter(source=landmarks, **look)
        plot.x_range.renderers = plot.y_range.renderers = list(drawn.values())
        plots.legend(plot, drawn.items())
        made.append(plot)
    return made


_NONE: dict[str, list[float]] = {"x": [], "y": []}


def _landmarks(story: Story, across: int, up: int) -> dict[str, list[float]]:
    return {"x": [each[across] for each in story.landmarks], "y": [e[up] for e in story.landmarks]}


def _at_cloud(story: Story, curves: Curves, path: dict[str, Any]) -> dict[str, Any]:
    t = curves("t")
    return {
        axis: np.interp([story.cloud_t], t, curves(*field), np.nan, np.nan)
        for axis, field in path.items()
    }


def _picture(ground: Ground, across: int, up: int) -> dict[str, Any]:
    """The arguments of an image, whose rows rise and whose columns go to the right."""
    shades = np.frombuffer(ground.shades, np.uint8).reshape(ground.shape)
    shades = np.flip(shades, tuple(axis for axis in (0, 1) if ground.spacing[axis] < 0))
    origin, spacing, shape = map(np.array, (ground.origin, ground.spacing, ground.shape))
    corner = np.minimum(origin, origin + (shape - 1) * spacing) - abs(spacing) / 2
    size = shape * abs(spacing)
    heights = shades.transpose(up, across).astype(float)
    slopes = np.subtract(*np.gradient(heights)[::-1])  # as lit from the upper left
    lit = 50 + 0.6 * heights + 25 * slopes / (slopes.std() or 1)
    colours = _LOW + (_HIGH - _LOW) * np.linspace(0, 1, 256)[:, None]
    palette = ["#{:02x}{:02x}{:02x}".format(*each) for each in colours.astype(int)]
    return {
        "image": [np.clip(lit, 0, 255).astype(np.uint8, order="C")],
        "x": corner[across],
        "y": corner[up],
        "dw": size[across],
        "dh": size[up],
        "color_mapper": plots.models.LinearColorMapper(palette=palette, low=0, high=256),
        "level": "image",
    }


def _histogram(story: Story, sources: Sources) -> plots.Plot:
    def bars() -> dict[str, Any]:
        values = story.cloud[0] if story.cloud else np.zeros(0)
        counts, edges = np.histogram(values[np.abs(values) < 1e30].astype(np.float64), "sqrt")
        return {"left": edges[:-1], "right": edges[1:], "top": counts}

    plot = plots.plot("Particles", story.scene.titled(story.axes[0].state), "", _HEIGHT)
    plot.quad(source=sources.data(lambda: story.cloud_t, bars), bottom=0, color=plots.RED)
    return plot
