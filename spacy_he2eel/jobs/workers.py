"""Worker processes for linking and matching, whose death is noticed at once.

spaCy's would leave the job waiting for ever, and so may a `ProcessPoolExecutor`'s if one dies
while it answers. Neither kind ends when its parent is killed.
"""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from spacy_he2eel.errors import He2eelError

_Page = TypeVar("_Page")
_Result = TypeVar("_Result")

_PAGES_AHEAD = 4  # For each worker. Results wait in memory for a slow page before them.


@contextmanager
def in_workers(
    work: Callable[[_Page], _Result], pages: Iterable[_Page], n_process: int
) -> Iterator[Iterator[_Result]]:
    """Gives the results in order. With one process, that is this one."""
    if n_process <= 1:
        yield map(work, pages)
        return
    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(work)) for _ in range(n_process)]
        yield _results(workers, enumerate(pages))


def _results(workers: list[Any], pages: Iterator[tuple[int, Any]]) -> Iterator[Any]:
    idle, busy, done, due = list(workers), dict[Any, int](), dict[int, Any](), 0
    while True:
        while idle and len(done) < _PAGES_AHEAD * len(workers) and (page := next(pages, None)):
            busy[worker := idle.pop()] = page[0]
            with _noticing_death():
                worker.send(page[1])
        if not busy:
            return
        ready: list[Any] = wait(workers)  # An idle one is ready only if it has died.
        for worker in ready:
            with _noticing_death():
                answer = worker.recv()
            done[busy.pop(worker)] = answer
            idle.append(worker)
        while due in done:
            if isinstance(answer := done.pop(due), Exception):
                raise answer
            yield answer
            due += 1


@contextmanager
def _worker(work: Callable[[Any], Any]) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(work, theirs), daemon=True)
    with theirs, _noticing_death():  # Only the worker may hold its end, so that death closes it.
        process.start()
    try:
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()


@contextmanager
def _noticing_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise He2eelError(
            "A worker process died, perhaps for lack of memory. Try a lower --n-process."
        ) from None


def _serve(work: Callable[[Any], Any], parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    threadpool_limits(1)  # Or NumPy's threads in each worker would claim every core.
    try:
        while True:
            parent.send(_answer(work, parent.recv()))
    except (EOFError, OSError):
        return


def _answer(work: Callable[[Any], Any], page: Any) -> Any:
    try:
        return work(page)
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return error


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
