"""Writing CSV files."""

import csv
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from rtpf_nodes.errors import UsageError, printable


class Sheet:
    """A CSV writer. Its `header`, if it is given one, goes out with the first row or at the end."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self.header: list[str] = []
        self._file, self._path, self._begun = file, path, False
        self._writer = csv.writer(file, lineterminator="\n")

    def begin(self) -> None:
        if self.header and not self._begun:
            self._writer.writerow(self.header)
        self._begun = True

    def writerow(self, row: Iterable[Any]) -> None:
        self.begin()
        self._writer.writerow(row)

    def writerows(self, rows: Iterable[Iterable[Any]]) -> None:
        self.begin()
        self._writer.writerows(rows)

    def widen(self, title: str) -> None:
        """Add a column, which is empty in the rows so far. A pipe gets a second header instead."""
        self.header.append(title)
        begun, self._begun = self._begun, False
        if not (begun and self._path.is_file()):
            return
        self._file.flush()
        with tempfile.TemporaryFile("w+", newline="", encoding="utf-8") as copy:
            with self._path.open(newline="", encoding="utf-8") as written:
                shutil.copyfileobj(written, copy)
            copy.seek(0)
            self._file.seek(0)
            next(rows := csv.reader(copy))
            self.writerows([*row, ""] for row in rows)


def inert(text: str) -> str:
    """Text that neither a terminal nor a spreadsheet acts on."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@'\"")) else text


@contextmanager
def open_table(path: Path | None) -> Iterator[Any]:
    """A `Sheet`, or None."""
    if path is None:
        yield None
        return
    try:
        file = path.open("w", newline="", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    with file:
        sheet = Sheet(file, path)
        try:
            yield sheet
        finally:
            sheet.begin()
