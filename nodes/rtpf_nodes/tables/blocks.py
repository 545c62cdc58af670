"""A table of any length, a block of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtpf.errors import Refused
from rtpf_nodes.errors import UsageError
from rtpf_nodes.tables import cells
from rtpf_nodes.tables.table import Table, text_lines
from rtpf_nodes.tally import Tally

_LINES = 2000  # of a block
_LONGEST = 1 << 17  # characters of a line
_LARGEST = 1 << 22  # characters of a block


class Blocks(Table):
    """A row that cannot be read is counted in `tally`, and a cell that is no number stays text."""

    def __init__(self, path: Path, tally: Tally) -> None:
        self._tally, self._blocks = tally, _blocks(path, tally)
        self._textual: dict[int, bool] = {}
        self._ahead: list[str] | None = None
        super().__init__(path)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Each row's values, with None for those that are missing."""
        lines = self._ahead
        while True:
            sample = np.strings.strip(self._cells[:20]).ravel().tolist()
            self._marks |= cells.shown_marks(sample)
            yield from zip(*map(self._values, range(self.width)), strict=True)
            if lines is None:
                break
            self._ahead = next(self._blocks, None)
            self._read(lines, 0)
            lines = self._ahead
        if self.footer:
            self._tally.counts["footer_lines"] += len(self.footer)

    def _load(self) -> list[str]:
        first, self._ahead = next(self._blocks), next(self._blocks, None)
        return first

    def _end(self, lines: list[str], skip: int) -> int:
        return super()._end(lines, skip) if self._ahead is None else len(lines)

    def _reject(self, line: int, problem: str) -> None:
        self._tally.refuse(Refused("bad_row", problem), f"{self.path.name} line {line}")

    def _values(self, index: int) -> list[Any]:
        column = self.text(index)
        undecided = () if index in self._textual else column.tolist()
        if given := [cell for cell in undecided if not cells.is_missing(cell)][:100]:
            self._textual[index] = 2 * sum(map(cells.is_number, given)) < len(given)
        mark = None
        try:
            if not self._textual.get(index):
                mark = cells.decimal_mark(column, self._marks, self.layout.separator)
                return [x if x == x else None for x in cells.to_numbers(column, mark).tolist()]
        except cells.BadCell:
            pass
        return [_value(cell, mark) for cell in column.tolist()]


def _value(cell: str, mark: str | None) -> Any:
    if cells.is_missing(cell):
        return None
    try:
        return cells.to_number(0, cell, mark) if mark else cell
    except cells.BadCell:
        return cell


def _blocks(path: Path, tally: Tally) -> Iterator[list[str]]:
    """There is at least one. They end between rows, unless a quote is never closed."""
    block, size, quotes = list[str](), 0, 0
    try:
        for line in text_lines(path, _LONGEST):
            if size > _LARGEST or len(block) >= _LINES * (1 + quotes % 2):
                yield block
                block, size, quotes = [], 0, 0
            block.append(line)
            size, quotes = size + len(line), quotes + line.count('"')
    except UsageError as error:
        if not block:
            raise
        tally.refuse(Refused("truncated", str(error)), "the rest is left out")
    if len(block) > 2 and _is_cut(*block[-2:]):
        tally.refuse(Refused("truncated", "it is cut short"), f"{path.name}: the last row")
        block.pop()
    yield block


def _is_cut(before: str, last: str) -> bool:
    """Its last number may have lost digits."""
    separator = max("\t;,", key=before.count)
    unended = last[:1].isdigit() and not last.endswith(("\n", "\r"))
    return unended and last.count(separator) < before.count(separator)
