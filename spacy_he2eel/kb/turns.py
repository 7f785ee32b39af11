"""Whose turn it is with a KB: any number of threads may read it, or one may edit it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from spacy_he2eel.kb.database import Database


@contextmanager
def turn(database: Database, *, edits: bool) -> Iterator[None]:
    """First come, first served, so that neither batches nor edits can shut the others out."""
    queue, changed = database.queue, database.queue_changed
    mine = (thread := threading.get_ident(), edits, object())

    def may_go() -> bool:
        ahead = queue[: queue.index(mine)]
        is_nested = any(other == thread for other, *_ in ahead)
        return is_nested or not any(edits or other_edits for _, other_edits, _ in ahead)

    try:
        with changed:
            queue.append(mine)
            changed.wait_for(may_go)
        yield
    finally:
        with changed:
            queue[:] = [other for other in queue if other is not mine]
            changed.notify_all()
