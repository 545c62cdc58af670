"""The `inspect` command."""

import asyncio
import contextlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rtpf_launch import mapped
from rtpf_launch.changes import apply_change
from rtpf_launch.rig import READY_MADE, load_rig
from rtpf_nodes.errors import UsageError, printable
from rtpf_nodes.logs import read_log
from rtpf_nodes.sources import formats
from rtpf_nodes.sources.links import open_link
from rtpf_nodes.sources.records import Decoder, Record
from rtpf_nodes.sources.survey import Survey, starting_map
from rtpf_nodes.sources.values import named
from rtpf_nodes.tally import Tally
from rtpf_nodes.wire import Fields
from rtpf_sims.schedule import plain


def inspect(
    target: str,
    form: str,
    changes: Sequence[str],
    only: Sequence[str],
    duration: float,
    insecure: bool,
    as_json: bool,
) -> None:
    """`form` and `changes` describe the format at an address. `only` names records."""
    survey, tally, path = Survey(), Tally("inspect"), Path(target)
    mappable = True
    if "://" in target:
        _listen(target, _decoder(form, changes, tally), survey, tally, duration, insecure)
    elif path.suffix.lower() == ".toml" or (READY_MADE / f"{path.name}.toml").is_file():
        _of_rig(target, changes, survey, tally, duration)
    else:
        mappable = bool(formats.reader_of(path))
        for record in formats.read_records(path, tally) if mappable else _messages(path):
            survey.take(record)
    if not (records := survey.records()):
        why = tally.last_error or named(f"{n} {key}" for key, n in tally.counts.items())
        raise UsageError(f"{target} gave no records; it gave {why}")
    if strangers := set(only) - records.keys():
        raise UsageError(f"{target} has no record {min(strangers)!r}; it has {named(records)}")
    records = {name: records[name] for name in only or records}
    summary = {"records": records, "map": starting_map(records, bool(only)) if mappable else None}
    summary |= tally.fields()
    print(json.dumps(summary) if as_json else "\n".join(map(printable, _report(summary))))


def _messages(log: Path) -> Iterable[Record]:
    return (Record(topic, fields, plain(fields.get("t"))) for _, topic, fields in read_log(log))


def _decoder(form: str, changes: Sequence[str], tally: Tally) -> Any:
    options: dict[str, Any] = {}
    for change in changes:
        apply_change(options, change)
    try:
        if form not in formats.LIVE:
            raise ValueError(f"it should be one of {', '.join(formats.LIVE)}")
        return formats.build(form, options, tally=tally, folder=Path())
    except ValueError as error:
        raise UsageError(f"--format {form}: {error}") from None


def _of_rig(
    name: str, changes: Sequence[str], survey: Survey, tally: Tally, duration: float
) -> None:
    from rtpf_launch.assembly import model_if_any

    rig = load_rig(name, changes)
    generated = rig.source and rig.source.format in formats.GENERATED
    built = mapped.build_format(rig, model_if_any(rig) if generated else None, tally)
    if generated:
        for record in built:
            if record.t > duration:
                break
            survey.take(record)
    elif rig.source and rig.source.listen:
        _listen(rig.source.listen, built, survey, tally, duration, rig.insecure)
    else:
        raise rig.error("source.listen", "it is missing")


def _listen(
    address: str, decoder: Decoder, survey: Survey, tally: Tally, duration: float, insecure: bool
) -> None:
    """For `duration` (s), or until Ctrl-C."""

    def take(data: bytes) -> None:
        tally.counts["bytes"] += len(data)
        for record in decoder.feed(data):
            survey.take(record, time.monotonic() - began)

    with contextlib.closing(open_link(address, tally, insecure)) as link:
        tally.warn(f"listening on {address} for {duration:g} s")
        began = time.monotonic()
        with contextlib.suppress(TimeoutError, KeyboardInterrupt):
            asyncio.run(asyncio.wait_for(link.pour(take), duration))


def _report(summary: Fields) -> Iterator[str]:
    for name, record in summary["records"].items():
        rate = f" at {record['rate']:.4g} Hz" if record["rate"] else ""
        span = "" if record["first"] is None else ", from {first:.3f} to {last:.3f} s"
        yield f"{name}: {record['count']}{rate}{span.format_map(record)}"
        width = min(max(map(len, record["fields"]), default=0), 40)
        for key, each in record["fields"].items():
            sample = each["sample"]
            shown = f"{sample:.10g}" if isinstance(sample, float) else repr(sample)
            shown = "" if sample is None else shown
            yield f"  {key:{width}}  {shown:>16}  {each['unit'] or ''}".rstrip()
    if counts := summary["counters"] | summary["refused"]:
        yield from ("", ", ".join(f"{n} {key}" for key, n in counts.items()))
    if summary["map"]:
        yield from ("", "# A map to start from; --record NAME gives another record's.")
        yield from summary["map"].splitlines()
