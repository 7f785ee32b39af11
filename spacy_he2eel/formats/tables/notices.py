"""Warnings about a table, which can be recorded to be given again.

`warnings.catch_warnings` cannot record them: it would take every other thread's too.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import TypeVar

_Item = TypeVar("_Item")

_MAX_SHOWN = 5
_IS_SILENT = ContextVar("silent", default=False)
_RECORD = ContextVar[list[str] | None]("notices", default=None)


def warn(message: str) -> None:
    """Give a warning about a table, and record it if `recording`. It starts with the path."""
    if _IS_SILENT.get():
        return
    if (record := _RECORD.get()) is not None:
        record.append(message)
    warnings.warn(message, stacklevel=3)


@contextmanager
def recording() -> Iterator[list[str]]:
    """Yield a list that gathers what this thread passes to `warn` inside the `with` block."""
    token = _RECORD.set(record := list[str]())
    try:
        yield record
    finally:
        _RECORD.reset(token)


def silenced(read: Callable[[], Iterator[_Item]]) -> Iterator[_Item]:
    """A second reading of a table, which warns of nothing and may be left unfinished."""
    context = copy_context()
    context.run(_IS_SILENT.set, True)
    items = context.run(read)
    with suppress(StopIteration):
        while True:
            yield context.run(next, items)


class Tally:
    """Many cases of one thing, for one warning that shows the first few."""

    def __init__(self, path: Path, what: str, advice: str = "") -> None:
        self._path, self._what, self._advice = path, what, advice
        self._number, self._shown = 0, list[str]()

    def add(self, case: str) -> None:
        """Count one case, and keep its text if it is among the first few."""
        self._number += 1
        if self._number <= _MAX_SHOWN:
            self._shown.append(case)

    def report(self) -> None:
        """Give the one warning, with the count and the first cases, if there were any."""
        if self._number:
            cases = "; ".join(self._shown) + "; ..." * (self._number > _MAX_SHOWN)
            warn(f"{self._path}: {self._what}: {self._number:,} ({cases}). {self._advice}".strip())
