"""Linking and matching in several processes. spaCy's own would wait for ever for one that died."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from spacy_he2eel.pool import Pool, inheriting_worker, yield_result

_Page = TypeVar("_Page")
_Result = TypeVar("_Result")


@contextmanager
def in_workers(
    work: Callable[[_Page], _Result], pages: Iterable[_Page], n_process: int
) -> Iterator[Iterator[_Result]]:
    """Gives `work` of each of `pages`, in order. With an `n_process` of 1, this process does it."""
    if n_process <= 1:
        yield map(work, pages)
        return
    with Pool(partial(inheriting_worker, partial(yield_result, work)), n_process) as pool:
        yield pool.map((page,) for page in pages)
