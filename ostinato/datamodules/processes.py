"""Worker processes and a progress bar, for decoding many files.

FFmpeg decodes a packet in some microseconds, and then needs the GIL again. Threads would mostly wait for each other.
The caller may have threads, which makes forking it unsafe, so the workers come from a fork server.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from ostinato.allocator import keep_freed_memory
from ostinato.datamodules import parallel
from ostinato.datamodules.parallel import Advance, Item
from ostinato.errors import InputError
from ostinato.progress import Progress

POLL_SECONDS = 0.25
# Set in each worker: the function that processes an item, given its index.
_process_item: Callable[[int, Any], None]


def for_each(
    work: Callable[[Item, Advance], None], items: Sequence[Item], workers: int, title: str, total: int
) -> None:
    """As `parallel.for_each`, for work whose only results are files.

    `work` and `items` are pickled, so `work` is a function of an importable module, or a `partial` of one.
    """
    workers = min(workers, len(items))
    # A daemon may have no children.
    if workers < 2 or multiprocessing.current_process().daemon:
        return parallel.for_each(work, items, max(workers, 1), title, total)
    context = multiprocessing.get_context("forkserver")
    # The server imports these once for all workers.
    context.set_forkserver_preload([__name__, getattr(work, "func", work).__module__])
    # Each item has its own counter, so that there is no lock for a killed worker to hold.
    done_by_item, stopping = context.RawArray("q", len(items)), context.RawValue("b", False)
    with ProcessPoolExecutor(workers, context, _start_worker, (work, done_by_item, stopping)) as pool:
        try:
            with _isolate_new_processes():
                pending = {pool.submit(_run_in_worker, index, item) for index, item in enumerate(items)}
            with Progress(title, total) as progress:
                while pending:
                    finished, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    progress.advance(sum(done_by_item) - progress.done)
        except BrokenProcessPool:
            raise InputError(
                "A worker process was killed, perhaps for lack of memory. Repeat the command with more memory, "
                "or for `prepare` with fewer --workers."
            ) from None
        finally:
            stopping.value = True
            pool.shutdown(cancel_futures=True)


@contextmanager
def _isolate_new_processes() -> Iterator[None]:
    """Start processes that don't import the caller's script, and that block SIGUSR1.

    multiprocessing would run a script without a `__main__` guard again in each worker. SLURM sends SIGUSR1 to every
    process of a job before its time limit, and only the parent handles it.
    """
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)


def _start_worker(work: Callable[[Any, Advance], None], done_by_item: Any, stopping: Any) -> None:
    global _process_item

    def advance(index: int, amount: int) -> None:
        if stopping.value:
            raise CancelledError
        done_by_item[index] += amount

    def process_item(index: int, item: Any) -> None:
        advance(index, 0)
        work(item, partial(advance, index))

    _process_item = process_item
    keep_freed_memory()
    # Ctrl-C reaches every process. The parent alone answers it, by setting `stopping`.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker that outlived a killed parent would go on writing beside the next command."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(index: int, item: Any) -> None:
    _process_item(index, item)
