"""Where independent runs are done: in local processes, or on a Dask cluster."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

from rtpf_nodes.errors import UsageError

Result = TypeVar("Result")


@contextmanager
def open_executor(scheduler: str | None, workers: int | None) -> Iterator[Executor]:
    if scheduler is None:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--scheduler needs the dask extra: pip install ".[dask]"') from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the scheduler {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def run_all(
    executor: Executor, function: Callable[[Any], Result], jobs: Sequence[Any], title: str
) -> list[Result]:
    """`function` of each job, in the jobs' order, with progress on standard error."""
    futures = [executor.submit(function, job) for job in jobs]
    console = Console(stderr=True)
    for future in track(as_completed(futures), title, total=len(jobs), console=console):
        future.result()
    return [future.result() for future in futures]
