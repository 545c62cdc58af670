"""Summaries in the terminal. A table's cells are plain `Text`, so none is read as markup."""

from collections.abc import Iterable

import rich
from rich.table import Table
from rich.text import Text

from rtpf_nodes.errors import printable


def show(parts: Iterable[str | Table]) -> None:
    for part in parts:
        if isinstance(part, str):
            print(part)
        else:
            rich.print(part)


def text_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
