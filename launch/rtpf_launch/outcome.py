"""What `launch` and `run` check before they start, and say when they end."""

import json
from pathlib import Path

from rich.console import Console
from rich.text import Text

from rtpf import Model
from rtpf_launch import view
from rtpf_launch.rig import Rig
from rtpf_nodes.errors import UsageError, printable
from rtpf_nodes.logs import is_recording, read_log
from rtpf_nodes.results import Results
from rtpf_nodes.sources.formats import reader_of
from rtpf_nodes.tally import counts
from rtpf_nodes.wire import Fields


def check_files(rig: Rig, log: Path | None, output: Path | None) -> None:
    """Before the output is opened, so that a mistake costs no earlier result."""
    if log and reader_of(log):
        log.open("rb").close()
    elif log:
        next(read_log(log))
    if output and rig.model is None and not is_recording(output):
        raise rig.error("model", f"it is missing, so there are no estimates to write to {output}")
    kept = [rig.filter.state, rig.calibrator.state, *rig.calibration.values()]
    if output and output.resolve() in [(rig.path.parent / f).resolve() for f in kept if f]:
        raise UsageError(f"the output {output} would overwrite a saved calibration or state")
    if output and output.suffix.lower() in (".jsonl", ".py", ".toml"):
        raise UsageError(
            f"the output is CSV or, as .mcap, a recording; neither belongs in {output}"
        )
    if log and output and output.exists() and output.samefile(log):
        raise UsageError(f"the output {output} would overwrite the log")
    if output and is_recording(output) and output.is_file():
        raise UsageError(f"{output} exists, and a recording overwrites nothing")


def check_used(log: Path, nodes: Fields, model: Model | None) -> None:
    node, verb = ("filter", "fused") if model else ("calibrator", "used")
    if not (status := nodes[node])["counters"].get(verb):
        hint = "the calibrator expects meas/<sensor> and its reference"
        if model:
            expected = {f"meas/{name}": list(each.channels) for name, each in model.sensors.items()}
            hint = f"the model expects {expected}"
        cause = status.get("last_error") or hint
        outcome = counts(status) or f"no messages for the {node}"
        raise UsageError(f"no reading of {log.name} was {verb} ({outcome}); {cause}")


def units(model: Model | None) -> dict[str, str]:
    return model.units if model else {}


def report(summary: Fields, results: Results, model: Model | None, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
        return
    console = Console()
    for part in view.report(results, units(model)) if results.latest or not model else ():
        console.print(part)
    console.print()
    for name, status in summary["nodes"].items():
        console.print(Text(f"{name}: {counts(status) or 'no messages'}"))
    for gap in summary.get("restarts", [])[-10:]:
        console.print(view.restart(gap), soft_wrap=True)
    if files := summary.get("recordings"):
        console.print(Text(printable(f"recorded in {', '.join(files)}")), soft_wrap=True)
    if lost := summary.get("lost_messages"):
        console.print(Text(f"{lost} messages were lost between the nodes", style="red"))
