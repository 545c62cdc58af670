"""Where independent runs are done: in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    ProcessPoolExecutor,
    as_completed,
)
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from rtpf_nodes.errors import NodeFailed, UsageError, extra

Result = TypeVar("Result")


@contextmanager
def open_executor(scheduler: str | None, workers: int | None) -> Iterator[Executor]:
    """`workers` counts local processes; a cluster has its own."""
    with _local(workers) if scheduler is None else _cluster(scheduler) as executor:
        yield executor


@contextmanager
def _local(workers: int | None) -> Iterator[Executor]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _begin_work)
    try:
        yield pool
    except BrokenExecutor:
        raise NodeFailed("a worker process died; it may have run out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin_work() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C prints no tracebacks
    sys.stdout = sys.stderr  # what a model prints must not spoil a JSON summary


@contextmanager
def _cluster(scheduler: str) -> Iterator[Executor]:
    distributed = extra("distributed", "dask")
    Client, KilledWorker = distributed.Client, distributed.KilledWorker
    # In two steps, since a client that fails to start must be closed, or it hangs at exit.
    client = Client.__new__(Client)
    try:
        client.__init__(scheduler, timeout=5, set_as_default=False)
    except (OSError, ValueError) as error:
        client.close()
        raise UsageError(f"cannot reach the scheduler {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            print(f"{scheduler} has no workers yet; waiting for one", file=sys.stderr)
        try:
            yield client.get_executor(pure=False)
        except ImportError as error:
            raise UsageError(f"the cluster at {scheduler} needs rtpf installed: {error}") from None
        except (KilledWorker, CancelledError) as error:
            raise NodeFailed(f"the cluster at {scheduler} dropped a job: {error!r}") from None


def run_all(executor: Executor, jobs: Sequence[Callable[[], Result]], title: str) -> list[Result]:
    """The jobs' results in the jobs' order, with progress on standard error."""
    futures = [executor.submit(job) for job in jobs]
    console, total = Console(stderr=True), len(jobs)
    with Progress(console=console, transient=True) if console.is_terminal else nullcontext() as bar:
        task = bar.add_task(title, total=total) if bar else None
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            if bar and task is not None:
                bar.advance(task)
            elif 10 * done // total > 10 * (done - 1) // total:
                print(f"{title}: {done / total:.0%}", file=sys.stderr)
    return [future.result() for future in futures]
