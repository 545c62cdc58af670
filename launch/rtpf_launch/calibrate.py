"""The `calibrate` command: a table of readings in, a calibration out."""

import json
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rich.table

from rtpf.instruments import Barometer, Instrument
from rtpf_launch.changes import apply_change
from rtpf_launch.finding import blame, build_instrument
from rtpf_launch.printing import show, text_table
from rtpf_nodes.errors import UsageError, printable
from rtpf_nodes.messages import from_calibration
from rtpf_nodes.sources.formats import FILES, reader_of
from rtpf_nodes.sources.readings import read_columns
from rtpf_nodes.stored import CALIBRATION
from rtpf_nodes.tables.columns import find_columns
from rtpf_nodes.tables.table import Table
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields

_LIVE = ("t", "version", "factors")  # of a calibration message, and of no use in a file
_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


def calibrate(
    path: Path,
    kind: str,
    changes: Sequence[str],
    choices: Sequence[str],
    decimal: str | None,
    output: Path | None,
    as_json: bool,
    plot: Path | None = None,
) -> None:
    if decimal not in _MARKS:
        raise UsageError(f"--decimal {decimal}: write point or comma")
    if output:
        _check_output(output)
    if plot:
        from rtpf_launch.pages import calibration as pages
        from rtpf_launch.pages import figures, plots

        plots.check_path(plot, path, output)
    options: dict[str, Any] = {}
    for change in changes:
        apply_change(options, change)
    instrument = build_instrument(kind, options, Path(), "--sensor")
    chosen, footer = _chosen(choices), []
    if reader_of(path) in (None, FILES[".csv"]):
        table = Table(path, _MARKS[decimal])
        found = find_columns(table, instrument.columns, instrument.hints, chosen)
        columns, footer = _read(table, instrument, found, chosen), table.footer
        labels = {name: table.label(found[name]) for name in columns}
    else:
        columns, labels = read_columns(path, instrument, chosen, Tally("calibrate"))
    holes = [np.isnan(values) for values in columns.values() if values.dtype == float]
    with blame(str(path)):
        result = instrument.fit(columns)
    summary = {
        "sensor": kind,
        "options": json.loads(json.dumps(options, default=str)),
        "file": path.name,
        "columns": labels,
        "rows": len(holes[0]),
        "incomplete_rows": int(np.any(holes, axis=0).sum()),
        "footer_lines": footer,
    } | {k: v for k, v in from_calibration(result, 0.0).items() if k not in _LIVE}
    if output:
        CALIBRATION.write(output, summary)
    show([json.dumps(summary)] if as_json else _report(summary))
    if plot:
        with blame(str(path)):  # a user's function is called again
            drawn = list(pages.calibration(instrument, result, columns))
        figures.save(plot, f"Calibration from {path.name}", _report(summary), drawn)


def _chosen(choices: Sequence[str]) -> dict[str, str]:
    if wrong := [choice for choice in choices if "=" not in choice]:
        raise UsageError(f"--column {wrong[0]}: write NAME=COLUMN, as in reading=volts or x=2")
    pairs = (choice.partition("=") for choice in choices)
    return {name.strip(): column.strip() for name, _, column in pairs}


def _read(
    table: Table, instrument: Instrument, found: Mapping[str, int], chosen: Collection[str]
) -> dict[str, Any]:
    columns, in_units = {}, {"t": table.seconds}
    if isinstance(instrument, Barometer):  # a user's function takes the file's own unit
        in_units["altitude"] = table.metres
    for column in instrument.columns:
        if (index := found.get(name := column.name)) is None:
            continue
        read = table.labels if column.text else in_units.get(name, table.numbers)
        try:
            columns[name] = read(index)
        except UsageError:
            # Dates in a local form are no reason to stop a fit that can do without time.
            if (
                not column.optional
                or name != "t"
                or name in chosen
                or index in table.layout.numeric
            ):
                raise
    return columns


def _check_output(output: Path) -> None:
    """A slip must not cost a recording, a rig or a node's state."""
    if output.is_file() and output.stat().st_size:
        try:
            CALIBRATION.read(output)
        except UsageError as error:
            raise UsageError(f"-o replaces only an earlier calibration, and {error}") from None


def _report(summary: Fields) -> Iterator[str | rich.table.Table]:
    rows = f"{summary['rows']} rows"
    if summary["incomplete_rows"]:
        rows += f", of which {summary['incomplete_rows']} lack a value"
    if footer := summary["footer_lines"]:
        rows += f"; what follows from line {footer[0]} is not data"
    columns = ", ".join(f"{name} = {each}" for name, each in summary["columns"].items())
    yield printable(f"{summary['sensor']}: {summary['status']}")
    yield printable(f"{summary['file']}: {rows}")
    yield printable(f"columns: {columns}")
    yield ""
    values = [(k, f"{x:.9g}", f"{summary['std'][k]:.2g}") for k, x in summary["value"].items()]
    yield text_table(("parameter", "value", "std"), values)
    yield ""
    for name, value in summary["details"].items():
        if isinstance(value, int | float | str) and name not in summary:
            yield printable(f"{name}: {format(value, '.6g' if isinstance(value, float) else '')}")
    for direction in summary["unobserved"]:
        yield printable("unobserved: " + " ".join(f"{x:+.2g} {k}" for k, x in direction.items()))
    yield from textwrap.wrap(printable(summary["advice"]), 100)
