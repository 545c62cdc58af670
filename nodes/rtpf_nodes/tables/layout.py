"""Finding a table's separator, its header and its first row, from the file's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rtpf_nodes.tables.cells import is_missing, is_number

COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?])|%|//)[#%/\s]*")

_SEPARATORS = "\t;|, "  # the first wins a tie
_SAMPLE = 500  # lines with content
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/^°%µμ²\ufffd].*|-?|units?|[mun]?(?:s|sec|g|t|v|a|m)|[hk]?pa|m?bar|psi|k|c|f"
    r"|deg ?[cf]?|rad|dps|m?gauss|counts?|lsb|ft|kts?|hz|k?n|kg|seconds|volts?",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int  # counted from 1
    cells: list[str]


class Layout(NamedTuple):
    """`heading` stands above the data; unless `certain`, it may be a title and no header.

    The data has `width` columns, of which those in `numeric` hold numbers, after `skip` lines.
    """

    separator: str
    skip: int
    width: int
    numeric: list[int]
    heading: Row | None
    units: list[str]
    certain: bool


def reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def trimmed(cells: Iterable[str]) -> list[str]:
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def is_data(cells: Sequence[str], numeric: Sequence[int]) -> bool:
    """Whether the first thing in the columns of numbers is a number."""
    given = (cells[i] for i in numeric if i < len(cells) and not is_missing(cells[i]))
    return is_number(next(given, ""))


def find_layout(lines: Sequence[str]) -> Layout | None:
    """None if there are no numbers."""
    sample: list[str] = []
    content = 0
    for line in lines:
        sample.append("" if COMMENT.match(line) else line)
        if (content := content + bool(sample[-1].strip(_SEPARATORS + "\n"))) == _SAMPLE:
            break
    splits = {separator: _rows(sample, separator) for separator in _SEPARATORS}
    separator = max(splits, key=lambda each: _merit(splits[each]))
    rows = splits[separator]
    counted = [row.cells for row in rows if any(map(is_number, row.cells))]
    if not counted:
        return None
    counted = counted[len(counted) // 4 :]  # a preamble may have numbers too
    width = Counter(map(len, counted)).most_common(1)[0][0]
    numeric = [i for i in range(max(map(len, counted))) if _holds_numbers(counted, i)]
    usual = [i for i in numeric if i < width]
    full = (k for k, row in enumerate(rows) if 2 * _numbers(row.cells, usual) > len(usual))
    first = next((k for k in full if is_data(rows[k].cells, usual)), 0)
    words = [row for row in rows[:first] if not any(map(is_number, row.cells))]
    if separator == " ":
        words = [Row(row.line, _spaced_names(lines[row.line - 1], width)) for row in words]

    # A header names the columns of numbers, except perhaps an index.
    headers = [row for row in words if _names(row.cells, usual) and len(row.cells) >= width - 1]
    if headers:
        heading, units = headers[-1], []
        above = [row for row in words if row.line < heading.line]
        if above and above[-1] in headers and _are_units(heading.cells):
            heading, units = above[-1], heading.cells
        below = [row for row in words if row.line > headers[-1].line and _are_units(row.cells)]
        skip, units = (below[0].line, below[0].cells) if below else (headers[-1].line, units)
        if len(heading.cells) == width or (separator != " " and len(heading.cells) > width):
            width = len(heading.cells)
            return Layout(separator, skip, width, numeric, heading, units, separator != " ")

    while first and (is_data(rows[first - 1].cells, usual) or _damaged(rows, first - 1, width)):
        first -= 1
    skip = rows[first].line - 1
    if separator != " ":
        width = max(width, *(i + 1 for i in numeric if 10 * _filled(counted, i) > len(counted)), 0)
    above = [
        Row(number, _heading(COMMENT.sub("", line, count=1), separator, width))
        for number, line in enumerate(lines[:skip], 1)
    ]
    above = [row for row in above if len(row.cells) > 1 and not any(map(is_number, row.cells))]
    fitting = [row for row in above if len(row.cells) == width]
    named = [row for row in fitting if not _are_units(row.cells)]
    titles = named or fitting or [row for row in above if row in words]
    return Layout(separator, skip, width, numeric, titles[-1] if titles else None, [], False)


def _rows(lines: Sequence[str], separator: str) -> list[Row]:
    rows = reader(lines, separator)
    return [Row(rows.line_num, cells) for row in rows if (cells := trimmed(row))]


def _merit(rows: Sequence[Row]) -> tuple[int, bool]:
    """The right separator leaves the most digits in cells that are numbers."""
    numbers = "".join(cell for row in rows for cell in row.cells if is_number(cell))
    return sum(map(str.isdigit, numbers)), 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)


def _filled(rows: Sequence[list[str]], index: int) -> int:
    return sum(index < len(row) and not is_missing(row[index]) for row in rows)


def _holds_numbers(rows: Sequence[list[str]], index: int) -> bool:
    return 2 * sum(_numbers(row, [index]) for row in rows) > _filled(rows, index)


def _numbers(cells: Sequence[str], columns: Sequence[int]) -> int:
    return sum(i < len(cells) and is_number(cells[i]) for i in columns)


def _names(cells: Sequence[str], columns: Sequence[int]) -> bool:
    named = sum(i < len(cells) and not is_missing(cells[i]) for i in columns)
    return named >= min(len(columns), max(2, len(columns) - 1))


def _damaged(rows: Sequence[Row], index: int, width: int) -> bool:
    """Whether a line right above the data is a row with one bad cell, and no title."""
    line, cells = rows[index]
    touching = rows[index + 1].line == line + 1
    return touching and len(cells) == width > 1 and sum(map(is_number, cells)) == width - 1


def _are_units(cells: Sequence[str]) -> bool:
    known = sum(
        bool(_UNIT.fullmatch(cell)) and not re.search(r"\w\s*[(\[]", cell) for cell in cells
    )
    return 3 * known > 2 * len(cells) or 2 * len(set(cells)) <= len(cells) + 1 > 3


def _heading(line: str, separator: str, width: int) -> list[str]:
    if separator == " ":
        return _spaced_names(line, width)
    cells = trimmed(next(reader([line], separator), []))
    return cells if len(cells) > 1 or len(line.split()) != width else line.split()


def _spaced_names(line: str, width: int) -> list[str]:
    """Names between spaces may hold spaces too: in quotes, before a unit, or between wider gaps."""
    words = trimmed(next(reader([line], " "), []))
    gaps = (r"\s+(?![\s(\[])", r"\s{2,}|\t", r"(?<=[)\]])\s+", r"\s*,\s*")
    ways = [words, *(re.split(gap, line.strip()) for gap in gaps)]
    return next((names for names in ways if len(names) == width), words)
