"""Records as lines of delimited text: FlightGear's, JSBSim's and home-made ones."""

from collections.abc import Iterator
from typing import Any

from rtpf.errors import Refused
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.values import names_and_units
from rtpf_nodes.tally import Tally

_LABELS = "<LABELS>"
_PADDING = " \t\r\n\0"
_LONGEST = 1 << 16  # bytes of a line


class Delimited:
    """`fields` are like "alt [ft]", or "" for one to skip; without them, JSBSim's labels serve.

    A line must end in the `terminator`, if there is one; else a datagram's end will do as well as
    a newline. On a `serial` line, bytes come in any pieces.
    """

    def __init__(
        self,
        tally: Tally,
        fields: list[str] | None = None,
        separator: str = ",",
        terminator: str | None = None,
        serial: bool = False,
    ) -> None:
        marks = separator, "\n" if terminator is None else terminator
        if not all(isinstance(each, str) and each for each in marks) or marks[1] in marks[0]:
            raise ValueError("separator and terminator should be two different texts")
        self._tally, self._serial, self._strict = tally, serial, terminator is not None
        self._separator, self._end = None if separator == " " else separator, marks[1].encode()
        self._names, self._units = ([], {}) if fields is None else names_and_units(fields)
        self._given, self._timed = fields is not None, False
        self._rest, self._midway = b"", serial

    def feed(self, data: bytes) -> Iterator[Record]:
        *lines, rest = (self._rest + data).split(self._end)
        if self._serial:
            if self._midway and lines:  # its start may have been missed, which shortens a number
                self._midway, first = False, lines.pop(0)
                lines[:0] = [first] if first.startswith(_LABELS.encode()) else []
            self._rest = rest if len(rest) <= _LONGEST else b""
            if len(rest) > _LONGEST:
                self._midway = True
                self._refuse(Refused("long", f"no line has ended in {_LONGEST} bytes"), rest)
        elif not self._strict:
            lines.append(rest)
        elif rest.strip(_PADDING.encode()):
            self._refuse(Refused("short", f"it does not end in {self._end.decode()!r}"), rest)
        if not (self._serial or data.strip(_PADDING.encode())):
            self._refuse(Refused("short", "it is empty"), data)
        for line in lines:
            try:
                if record := self._record(line):
                    yield record
            except Refused as error:
                self._refuse(error, line)

    def _refuse(self, error: Refused, line: bytes) -> None:
        self._tally.refuse(error, f"the line {line[:60]!r}")

    def _record(self, line: bytes) -> Record | None:
        text = line.decode(errors="replace").strip("\0\ufeff")
        if not text.strip(_PADDING):
            return None
        cells = [cell.strip(_PADDING) for cell in text.split(self._separator)]
        if "\ufffd" in text or not "".join(cells).replace("\t", "").isprintable():
            raise Refused("garbled", 'it is not text; for binary records use format = "struct"')
        if cells[0] == _LABELS:
            self._timed = cells[1:2] == ["Time"]
            self._names = self._names if self._given else cells[1:]
            return None
        if not (names := self._names):
            advice = f"give source.fields, or start JSBSim later: it sends {_LABELS} only once"
            raise Refused("no_names", f"its {len(cells)} values have no names; {advice}")
        if len(cells) == len(names) + 1 and not cells[-1]:
            cells.pop()
        if len(cells) != len(names):
            reason = "short" if len(cells) < len(names) else "long"
            raise Refused(reason, f"it has {len(cells)} values, not {len(names)}")
        values = list(map(_value, cells))
        if not any(type(each) is float for each in values):
            self._take_header(cells)
            return None
        t = values[0] if self._timed and type(values[0]) is float else None
        fields = {name: value for name, value in zip(names, values, strict=True) if name}
        return Record("line", fields, t, self._units)

    def _take_header(self, cells: list[str]) -> None:
        """The sender knows best in which order it writes the fields."""
        known = {name.casefold(): name for name in self._names}
        names = [known.get(cell.strip('"').casefold(), "") for cell in cells]
        if sorted(names) != sorted(self._names):
            raise Refused("garbled", "none of its values is a number")
        self._names = names


def _value(cell: str) -> Any:
    try:
        return cell if "_" in cell else float(cell)  # Python would read 1_0 as ten
    except ValueError:
        return cell or None
