"""Telling a pickle for a spawned worker, which can share our files, from one that must last."""

from multiprocessing.context import get_spawning_popen


def is_starting_a_worker() -> bool:
    """Whether multiprocessing is now pickling, in this thread, for a process that it spawns."""
    return get_spawning_popen() is not None
