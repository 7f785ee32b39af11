"""Worker processes that may die, and that do not outlive this one.

Each has pipes of its own, so that its death is noticed even in the middle of an answer, and harms
no other. The pools of `multiprocessing`, `concurrent.futures` and loky wait for ever then, and
neither theirs nor Pebble's busy workers end when their parent is killed.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import LifoQueue
from typing import IO, Any, NamedTuple, Self, TypeVar

from threadpoolctl import threadpool_limits

from spacy_he2eel.errors import He2eelError

_Result = TypeVar("_Result")
Work = Callable[..., Iterable[Any]]

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_STDOUT = 1


class WorkerDied(He2eelError):
    """`status` is its exit status, or None if it could not be started."""

    def __init__(self, status: int | None) -> None:
        super().__init__(
            "A worker process died, perhaps for lack of memory. Try a lower --n-process."
        )
        self.status = status


class Threads(ThreadPoolExecutor):
    """Once the main thread has ended, Python refuses them work, and the caller does that itself."""

    def submit(self, work: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        """Returns the future of `work(*args, **kwargs)`."""
        if threading.main_thread().is_alive():
            return super().submit(work, *args, **kwargs)
        (done := Future[_Result]()).set_result(work(*args, **kwargs))
        return done


class Worker(NamedTuple):
    """Our end of a process."""

    send: Callable[[Any], None]
    receive: Callable[[], Any]
    kill: Callable[[], None]
    close: Callable[[], int | None]  # Waits for its end, and returns its status.


class Pool:
    """`size` workers, and as many `threads` to talk to them. Leaving its `with` block kills them.

    Args:
        start: Starts one worker: `inheriting_worker` or `fresh_worker`, with its argument.
        size: How many may run at once.
        on_demand: Whether to start each at its first use, and replace those that die. Otherwise
            all start on entry, before any thread, as a fork requires.
    """

    def __init__(self, start: Callable[[], Worker], size: int, *, on_demand: bool = False) -> None:
        self.size, self.threads = size, Threads(size)
        self._start, self._on_demand = start, on_demand
        self._alive: set[Worker] = set()
        self._idle = LifoQueue[Worker | None]()  # None is a vacancy.
        self._lock, self._is_open = threading.Lock(), True

    def __enter__(self) -> Self:
        try:
            for _ in range(self.size):
                self._idle.put(None if self._on_demand else self._started())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_open = False
            for worker in self._alive:
                worker.kill()
        self.threads.shutdown(cancel_futures=True)
        for worker in self._alive:
            worker.close()

    def run(self, *arguments: Any) -> Iterator[Any]:
        """Yields what an idle worker's `work(*arguments)` yields, as it comes.

        Raises:
            WorkerDied: After all that the worker had yielded. An error of `work` passes through.
        """
        worker = self._idle.get()
        try:
            if worker is None and not self._on_demand:
                raise WorkerDied(None)
            worker = worker or self._started()
            try:
                worker.send(arguments)
                while isinstance(answer := worker.receive(), list):
                    yield answer[0]
            except BaseException as error:  # Its answers are out of step from here on.
                status, worker = self._ended(worker), None
                if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                    raise WorkerDied(status) from None
                raise
        finally:
            self._idle.put(worker)
        if answer is not None:
            raise answer

    def map(self, calls: Iterable[tuple], *, ahead: int = 4) -> Iterator[Any]:
        """Yields what `run` does for each of `calls`, in order, with every worker busy.

        Args:
            calls: The arguments of each call. They are read as they are needed.
            ahead: How many calls for each worker may be under way, or wait in memory to be read.
        """
        waiting: deque[Future[list[Any]]] = deque()
        for arguments in calls:
            waiting.append(self.threads.submit(list, self.run(*arguments)))
            while waiting and (waiting[0].done() or len(waiting) > ahead * self.size):
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()

    def _started(self) -> Worker:
        with self._lock:
            if not self._is_open:
                raise He2eelError("The work was stopped.")
            try:
                self._alive.add(worker := self._start())
            except OSError as error:
                raise WorkerDied(None) from error
            return worker

    def _ended(self, worker: Worker) -> int | None:
        with self._lock:
            self._alive.remove(worker)
        worker.kill()
        return worker.close()


def yield_result(work: Callable[..., _Result], *arguments: Any) -> Iterator[_Result]:
    """Yields `work(*arguments)`, so that a worker can run a function with one result."""
    yield work(*arguments)


def inheriting_worker(work: Work) -> Worker:
    """Returns a process of `multiprocessing` that does `work`. A forked one shares our model."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve_inheriting, args=(work, theirs), daemon=True)
    with theirs:  # Only the worker may hold its end, so that death closes it.
        process.start()

    def close() -> int | None:
        process.join()
        ours.close()
        return process.exitcode

    return Worker(ours.send, ours.recv, process.kill, close)


def fresh_worker(pickled_work: bytes) -> Worker:
    """Returns a new interpreter that unpickles a `Work` and does it.

    Unlike a process of `multiprocessing`, it does not run the user's script again or inherit its
    threads' locks, and it can be started from a worker.
    """
    variables = {
        **os.environ,
        **dict.fromkeys(_THREAD_VARIABLES, "1"),
        "TOKENIZERS_PARALLELISM": "false",
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
    }
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=variables,
        start_new_session=True,  # Ctrl-C then reaches only this process, which ends it.
    )
    assert process.stdin and process.stdout
    requests, unsent = process.stdin, [pickled_work]

    def send(arguments: Any) -> None:
        if unsent:  # With the first call, so that the workers do their imports side by side.
            requests.write(unsent.pop())
        _write(requests, arguments)

    def close() -> int:
        with suppress(OSError), process:  # Closes the pipes, which may hold what was never read.
            process.wait()
        return process.returncode

    return Worker(send, partial(pickle.load, process.stdout), process.kill, close)


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve(work: Work, receive: Callable[[], Any], send: Callable[[Any], None]) -> None:
    """Answers each call with its items, each in a list, and then with None or an error."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):  # The parent is gone.
        while True:
            arguments, last = receive(), None
            try:
                for item in work(*arguments):
                    send([item])
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                last = error
            send(last)


def _serve_inheriting(work: Work, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    threadpool_limits(1)  # Or NumPy's threads in each worker would claim every core.
    _serve(work, parent.recv, parent.send)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve_fresh() -> None:
    """If the parent is killed, the pipes close, and that ends this process at its next answer."""
    gc.set_threshold(1_000_000)  # The work makes many small objects, and no cycles.
    receive = partial(pickle.load, sys.stdin.buffer)
    try:
        work = receive()
    except Exception:  # A file that it needs may be gone. The parent sees a death, and decides.
        return
    with suppress(BrokenPipeError), open(_STDOUT, "wb") as answers:
        _serve(work, receive, partial(_write, answers))


if __name__ == "__main__":
    _serve_fresh()
