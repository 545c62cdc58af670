"""Draws the curves that come as JSON, a panel for each model, into the file that is named."""

import json
import sys

import matplotlib.pyplot as plt
from matplotlib.ticker import NullFormatter

STYLES = {
    "particles bootstrap": ("black", "s--"),
    "cuthbert bootstrap": ("grey", "D"),
    "particles guided": ("tab:orange", "^--"),
    "particles SQMC": ("tab:red", "v--"),
    "particles guided SQMC": ("tab:brown", "x--"),
}

plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "rtpf", "font.size": 9}
panels, lines = json.load(sys.stdin), {}
colours = iter(["blue", "green", "magenta", "purple", "cyan", "olive", "pink", "lime"])
figure, row = plt.subplots(1, len(panels), figsize=(10, 3.9), layout="constrained")
for axes, (name, panel) in zip(row, panels.items(), strict=True):
    axes.axhline(panel["level"], color="grey", linestyle=":", linewidth=1)
    for title, curve in panel["curves"].items():
        if title not in STYLES:
            STYLES[title] = next(colours), "o-"
        (colour, style), (_, seconds, errors) = STYLES[title], zip(*curve, strict=True)
        millis = [1e3 * each for each in seconds]
        (lines[title],) = axes.loglog(millis, errors, style, color=colour, markersize=4)
    axes.set(title=name, xlabel="Time a step (ms)")
    axes.tick_params(which="minor", bottom=False)
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_locator(plt.LogLocator(subs=(1, 3)))
row[0].set_ylabel("Distance from the exact mean (deviations)")
figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4, frameon=False)
figure.savefig(sys.argv[1], metadata={"Date": None})
