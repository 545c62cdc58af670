"""Measurement logs: JSON Lines, with each message's topic under "topic", or recordings."""

import gzip
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from rtpf_nodes import topics
from rtpf_nodes.errors import UsageError
from rtpf_nodes.wire import LARGEST_MESSAGE, LONGEST_TOPIC, Fields, Message

Line: TypeAlias = tuple[int, str, Fields]
Timed: TypeAlias = tuple[int, str, Fields, float | None]

_FORM = 'each line must be one JSON object, like {"topic": "meas/radar", "t": 0.1, ...}'


def is_recording(path: Path) -> bool:
    return path.suffix.lower() == ".mcap"


def read_log(path: Path, refitted: Collection[str] = ()) -> Iterator[Line]:
    """Line number (in a recording, message number), topic and fields.

    Left out are what nodes said when the log was made, and the calibrations of `refitted` sensors.
    """
    return (line[:3] for line in read_arrivals(path, refitted))


def read_arrivals(path: Path, refitted: Collection[str] = ()) -> Iterator[Timed]:
    """As `read_log`, with the time (s) at which a recorder received each message, if one did."""

    def wanted(topic: str) -> bool:
        _, kind, name, _ = topics.parse(topic)
        said = kind == "status" or kind in topics.RESULTS
        return not (said or (kind == "calibration" and name in refitted))

    lines = read_topics(path, wanted)
    if (first := next(lines, None)) is None:
        raise UsageError(f"{path} holds no messages")
    yield first
    yield from lines


def read_topics(path: Path, wanted: Callable[[str], bool]) -> Iterator[Timed]:
    """As `read_arrivals`, for any topics."""
    if is_recording(path):
        from rtpf_nodes.recording import read_timed

        return read_timed(path, wanted)
    return ((*line, None) for line in _lines(path) if wanted(line[1]))


def write_log(path: Path, messages: Iterable[Message]) -> None:
    if is_recording(path):
        from rtpf_nodes.recording import Writer

        with Writer(path) as writer:
            for message in messages:
                writer.write(*message)
    else:
        with open_text(path, "wt", "utf-8") as log:
            log.writelines(as_line(*message) + "\n" for message in messages)


def open_text(path: Path, mode: str, encoding: str, errors: str = "strict") -> Any:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding, errors=errors)


def _lines(path: Path) -> Iterator[Line]:
    number = 0
    try:
        with open_text(path, "rt", "utf-8-sig") as lines:
            while line := lines.readline(LARGEST_MESSAGE + 1):
                number += 1
                if len(line) > LARGEST_MESSAGE:
                    raise ValueError(f"it is longer than {LARGEST_MESSAGE} characters")
                if (line := line.strip()) and not line.startswith("#"):
                    yield number, *_parse(line)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; {_FORM}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} line {number}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def _parse(line: str) -> tuple[str, Fields]:
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{error.msg}: column {error.colno}; {_FORM}, unless the file is a .csv"
        ) from None
    if not isinstance(fields, dict):
        raise ValueError(_FORM)
    topic = fields.pop("topic", None)
    if not isinstance(topic, str) or not 0 < len(topic.encode()) <= LONGEST_TOPIC:
        raise ValueError(f'"topic" is missing or not a short text; {_FORM}')
    if "t" not in fields:
        raise ValueError(f'the time "t" is missing; {_FORM}')
    return topic, fields


def as_line(topic: str, fields: Fields) -> str:
    """A message as a line of a log. It is ASCII, so a terminal will not act on it."""
    return json.dumps({"topic": topic} | fields | {"topic": topic}, default=repr, skipkeys=True)
