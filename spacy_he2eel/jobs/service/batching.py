"""The queue of requests, whose items are batched for the one thread that runs the model."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any, Protocol

from spacy_he2eel.pauses import at_pauses

MAX_QUEUED_REQUESTS, MAX_QUEUED_CHARS = 256, 50_000_000
# A long request is done in turns, so that it holds up no other and stops when its client goes.
_TURN_ITEMS, _TURN_CHARS = 256, 50_000
_MAX_GATHER_SECONDS = 0.02
# A long text gives way at its pauses. Then it runs for as long as it waited, within these bounds.
_MIN_RUN_SECONDS, _MAX_RUN_SECONDS = 0.02, 1


class Item(Protocol):
    @property
    def n_chars(self) -> int:
        """The item's length in characters, as a measure of its work."""
        ...


Work = Callable[[list[Any]], list[Any]]


class QueueFullError(Exception):
    pass


class _Dropped(BaseException):
    """No Exception, which the pipeline's error handlers would take for their own."""


@dataclass(eq=False)
class _Job:
    work: Work
    items: Sequence[Item]
    n_chars: int
    answer: asyncio.Future[list[Any]]
    results: list[Any] = field(default_factory=list)

    @property
    def next_chars(self) -> int:
        return self.items[len(self.results)].n_chars if self.items else 0


_Turn = dict[_Job, list[Item]]
_Outcome = list[Any] | Exception


class Batcher:
    """All but the work itself happens on the event loop, so there are no locks."""

    def __init__(self) -> None:
        self._jobs = deque[_Job]()
        self._arrived = asyncio.Event()

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, work: Work, items: Sequence[Item]) -> asyncio.Future[list[Any]]:
        """Queue the items, and return the future of what `work` gives for each.

        Cancelling the future drops the rest of them. A full queue raises QueueFullError.
        """
        n_chars = sum(item.n_chars for item in items)
        n_queued = sum(job.n_chars for job in self._jobs)
        if len(self._jobs) >= MAX_QUEUED_REQUESTS or n_queued + n_chars > MAX_QUEUED_CHARS:
            raise QueueFullError
        job = _Job(work, items, n_chars, asyncio.get_running_loop().create_future())
        job.answer.add_done_callback(lambda _: self._jobs.remove(job))
        self._jobs.append(job)
        self._arrived.set()
        return job.answer

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Work through the queue during the `async with` block, and then cancel what is left."""
        worker = ThreadPoolExecutor(1, "he2eel")
        task = asyncio.create_task(self._take_turns(worker))
        try:
            yield
        finally:
            task.cancel()
            for job in self._jobs:
                job.answer.cancel()
            await asyncio.to_thread(worker.shutdown)  # At a pause, it needs the event loop.

    async def _take_turns(self, worker: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if not (turn := self._next_turn()):
                self._arrived.clear()
                await self._arrived.wait()
                continue
            began = loop.time()
            outcomes = await loop.run_in_executor(worker, self._work_on, turn)
            n_clients = len(self._jobs)
            self._record(turn, outcomes)
            await self._gather(n_clients, min((loop.time() - began) / 2, _MAX_GATHER_SECONDS))

    def _work_on(self, turn: _Turn) -> list[_Outcome]:
        job = next(iter(turn))
        is_long = job.next_chars > _TURN_CHARS
        try:
            with at_pauses(self._giving_way(job) if is_long else lambda: None):
                return _run(job.work, list(turn.values()))
        except _Dropped:
            return [[]]

    def _giving_way(self, job: _Job) -> Callable[[], None]:
        """To texts of up to half its length, so that all those under way take twice its memory."""
        loop, max_chars = job.answer.get_loop(), max(job.next_chars // 2, _TURN_CHARS)
        not_before = 0.0

        async def next_turn() -> _Turn:
            return self._next_turn(max_chars)

        def give_way() -> None:
            nonlocal not_before
            if job.answer.done():
                raise _Dropped
            if (began := time.monotonic()) < not_before:
                return
            if turn := asyncio.run_coroutine_threadsafe(next_turn(), loop).result():
                loop.call_soon_threadsafe(self._record, turn, self._work_on(turn))
            ended = time.monotonic()
            not_before = ended + min(max(ended - began, _MIN_RUN_SECONDS), _MAX_RUN_SECONDS)

        return give_way

    async def _gather(self, n_clients: int, seconds: float) -> None:
        """Clients just answered tend to ask again at once, and each batch has a high fixed cost.

        Without this they would split into two halves that take turns. A lone client never waits.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while sum(not job.answer.done() for job in self._jobs) < n_clients:
                    self._arrived.clear()
                    await self._arrived.wait()

    def _next_turn(self, max_chars: float = inf) -> _Turn:
        """From the first job in the queue, and from those after it that need the same work.

        A long text has a turn to itself, and one past `max_chars` waits.
        """
        jobs = [job for job in self._jobs if not job.answer.done() and job.next_chars <= max_chars]
        if jobs and jobs[0].next_chars > _TURN_CHARS:
            return {jobs[0]: [jobs[0].items[len(jobs[0].results)]]}
        turn, n_items, n_chars = _Turn(), 0, 0
        for job in (j for j in jobs if j.work == jobs[0].work and j.next_chars <= _TURN_CHARS):
            if n_items >= _TURN_ITEMS or n_chars >= _TURN_CHARS:
                break
            turn[job] = []
            for item in job.items[len(job.results) : len(job.results) + _TURN_ITEMS - n_items]:
                if n_chars >= _TURN_CHARS or item.n_chars > _TURN_CHARS:
                    break
                turn[job].append(item)
                n_items, n_chars = n_items + 1, n_chars + item.n_chars
        return turn

    def _record(self, turn: _Turn, outcomes: list[_Outcome]) -> None:
        for job, outcome in zip(turn, outcomes, strict=True):
            if job.answer.done():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
                continue
            job.results += outcome
            if len(job.results) >= len(job.items):
                job.answer.set_result(job.results)
            else:
                self._jobs.remove(job)
                self._jobs.append(job)


def _run(work: Work, parts: list[list[Item]]) -> list[_Outcome]:
    """Where the batch fails, each request's part is tried alone."""
    try:
        results = iter(work([item for part in parts for item in part]))
        return [[next(results) for _ in part] for part in parts]
    except Exception as error:
        return [error] if len(parts) == 1 else [_run(work, [part])[0] for part in parts]
