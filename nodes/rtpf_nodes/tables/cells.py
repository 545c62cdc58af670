"""What a cell of a table means: a number in some spelling, a gap, or text."""

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from rtpf.arrays import Floats

Cells: TypeAlias = Any  # an array of np.dtypes.StringDType

MISSING = ("", "-", "--", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none")

_GROUPED = r"[1-9]\d{0,2}(?:%s\d{3})+"
_SPACERS = "'\u2019\u00a0\u202f "
_NUMBER = re.compile(
    r"[-+\u2212]?(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:[eE][-+]?\d+)?"
    + "|" + _GROUPED % "," + r"\.\d+"
    + "|" + _GROUPED % r"\." + r",\d+"
    + "|" + _GROUPED % f"[{_SPACERS[:-1]}]" + r"(?:[.,]\d+)?)"
)  # fmt: skip
_WHOLE = {mark: re.compile(r"[-+\u2212]?" + _GROUPED % re.escape(mark)) for mark in ".,"}
_SPELLING = {
    mark: re.compile(r"[-+]?" + _GROUPED % f"[{other}{_SPACERS}]" + rf"(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class BadCell(ValueError):
    """The cell in row `row` of a column cannot be read."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def shown_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove. 1,234 proves none."""
    marks = set()
    for cell in cells:
        mark = "," if cell.rfind(",") > cell.rfind(".") else "."
        if mark not in marks and mark in cell and not _WHOLE[mark].fullmatch(cell):
            marks |= {mark} if is_number(cell) else set()
    return marks


def decimal_mark(cells: Cells, elsewhere: set[str], separator: str) -> str:
    """A column's decimal mark, given those proved `elsewhere` in its file. Raises `BadCell`."""
    commas, points = (np.strings.find(cells, mark) >= 0 for mark in ",.")
    if not commas.any() and separator != ";" and "," not in elsewhere:
        return "."
    marked = np.flatnonzero(commas | points)
    if own := shown_marks(cells[marked[:1000]].tolist()) or shown_marks(cells[marked].tolist()):
        return "," if own == {","} or (len(own) > 1 and commas.sum() > points.sum()) else "."
    doubtful = (row for row in marked if any(w.fullmatch(cells[row]) for w in _WHOLE.values()))
    if (row := next(doubtful, None)) is None:
        return "."
    mark, other = (",", ".") if commas[row] else (".", ",")
    # A column with three decimals has them in every cell; one with thousands has small numbers too.
    mixed = any(cell[-1:].isdigit() for cell in cells[~(commas | points)].tolist())
    if cells[row].count(mark) > 1 or (mixed and elsewhere == {other}):
        return other
    if elsewhere == {mark} or (mark == "." and not elsewhere and not mixed):
        return mark
    raise BadCell(
        int(row), "may have decimals or thousands; give --decimal point or --decimal comma"
    )


def to_numbers(cells: Cells, mark: str) -> Floats:
    """NaN where a cell is missing. Raises `BadCell`."""
    plain = np.where(cells == "", "nan", cells)
    # Python would read 1_0 as ten, and 1.234 is a thousand beside decimal commas.
    odd = np.strings.find(cells, "_") >= 0
    if mark == ",":
        odd |= np.strings.find(cells, ".") >= 0
        plain = np.strings.replace(plain, ",", ".")
    try:
        values: Floats | None = None if odd.any() else plain.astype(float)
    except ValueError:
        values = None
    if values is None:
        values = np.array([to_number(row, cell, mark) for row, cell in enumerate(cells.tolist())])
    if (beyond := np.isinf(values)).any():
        raise BadCell(int(beyond.argmax()), "is not finite; correct it, or leave the cell empty")
    return values


def to_number(row: int, cell: str, mark: str) -> float:
    if is_missing(cell):
        return np.nan
    cell, other = cell.replace("\u2212", "-"), "," if mark == "." else "."
    if _SPELLING[mark].fullmatch(cell):
        cell = re.sub(f"[{other}{_SPACERS}]", "", cell)
    if other in cell and is_number(cell):
        raise BadCell(row, f"lacks the decimal mark {mark!r} of its column; use one mark")
    if not is_number(cell):
        raise BadCell(row, "is not a number; correct it, empty it, or start its line with #")
    return float(cell.replace(",", "."))
