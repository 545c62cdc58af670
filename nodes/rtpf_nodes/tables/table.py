"""Reading a table of text into columns. What cannot be read for certain is an error."""

import csv
import itertools
import re
import reprlib
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rtpf.arrays import Floats
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import open_text
from rtpf_nodes.tables import cells
from rtpf_nodes.tables.layout import COMMENT, find_layout, is_data, reader, trimmed

_BLOCK = 2000  # rows that are Python objects at one time
_REMARK = re.compile(r"(?<=\d)\s+# .*")
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|count|std ?(ev|dev)?)"
    r"\W*",
    re.IGNORECASE,
)
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "millis": 1e-3, "milliseconds": 1e-3, "min": 60.0}
_SECONDS |= {"us": 1e-6, "usec": 1e-6, "micros": 1e-6, "microseconds": 1e-6, "ns": 1e-9}
_METRES = {"ft": 0.3048, "feet": 0.3048, "km": 1e3, "cm": 1e-2, "mm": 1e-3}


def words(name: str) -> list[str]:
    """The words of a column's name in lower case: AccX, acc_x and "Acc X" have the same."""
    name = re.sub("[µμ]", "u", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def text_lines(path: Path, longest: int = -1) -> Iterator[str]:
    """Each of at most `longest` characters."""
    try:
        # A unit in another encoding spoils only a name.
        with open_text(path, "rt", "utf-8-sig", errors="replace") as file:
            while line := file.readline(longest):
                yield line
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot read {path}: {cause}") from None


class Table:
    """A file's rows, with columns counted from 0. Raises `UsageError`.

    `decimal` is "." or ","; by default the file must show which. `names` is empty if there is no
    header, `lines` has each row's line number, and `footer` those of the lines left off the end.
    """

    def __init__(self, path: Path, decimal: str | None = None) -> None:
        self.path, self._decimal = path, decimal
        lines, self._before = self._load(), 0
        if any("\0" in line for line in lines[:10]):
            raise UsageError(f"{path} is not UTF-8 text; save it as CSV in UTF-8 (.gz if gzipped)")
        try:
            layout = find_layout(lines)
        except csv.Error as error:
            raise UsageError(f"{path} is not a table: {error}") from None
        if layout is None:
            raise UsageError(
                f"{path} has no rows of plain numbers between commas, semicolons, tabs, pipes or "
                "spaces"
            )
        self.layout, self.width = layout, layout.width
        heading = layout.heading.cells if layout.heading else []
        self.names = heading if len(heading) == self.width else []
        self.footer: list[int] = []
        self._read(lines, layout.skip)
        if not len(self.lines):
            raise UsageError(f"{path} has no rows of numbers")
        sample = self._cells[:200, [i for i in layout.numeric if i < self.width]]
        self._marks = cells.shown_marks(np.strings.strip(sample).ravel().tolist())

    def _load(self) -> list[str]:
        return list(text_lines(self.path))

    def _reject(self, line: int, problem: str) -> None:
        raise UsageError(f"{self.path} line {line}: {problem}") from None

    def _read(self, lines: list[str], skip: int) -> None:
        numbers: list[int] = []
        blocks: list[cells.Cells] = [np.empty((0, self.width), np.dtypes.StringDType())]
        rows = self._rows(lines[skip : self._end(lines, skip)], self._before + skip, numbers)
        while block := list(itertools.islice(rows, _BLOCK)):
            blocks.append(np.array(block, dtype=np.dtypes.StringDType()))
        self._before += len(lines)
        self._cells, self.lines = np.concatenate(blocks), np.array(numbers)

    def _end(self, lines: list[str], skip: int) -> int:
        """Where the data stops, and totals, remarks or a row that was cut off follow."""
        layout, end = self.layout, len(lines)
        while end > skip:
            line = lines[end - 1]
            try:
                row: list[str] = next(reader([line], layout.separator), [])
            except csv.Error:  # too long for a cell, like the zeros left by a power cut
                row = [line]
            if (given := trimmed(row)) and not COMMENT.match(line):
                cut = len(row) < self.width and (layout.separator == " " or line[-1] != "\n")
                data = is_data(given, layout.numeric) and not _SUMMARY.fullmatch(given[0])
                if (data and not cut) or line.count('"') % 2:
                    break
                self.footer.insert(0, self._before + end)
            end -= 1
        return end

    def _rows(self, lines: list[str], skip: int, numbers: list[int]) -> Iterator[list[str]]:
        layout, width = self.layout, self.width
        repeats = [self.names, layout.units]  # where files were joined
        starts = {each[0] for each in repeats if each} | {""}
        kept = ("" if COMMENT.match(s) else _REMARK.sub("", s) if "#" in s else s for s in lines)
        rows, line = reader(kept, layout.separator, strict=True), skip
        while True:
            try:
                row = next(rows, None)
            except csv.Error as error:  # never just counted: an open quote swallows many rows
                raise UsageError(
                    f"{self.path} line {line + 1}: {error}; check its quotes"
                ) from None
            if row is None:
                return
            line = skip + rows.line_num
            if len(row) != width or row[0].strip() in starts:
                if not (row := trimmed(row)) or row in repeats:
                    continue
                # Between spaces, nothing shows which cell is missing.
                if len(row) > width or (len(row) < width and layout.separator == " "):
                    problem = f"{reprlib.repr(row)} has {len(row)} cells, not {width}"
                    self._reject(line, f"{problem}; correct it, or start the line with #")
                    continue
                row += [""] * (width - len(row))
            numbers.append(line)
            yield row

    def label(self, index: int) -> str:
        """A column as messages name it."""
        name = self.names[index] if self.names else ""
        return f"{index + 1} ({name[:60]})" if name else str(index + 1)

    def text(self, index: int) -> cells.Cells:
        return np.strings.strip(self._cells[:, index])

    def labels(self, index: int) -> cells.Cells:
        """A column of short texts, as an array of fixed width."""
        column = self.text(index)
        return column.astype(f"U{np.clip(np.strings.str_len(column).max(), 1, 100)}")

    def numbers(self, index: int) -> Floats:
        """NaN where a cell is missing."""
        column = self.text(index)
        try:
            mark = self._decimal or cells.decimal_mark(column, self._marks, self.layout.separator)
            return cells.to_numbers(column, mark)
        except cells.BadCell as error:
            raise UsageError(
                f"{self.path} line {self.lines[error.row]}, column {self.label(index)}: "
                f"{reprlib.repr(column[error.row])} {error}"
            ) from None

    def _converted(self, index: int, factors: dict[str, float]) -> Floats:
        titles = [*self.names[index : index + 1], *self.layout.units[index : index + 1]]
        units = [factors[word] for word in words(" ".join(titles)) if word in factors]
        return self.numbers(index) * (units[-1] if units else 1.0)

    def metres(self, index: int) -> Floats:
        """A column of lengths, in the unit that its header gives."""
        return self._converted(index, _METRES)

    def seconds(self, index: int) -> Floats:
        """A column of times: numbers in the unit that its header gives, or ISO 8601 stamps."""
        if index in self.layout.numeric:
            return self._converted(index, _SECONDS)
        column = np.strings.replace(self.text(index), ",", ".").tolist()
        dated = [f"1970-01-01T{each}" if each[2:3] == ":" else each for each in column]
        try:
            with warnings.catch_warnings(action="ignore"):  # that a zone is turned into UTC
                stamps = np.array(dated, dtype="datetime64[us]")
        except ValueError:
            return self.numbers(index)
        return np.asarray((stamps - np.nanmin(stamps)) / np.timedelta64(1, "s"))
