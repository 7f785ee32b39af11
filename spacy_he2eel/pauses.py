"""Places in long work where its caller may do something else, or give the work up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_action = ContextVar[Callable[[], None]]("at_pauses", default=lambda: None)


def pause() -> None:
    """Call the action of the enclosing `at_pauses`, if there is one.

    Other texts may be linked meanwhile, in this thread and by the same pipeline.
    """
    _action.get()()


@contextmanager
def at_pauses(action: Callable[[], None]) -> Iterator[None]:
    """Inside the `with` block, have each `pause` in this thread call `action`, which may raise."""
    token = _action.set(action)
    try:
        yield
    finally:
        _action.reset(token)
