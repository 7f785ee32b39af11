"""Running work in a forked process that is killed, or runs out of room, partway."""

import gc
import os
import runpy
import signal
import sys
import tempfile
import traceback
from itertools import count
from pathlib import Path

import psutil
import pytest

from spacy_he2eel.errors import He2eelError

resource = pytest.importorskip("resource", reason="needs POSIX")

DONE, REFUSED, CRASHED = 0, 1, 2
_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate", "sqlite3.connect"}


def start(work):
    """Returns the child's process id."""
    if pid := os.fork():
        return pid
    gc.freeze()  # A collection would copy the parent's memory.
    status = CRASHED
    try:
        work()
        status = DONE
    except He2eelError:
        status = REFUSED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def outcome(pid):
    """DONE, REFUSED, CRASHED, or minus the number of the signal that ended it."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def killed_at(step, work, scratch, *, counts=lambda event, arguments: True):
    """SIGKILL comes just before the change to the disk with this number, from 0."""
    steps = count()

    def watch(event, arguments):
        is_change = event in _CHANGES or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_change and counts(event, arguments) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched():
        tempfile.tempdir = str(scratch)
        sys.addaudithook(watch)
        work()

    return outcome(start(watched))


def with_room_for(n_bytes, work, scratch, *, is_killed=False):
    """No file can grow past this. With `is_killed`, the process dies in the write that tries."""

    def limited():
        tempfile.tempdir = str(scratch)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))
        with Path(os.devnull).open("w") as sys.stderr:  # pytest's capture is a file too.
            work()

    return outcome(start(limited))


def with_memory_for(n_bytes, work):
    """The process may map this much more than it has."""

    def limited():
        mapped = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (mapped + n_bytes,) * 2)
        work()

    return outcome(start(limited))


def run_script(name, *arguments):
    """In a fork, since a new interpreter would spend longer on its imports than on the script."""
    path = Path(__file__).parent.parent / f"experiments/{name}.py"

    def work():
        sys.argv, sys.path[:0] = [str(path), *map(str, arguments)], [str(path.parent)]
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as ending:
            assert not ending.code

    assert outcome(start(work)) == DONE
