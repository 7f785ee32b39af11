"""Ending a command early: on SIGTERM, a hang-up, Ctrl-C or a closed pipe.

The command unwinds, which stops its workers and deletes its unfinished files. The process then
ends by the signal itself, as a shell or a service manager expects.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from spacy_he2eel import files, temporary

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_SIGPIPE = 13  # Windows has no name for it.
_GRACE_SECONDS = 5
_received: list[int] = []


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Let a signal or a closed pipe unwind the `with` block, and then end the process by it.

    It is for the main thread of a process that ends with the block.
    """
    _listen()
    try:
        try:
            yield
        finally:
            sys.stdout.flush()  # At exit, a closed pipe would give a traceback.
    except BaseException as error:
        # Typer turns a closed pipe into an exit.
        if isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):
            _received.append(_SIGPIPE)
        raise
    finally:
        if _received:
            _clean_up()
            if os.name == "posix":
                signal.signal(_received[0], signal.SIG_DFL)
                signal.raise_signal(_received[0])
            os._exit(128 + _received[0])


def is_stopping() -> bool:
    """Whether a signal to stop has come, so that the command is unwinding."""
    return bool(_received)


def _listen() -> None:
    # One that is ignored stays so, as under nohup.
    numbers = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, _interrupt)
    ours, pythons = socket.socketpair()
    pythons.setblocking(False)
    signal.set_wakeup_fd(pythons.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(ours,), daemon=True).start()

    def leave_parent() -> None:
        signal.set_wakeup_fd(-1)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=leave_parent)


def _interrupt(number: int, _frame: object) -> None:
    _received.append(number)
    if len(_received) == 1:  # A second would cut the clean-up short.
        raise KeyboardInterrupt


def _watch(signals: socket.socket) -> NoReturn:
    """Python runs a handler only between its own steps, and one step of SQLite may take minutes."""
    while signal.getsignal(number := signals.recv(1)[0]) is not _interrupt:
        pass  # The service has its own handlers, which wait for the requests under way.
    time.sleep(_GRACE_SECONDS)
    _clean_up()
    os._exit(128 + number)


def _clean_up() -> None:
    _kill_descendants()
    files.abandon_writes()
    temporary.remove_all()


def _kill_descendants() -> None:
    """All are halted first, or one that was just being started would lose its parent and stay."""
    import psutil

    halted: set[psutil.Process] = set()
    while found := set(psutil.Process().children(recursive=True)) - halted:
        halted |= found
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
    for process in halted:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(halted, timeout=1)  # Until then they hold the locks on their folders.
