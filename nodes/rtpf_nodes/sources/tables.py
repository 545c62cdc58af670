"""CSV logs: each row is a record."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rtpf.errors import Refused
from rtpf_nodes.sources.names import bracketed
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.stamps import Stamps
from rtpf_nodes.sources.units import declared, is_unit
from rtpf_nodes.tables.blocks import Blocks
from rtpf_nodes.tables.table import words
from rtpf_nodes.tally import Tally

_SECONDS = {"t", "time", "elapsed"}
_CLOCKS = {*_SECONDS, "timestamp", "datetime", "stamp", "utc", "seconds", "millis", "micros"}
_EPOCHS = {"s": 1e9, "ms": 1e12, "us": 1e15, "ns": 1e18}  # the year 2001, in each unit


def read(path: Path, tally: Tally) -> Iterator[Record]:
    """Fields are named by the header or, where it does not tell them apart, by number from 1."""
    table = Blocks(path, tally)
    titles = table.names or [""] * table.width
    names = [n if n and titles.count(n) == 1 else str(i) for i, n in enumerate(titles, 1)]
    below = dict(zip(names, (each.strip("()[] -") for each in table.layout.units), strict=False))
    units = {name: _unit(given) for name in names if (given := below.get(name) or bracketed(name))}
    rows = (dict(zip(names, row, strict=True)) for row in table)
    first = list(itertools.islice(rows, 100))
    stamps = _clock(first, units)
    for fields in itertools.chain(first, rows):
        yield Record("row", fields, _time(stamps, fields, units) if stamps else None, units)


def _unit(stated: str) -> str:
    """MAVLink's thousandth of g, mG, is a milligauss in most headers, so it is left unknown."""
    if stated.lower() in ("g", "mg"):
        return f"{stated}?" if stated == "mG" else declared(stated)
    return declared(stated.lower() if not is_unit(stated) and is_unit(stated.lower()) else stated)


def _time(stamps: Stamps, fields: dict[str, Any], units: dict[str, str]) -> float:
    try:
        t = stamps.read(Record("row", fields, None, units), _look, None, "")
    except Refused:
        t = None
    return math.nan if t is None else t


def _look(record: Record, name: str) -> tuple[Any, str | None]:
    return record.fields[name], record.units.get(name)


def _clock(rows: list[dict[str, Any]], units: dict[str, str]) -> Stamps | None:
    """The first column that is named as a time and has a plain unit, which is put in `units`."""
    for name in rows[0] if rows else ():
        if not ((title := words(name)) and title[0] in _CLOCKS) and title[:2] != ["date", "time"]:
            continue
        value = next((row[name] for row in rows if isinstance(row[name], float)), None)
        if value is not None and name not in units:
            found = [word for word in title if is_unit(word, "s")]
            found += [unit for unit, since in _EPOCHS.items() if since < value < 4 * since]
            found += ["s"] * (len(title) == 1 and title[0] in _SECONDS)
            if not found:
                continue
            units[name] = found[0]
        if any(math.isfinite(_time(Stamps({"field": name}), row, units)) for row in rows):
            return Stamps({"field": name})
    return None
