"""What every command's workers promise."""

import multiprocessing
import os
import signal
from functools import partial
from itertools import count, islice
from multiprocessing.connection import Connection

import pytest

from spacy_he2eel.jobs.workers import in_workers
from spacy_he2eel.pool import Pool, WorkerDied, inheriting_worker

pytestmark = pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="needs fork")


def test_results_come_in_order_and_pages_are_read_as_needed():
    second_is_done, pages = multiprocessing.Event(), count()

    def work(page):
        if page == 0:
            assert second_is_done.wait(60)
        if page == 2:  # The other worker has answered the second.
            second_is_done.set()
        return page

    with in_workers(work, pages, 2) as results:
        assert list(islice(results, 5)) == [0, 1, 2, 3, 4]
    assert next(pages) < 20 and not multiprocessing.active_children()


def test_a_worker_that_dies_in_the_middle_of_an_answer_is_noticed_and_replaced():
    def die_halfway(connection, message):
        os.write(connection.fileno(), message[: len(message) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

    def work(is_fatal):
        yield "first"
        if is_fatal:
            Connection._send = die_halfway
        yield "second"

    with Pool(partial(inheriting_worker, work), 1, on_demand=True) as pool:
        answers = pool.run(True)
        assert next(answers) == "first"
        with pytest.raises(WorkerDied) as death:
            next(answers)
        assert death.value.status == -signal.SIGKILL
        assert list(pool.run(False)) == ["first", "second"]
