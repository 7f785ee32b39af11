"""The memory that a piece of work takes, measured in a process of its own."""

import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import psutil

_Result = TypeVar("_Result")
_SAMPLE_SECONDS = 0.005


def in_new_process(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Return `work(*arguments)` from a spawned process.

    In this one, memory that earlier work has freed would be used again, and go uncounted.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def private_megabytes() -> float:
    """Resident memory less mapped files, which processes share. Only Linux tells the two apart."""
    usage = psutil.Process().memory_info()
    return (usage.rss - getattr(usage, "shared", 0)) / 1e6


def with_peak_megabytes(work: Callable[[], _Result]) -> tuple[_Result, float]:
    """Call `work`, and return its result and the most private memory that it added."""
    peak = before = private_megabytes()
    done = threading.Event()

    def sample() -> None:
        nonlocal peak
        while not done.wait(_SAMPLE_SECONDS):
            peak = max(peak, private_megabytes())

    threading.Thread(target=sample, daemon=True).start()
    try:
        return work(), max(peak, private_megabytes()) - before
    finally:
        done.set()
