"""Running pages of work, in several processes where that pays."""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from spacy_he2eel.pool import Pool, WorkerDied, fresh_worker, yield_result

_Page = TypeVar("_Page")
_Result = TypeVar("_Result")

_MAX_CORES = 32  # Each process needs memory, and a container may see cores that it cannot use.


def usable_cores() -> int:
    """How many cores to use. Ray and cluster schedulers state a job's share in OMP_NUM_THREADS."""
    if (share := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(share):
        return min(int(share), _MAX_CORES)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_CORES)


@contextmanager
def collection_paused() -> Iterator[None]:
    """Turn the garbage collector off inside the `with` block.

    For work that makes many objects: the collector would walk all of torch's again and again.
    """
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


@contextmanager
def in_processes(
    work: Callable[[_Page], _Result], pages: Sequence[_Page], n_processes: int
) -> Iterator[Iterator[_Result]]:
    """Gives `work` of each of `pages`, in order. `work` is pickled for each of `n_processes`.

    From a page that a process fails at, this one does the rest, where a real error can be raised.
    """

    def results(pool: Pool | None) -> Iterator[_Result]:
        n_done = 0
        with suppress(Exception):
            for result in pool.map((page,) for page in pages) if pool else ():
                yield result
                n_done += 1
        yield from map(work, pages[n_done:])

    with ExitStack() as stack:
        pool = None
        # In a frozen or embedding program, the executable is that program.
        if n_processes > 1 and Path(sys.executable or "").name.lower().startswith("python"):
            with suppress(OSError, WorkerDied):
                start = partial(fresh_worker, pickle.dumps(partial(yield_result, work)))
                pool = stack.enter_context(Pool(start, n_processes))
        yield results(pool)
