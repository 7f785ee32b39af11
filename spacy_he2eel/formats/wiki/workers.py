"""Worker processes that may die: broken markup can keep the parser in C code for hours.

One such death would break the whole of a pool from `multiprocessing` or `concurrent.futures`.
"""

import faulthandler
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.processes import usable_cores

_Item = TypeVar("_Item")
_OVERRAN = 1  # The status with which faulthandler ends a process.
_STDOUT = 1


class WorkerDied(He2eelError):
    def __init__(self, status: int) -> None:
        super().__init__(f"A worker process ended with status {status}. Pass --resume to go on.")
        self.overran = status == _OVERRAN


class Workers:
    """`size` threads, each with a process of its own from its first `run` on."""

    def __init__(self, size: int | None) -> None:
        self.size = size or usable_cores()
        self.threads = ThreadPoolExecutor(self.size)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._lock, self._is_open = threading.Lock(), True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        self.threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            process.communicate()

    def run(self, job: Callable[..., Iterable[_Item]], *arguments: Any) -> Iterator[_Item]:
        """What the job yields in this thread's process. Read it to its end."""
        process = self._process()
        assert process.stdin and process.stdout
        try:
            pickle.dump((job, arguments), process.stdin)
            process.stdin.flush()
            while (item := pickle.load(process.stdout)) is not None:
                if isinstance(item, Exception):
                    break
                yield item
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            process.communicate()
            with self._lock:
                del self._processes[threading.get_ident()]
            raise WorkerDied(process.returncode) from None
        if item is not None:
            raise item

    def map(self, job: Callable[..., Iterable[_Item]], calls: Iterable[tuple]) -> Iterator[_Item]:
        """In order, and only a few calls ahead of the reader."""
        ahead: deque[Future[list[_Item]]] = deque()
        for arguments in calls:
            ahead.append(self.threads.submit(list, self.run(job, *arguments)))
            if len(ahead) > 2 * self.size:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()

    def _process(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if not self._is_open:
                raise He2eelError("The work was stopped.")
            if (thread := threading.get_ident()) not in self._processes:
                # In a session of its own, Ctrl-C reaches only this process, which then ends it.
                self._processes[thread] = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    start_new_session=True,
                )
            return self._processes[thread]

    def _kill(self) -> None:
        with self._lock:
            self._is_open = False
            for process in self._processes.values():
                process.kill()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """In a job: ends the process if the block overruns. Unlike a thread, this needs no GIL."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def _serve() -> None:
    gc.set_threshold(1_000_000)  # A page is many small objects, and no cycles.
    # Either error means that the parent is gone.
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), open(_STDOUT, "wb") as out:
        while True:
            job, arguments = pickle.load(sys.stdin.buffer)
            last = None
            try:
                for item in job(*arguments):
                    pickle.dump(item, out)
                    out.flush()  # So that the parent can tell where a job died.
            except Exception as error:
                last = error
            pickle.dump(last, out)
            out.flush()


if __name__ == "__main__":
    _serve()
