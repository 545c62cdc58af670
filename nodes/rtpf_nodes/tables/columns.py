"""Finding an instrument's columns in a table, by name or by position."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtpf_nodes.errors import UsageError
from rtpf_nodes.tables.table import Table, words

if TYPE_CHECKING:
    from rtpf.instruments import Column

_AXES = ("x", "y", "z")
_REFERENCE = {"reference", "ref", "true", "truth", "actual", "known", "standard", "applied"}
_READING = {"reading", "raw", "measured", "meas", "measurement", "sensor", "indicated", "dut"}
_SYNONYMS = {
    "t": {"t", "time", "timestamp", "seconds", "secs", "elapsed", "millis", "micros", "datetime"},
    "temperature": {"temperature", "temp"},
}
_SENSORS = (
    {"a", "acc", "accel", "accelerometer", "acceleration"},
    {"g", "w", "gyr", "gyro", "gyroscope", "omega"},
    {"m", "b", "h", "mag", "magn", "magnetometer", "magnetic", "compass"},
)
_COUNTERS = {"", "index", "idx", "i", "n", "no", "id", "row", "sample", "samples", "seq", "point"}
_DERIVED = {"std", "sigma", "error", "err", "uncertainty", "var", "offset", "ofs", "bias"}


def find_columns(
    table: Table, columns: Sequence[Column], hints: Sequence[str], given: Mapping[str, str]
) -> dict[str, int]:
    """Each column's index. `given` has the user's choices: a name, a number from 1, or "none"."""
    known = [column.name for column in columns]
    if strangers := [name for name in given if name not in known]:
        raise UsageError(f"--column {strangers[0]}: this sensor's columns are {', '.join(known)}")
    unwanted = {c.name for c in columns if c.optional and given.get(c.name) in ("none", "")}
    found = {n: _chosen(table, n, choice) for n, choice in given.items() if n not in unwanted}
    if len(set(found.values())) < len(found):
        raise UsageError("--column gives one column of the file twice")
    wanted = [column for column in columns if column.name not in given]
    heading = table.layout.heading
    titles = [_title(name, hints) for name in heading.cells] if heading else []
    if table.layout.certain or any(_score(c, title, hints) for c in columns for title in titles):
        if table.names:
            return _by_name(table, wanted, hints, titles, found)
        if heading and any(not column.optional for column in wanted):
            raise UsageError(
                f"{table.path} line {heading.line} has {len(titles)} names, but the rows have "
                f"{table.width} cells; correct the line, or give --column {wanted[0].name}=NUMBER"
            )
    return _by_position(table, wanted, found)


def _chosen(table: Table, name: str, choice: str) -> int:
    exact = [i for i, each in enumerate(table.names) if each == choice]
    if not exact and choice.isdecimal() and 0 < int(choice) <= table.width:
        return int(choice) - 1
    spelt = "".join(words(choice))
    fits = exact or [
        i
        for i, each in enumerate(table.names)
        if spelt in ("".join(words(each)), "".join(words(_bare(each))))
    ]
    if len(fits) != 1:
        raise UsageError(
            f"--column {name}={choice}: {table.path} has {'several' if fits else 'none'} of that "
            f"name or number; its columns are {_list(table, range(table.width))}"
        )
    return fits[0]


def _bare(name: str) -> str:
    """Without a unit in brackets."""
    return re.sub(r"\((?![xyzXYZ]\)).*?\)|\[(?![xyzXYZ]\]).*?\]", " ", name)


def _title(name: str, hints: Sequence[str]) -> list[str]:
    """A name's words, with an axis parted from its sensor, as in accx, ax and xacc."""
    stems = set(hints).union(_REFERENCE, _READING, *_SENSORS)
    parted = []
    for word in words(_bare(name)):
        if word[-1] in _AXES and word[:-1] in stems:
            parted += [word[:-1], word[-1]]
        elif word[0] in _AXES and word[1:] in stems and len(word) > 2:
            parted += [word[1:], word[0]]
        else:
            parted.append(word)
    return parted + [word for word in words(name) if word in _REFERENCE - set(parted)]


