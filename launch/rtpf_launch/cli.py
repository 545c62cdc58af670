"""The `rtpf` command."""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

from rtpf_launch.commands import estimators, listeners, operator, pages, rigs, streams, studies
from rtpf_nodes.errors import NodeFailed, UsageError, printable

app = typer.Typer(
    help="A real-time particle filter: deadline-bound estimates and live sensor calibration.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(rigs.demo)
app.command()(rigs.init)
app.command()(rigs.launch)
app.command()(estimators.run)
app.command()(pages.view)
app.command()(pages.report)
app.command("filter", help="Run a rig's filter node alone.")(estimators.node)
app.command("calibrator", help="Run a rig's calibrator node alone.")(estimators.node)
app.command()(estimators.calibrate)
app.command()(streams.simulate)
app.command()(streams.source)
app.command()(streams.play)
app.command()(listeners.record)
app.command()(estimators.relay)
app.command()(listeners.echo)
app.command()(listeners.inspect)
app.command()(operator.send)
app.command()(operator.keygen)
app.command()(studies.campaign)
app.command()(studies.design)
app.command()(studies.examples)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"rtpf {version('rtpf')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # also for a BLAS that is loaded later
    # Imports make many objects and little garbage. Searching them, then and at exit, is slow.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="rtpf %(name)s: %(message)s")
    try:
        app(prog_name="rtpf")
    except (UsageError, NodeFailed, OSError) as error:
        lines = " ".join(str(error).splitlines())
        print(f"rtpf: error: {printable(lines)}", file=sys.stderr)
        sys.exit(1 if isinstance(error, NodeFailed) else 2)
