"""The formats, each as "module:name" in this package. A module is imported when it is needed."""

import importlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.records import Record
from rtpf_nodes.tally import Tally

FILES: dict[str, str] = {
    ".csv": "tables:read",
    ".tsv": "tables:read",
    ".csv.gz": "tables:read",
    ".ulg": "ulog:read",
    ".tlog": "mavlink:read",
    ".bin": "mavlink_dataflash:read",
}
"""By suffix: `read(path, tally)` gives records. If it takes `wanted`, that has the names of the
records that the map uses, or is None, and it may leave out the others."""

LIVE: dict[str, str] = {
    "mavlink": "mavlink:Decoder",
    "text": "delimited:Delimited",
    "struct": "packed:Packed",
    "xplane": "packed:XPlane",
}
"""By `source.format`: a `Decoder`."""

GENERATED: dict[str, str] = {"jsbsim": "jsbsim:Flown"}
"""By `source.format`: gives records with times, as fast as they are taken. Its `disturb` puts the
sensors' errors into the messages that the map makes of them."""


def reader_of(path: Path) -> str | None:
    """None for a log of messages, which needs no map."""
    return next((FILES[end] for end in FILES if path.name.lower().endswith(end)), None)


def read_records(
    path: Path, tally: Tally, wanted: Collection[str] | None = None, system: Any = None
) -> Iterator[Record]:
    """`system` chooses among the vehicles of a log that may have several."""
    if (reader := reader_of(path)) is None:
        raise UsageError(f"{path.name} should end in one of {', '.join(FILES)}")
    try:
        yield from _call(
            reader, {}, {"path": path, "tally": tally, "wanted": wanted, "system": system}
        )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None


def build(name: str, options: Mapping[str, Any], **offered: Any) -> Any:
    """A format's decoder or records. Raises ValueError.

    `options` are the rig's own keys for it. Of what is `offered`, it is given what it has a
    parameter for: `tally`, `seed`, and the rig's `folder`, `origin` (rad, or None), `model` and
    `entries`, and whether its link is `serial`.
    """
    if name not in (known := LIVE | GENERATED):
        raise ValueError(f"format should be one of {', '.join(known)}, not {name!r}")
    return _call(known[name], options, offered)


def _call(reference: str, options: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    module, _, name = reference.partition(":")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    takes = inspect.signature(function).parameters
    own = [k for k, p in takes.items() if k not in offered and p.kind is not p.VAR_KEYWORD]
    open_ended = any(each.kind is each.VAR_KEYWORD for each in takes.values())
    if strangers := [k for k in options if k not in own and (k in offered or not open_ended)]:
        raise ValueError(f"{strangers[0]} is not a known key; this format adds {own or 'none'}")
    if lacking := [k for k in own if k not in options and takes[k].default is takes[k].empty]:
        raise ValueError(f"{lacking[0]} is missing")
    return function(**options, **{key: each for key, each in offered.items() if key in takes})