def _score(column: Column, title: list[str], hints: Sequence[str]) -> int:
    """How well a header's words fit a column; 0 is not at all."""
    name, present = column.name, set(title)
    spelt = "".join(title)
    own = set(hints).union(*(each for each in _SENSORS if each & set(hints)))
    axis = name.removeprefix("reference_")
    if axis in _AXES and own:
        if (
            axis not in present
            or present & _DERIVED
            or bool(present & _REFERENCE) != (axis != name)
        ):
            return 0
        # The first word that names a sensor counts: in gyro_x_g or x_g the last is a unit.
        before = title[: title.index(axis)]
        sensors = [w for w in title if w in own.union(*_SENSORS) and (len(w) > 1 or w in before)]
        if sensors:
            return 5 + bool(present & _READING) if max(sensors, key=len) in own else 0
        return 3 if present <= {axis, "axis", *_READING, *_REFERENCE} else 1
    if spelt == "".join(words(name)):
        return 9
    if present & _DERIVED:
        return 0
    if name == "reference" and present & _REFERENCE:
        return 7
    if name == "reading" and present & _REFERENCE:
        return 0
    if spelt in ("".join(words(alias)) for alias in column.aliases):
        return 6
    if name == "reading":
        warmth = bool(present & _SYNONYMS["temperature"])
        return (4 - 3 * warmth) * bool(present & _READING) + bool(present & own)
    synonyms = {name, *_SYNONYMS.get(name, ()), *(a for a in column.aliases if len(a) > 1)}
    if name == "t":
        return 5 if spelt in synonyms else 2 * bool(title and title[0] in synonyms)
    return (3 + bool(present & own)) * bool(present & synonyms)


def _by_name(
    table: Table,
    wanted: Sequence[Column],
    hints: Sequence[str],
    titles: Sequence[list[str]],
    found: dict[str, int],
) -> dict[str, int]:
    def best(column: Column) -> tuple[int, list[int]]:
        free = [i for i in range(table.width) if i not in found.values()]
        scores = {i: _score(column, titles[i], hints) for i in free}
        top = max(scores.values(), default=0)
        return top, [i for i in free if scores[i] == top > 0]

    lacking = []
    for column in sorted(wanted, key=lambda column: (column.optional, -best(column)[0])):
        fits = best(column)[1]
        if column.name == "t":  # any clock will do, and the report says which
            fits = ([i for i in fits if i in table.layout.numeric] or fits)[:1]
        if len(fits) > 1:
            raise _undecided(table, column.name, fits)
        if fits:
            found[column.name] = fits[0]
        elif not column.optional:
            lacking.append(column.name)
    rest = [
        i
        for i in table.layout.numeric
        if i < table.width and i not in found.values()
        if "".join(titles[i]) not in _COUNTERS and not set(titles[i]) & (_SYNONYMS["t"] | _DERIVED)
    ]
    if lacking in (["reading"], ["reference"]) and len(rest) == 1:
        warmth = set(titles[rest[0]]) & _SYNONYMS["temperature"]
        if not warmth or any(set(titles[i]) & warmth for i in found.values()):
            return found | {lacking[0]: rest[0]}
    if lacking:
        raise _undecided(table, lacking[0], range(table.width))
    return found


def _by_position(table: Table, wanted: Sequence[Column], found: dict[str, int]) -> dict[str, int]:
    names = [column.name for column in wanted if not column.optional and not column.text]
    free = [i for i in table.layout.numeric if i < table.width and i not in found.values()]
    if labels := [column.name for column in wanted if column.text]:
        texts = [i for i in range(table.width) if i not in (*free, *found.values())]
        if len(texts) == 1 and table.text(texts[0])[0][:1].isalpha():
            found[labels[0]] = texts[0]
    if not names:
        return found
    timed = "t" in names
    names = [name for name in names if name != "t"]
    if len(free) == len(names) + 1 and (timed or _is_clock(table, free)):
        first = free.pop(0)
        # Rising by one, it counts rows and is no time.
        counts = not timed and (np.diff(table.numbers(first)) == 1).all()
        if not counts and any(column.name == "t" for column in wanted):
            found["t"] = first
    elif timed:
        names.insert(0, "t")
    if len(free) != len(names):
        options = " ".join(f"--column {name}=NUMBER" for name in names)
        raise UsageError(
            f"{table.path} has no header, and {len(free)} columns of numbers for the {len(names)} "
            f"that are needed; add a header, or give {options}"
        )
    return found | dict(zip(names, free, strict=True))


def _is_clock(table: Table, columns: Sequence[int]) -> bool:
    """Whether the first rises, and no other follows it as a reading follows a rising reference."""
    first, *others = (table.numbers(i) for i in columns)
    steps = np.diff(first[np.isfinite(first)])
    if len(steps) < 3 or (steps < 0).any() or np.median(steps) == 0:
        return False
    if len(others) != 2:
        return True
    rows = np.isfinite(first + others[0] + others[1])
    with np.errstate(all="ignore"):
        likeness = np.abs(np.corrcoef([each[rows] for each in (first, *others)]))
    return bool(likeness[1, 2] > likeness[0, 1:].max())


def _list(table: Table, indices: Sequence[int]) -> str:
    return ", ".join(table.label(i) for i in indices[:40]) + ", ..." * (len(indices) > 40)


def _undecided(table: Table, name: str, candidates: Sequence[int]) -> UsageError:
    return UsageError(
        f"{table.path}: cannot tell which column is {name!r} among {_list(table, candidates)}; "
        f"give --column {name}=NAME or --column {name}=NUMBER"
    )
